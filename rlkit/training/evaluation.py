"""Whole episodes of a fixed policy: their returns, lengths and signals."""

import itertools
import json
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit import envs, presets
from rlkit.algorithms import Algorithm, LearnerState, NonFinite
from rlkit.algorithms.registry import algorithm_named
from rlkit.descriptions.limits import LIMITS
from rlkit.envs.boundary import check_misfits
from rlkit.envs.check_compiled import logged_names
from rlkit.errors import InputError, InputTypeError, NonFiniteError
from rlkit.hyperparameters import Configurable, describe_settings, setting
from rlkit.masking import select
from rlkit.networks.description import inherited_settings
from rlkit.runtime.xla import outer_jit
from rlkit.training.drivers.acting import actor
from rlkit.training.drivers.batching import over_runs, stack_runs, take_run
from rlkit.training.drivers.compiled_rollout import reset_envs, step_envs
from rlkit.training.keys import check_seed, host_seed, seed_key
from rlkit.training.options import Options, check_fit, check_signals, make_env, signal_names

_MAX_POOL = 20

Results = dict[str, np.ndarray]  # name -> `[episodes]`


class Rules(Configurable):
    """How episodes are played.

    Attributes:
        plays_on: After an episode is cut at `max_steps`, the others are still played.
    """

    episodes: int = setting(at_least=1, at_most=LIMITS["episodes"])
    max_steps: int = setting(default=100_000, at_least=1)
    deterministic: bool = True
    signals: tuple[str, ...] = ()
    num_envs: int | None = setting(default=None, at_least=1)
    plays_on: bool = False


class Player(NamedTuple):
    """A policy, the environment that it plays, and the seed of its episodes."""

    algo: Algorithm
    state: LearnerState
    env: Any
    seed: int

    @classmethod
    def checked(cls, algo: Algorithm, state: LearnerState, env: Any, seed: int) -> "Player":
        """From a user's arguments."""
        env = make_env(algo, env)
        check_fit(algo, env, acting=True)
        if not isinstance(state, LearnerState):
            raise InputTypeError(
                f"state must be a learner state such as run.state, got {type(state)}"
            )
        envs.check_structure(env)
        return cls(algo, state.for_acting(), env, check_seed(seed))


def evaluate(
    algo: Algorithm | str,
    state: LearnerState,
    env: Any,
    *,
    episodes: int = 20,
    deterministic: bool | None = None,
    seed: int = 0,
    max_steps: int = 100_000,
    num_envs: int | None = None,
) -> np.ndarray:
    """The raw returns of `episodes` whole episodes, `[episodes]`.

    Which episodes count is settled before they start, so short ones get no extra weight. The
    carries are the evaluation's own, and the normaliser does not move. `num_envs` is the most
    instances of a host environment to open; by default 20. Unless `deterministic` is given, the
    policy takes each distribution's mode, but samples if the algorithm has a cost limit.

    Raises:
        ValueError: If an episode has not ended after `max_steps` steps.
        NonFiniteError: If an observation or a reward is NaN or infinite.
    """
    rules = Rules(episodes=episodes, max_steps=max_steps, num_envs=num_envs)
    if isinstance(algo, str):
        settings = presets.preset(algo, envs.describe(env := envs.make(env))["id"] or "", env)
        settings |= inherited_settings(json.loads(getattr(state, "description", "{}")))
        algo = algorithm_named(algo).from_settings(
            env, {k: x for k, x in settings.items() if k not in describe_settings(Options)}
        )
    player = Player.checked(algo, state, env, seed)
    return play(player, rules.replace(deterministic=algo.takes_mode(deterministic)))["return"]


def play(player: Player, rules: Rules) -> Results:
    """Each episode's "return" and "length", and each signal's sum and last value."""
    (results,) = play_batch([player], rules.replace(signals=signal_names(rules.signals)))
    if isinstance(results, Exception):
        raise results
    if error := first_nonfinite(results):
        raise error
    del results["nonfinite"]
    if not results.pop("ended").all():
        raise InputError(
            f"an episode had not ended after {rules.max_steps:,} steps: give the environment a "
            "time limit, or raise max_steps"
        )
    return results


def first_nonfinite(results: Results) -> NonFiniteError | None:
    """The error for the first episode that met NaN or infinity, which ended it."""
    for index in np.flatnonzero(results["nonfinite"]):
        quantity = NonFinite(results["nonfinite"][index]).name.lower()
        return NonFiniteError(quantity, int(results["length"][index]), evaluating=True)
    return None


def play_batch(players: Sequence[Player], rules: Rules) -> list[Results | Exception]:
    """`play` for players that differ only in floats and seeds, under one `vmap` if it can be.

    The results also say whether each episode "ended", and hold its "nonfinite" code. A
    player that fails has its error in their place, so that it costs the others nothing.
    """
    if not envs.is_compiled(players[0].env):
        return [_outcome(_play_on_host, player, rules) for player in players]
    if rules.signals:
        check_signals(rules.signals, logged_names(players[0].env))
    inputs = (
        stack_runs([player[:3] for player in players]),
        np.int32(min(rules.max_steps, 2**31 - 1)),
    )
    key = seed_key(stack_runs([player.seed for player in players]))
    shaping = rules.replace(max_steps=1, num_envs=None, plays_on=False)
    batch, misfits = jax.device_get(_play_compiled(*jax.device_put(inputs), key, shaping))

    def share(index: int) -> Results:
        results, found = take_run((batch, misfits), index, len(players))
        check_misfits(players[0].env.observation_space, found)
        return _widened(jax.device_get(results), rules)

    return [_outcome(share, index) for index in range(len(players))]


def _outcome(play: Callable[..., Results], *arguments: Any) -> Results | Exception:
    try:
        return play(*arguments)
    except Exception as error:  # an environment may raise anything
        return error


def _no_results(rules: Rules) -> Results:
    names = [
        "return",
        *(f"{kind}_{name}" for name in rules.signals for kind in ("episode", "final")),
    ]
    kinds = {
        "return": np.float64,
        "length": np.int64,
        **dict.fromkeys(names, np.float64),
        "ended": bool,
        "nonfinite": np.int64,
    }
    return {name: np.zeros(rules.episodes, kind) for name, kind in kinds.items()}


def _widened(results: Results, rules: Rules) -> Results:
    return {name: results[name].astype(x.dtype) for name, x in _no_results(rules).items()}


def _counted(results: Any, observation: Any, step: envs.Step) -> Any:
    """The results of episodes under way, after the step that each took from `observation`."""
    arrays = jnp if isinstance(step.reward, jax.Array) else np
    new = {"return": results["return"] + step.reward, "length": results["length"] + 1}
    if step.recorded_return is not None:
        new["return"] = np.where(
            np.isnan(step.recorded_return), new["return"], step.recorded_return
        )
    for name, x in step.signals.items():
        new |= {f"episode_{name}": results[f"episode_{name}"] + x, f"final_{name}": x}
    code = arrays.where(arrays.isfinite(step.reward), 0, int(NonFinite.REWARD))
    for x in (x for x in jax.tree.leaves(observation) if x.dtype.kind == "f"):
        code = arrays.where(
            arrays.isfinite(x).all(tuple(range(1, x.ndim))), code, int(NonFinite.OBSERVATION)
        )
    return {
        **new,
        "ended": step.terminated | step.truncated | (code > 0),
        "nonfinite": code.astype(results["nonfinite"].dtype),
    }


@outer_jit
def _play_compiled(players: Any, max_steps: Array, key: Array, rules: Rules) -> Any:
    def one(algo: Algorithm, state: LearnerState, env: Any, key: Array) -> Any:
        start_key, key = jax.random.split(key)

        def step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
            index, results, carry, env_state, observation, misfits = loop
            keys, noise = (
                jax.random.split(jax.random.fold_in(key, x), 1 + rules.episodes)
                for x in (index, index // algo.noise_period)
            )
            first = jnp.full(rules.episodes, index == 0)
            chosen = algo.act(state, carry, observation, first, noise[0], rules.deterministic)
            env_state, step, more, _ = step_envs(
                env, env_state, chosen.env_action, keys[1:], rules.signals
            )
            results = select(results["ended"], results, _counted(results, observation, step))
            misfits = select(results["ended"], misfits, jax.tree.map(jnp.fmax, misfits, more))
            return index + 1, results, chosen.carry, env_state, step.observation, misfits

        kinds: Any = {"f": jnp.float32, "i": jnp.int32, "b": bool}
        results = {name: x.astype(kinds[x.dtype.kind]) for name, x in _no_results(rules).items()}
        starts = reset_envs(env, jax.random.split(start_key, rules.episodes))
        loop: Any = jnp.int32(0), results, algo.initial_carry(rules.episodes), *starts
        loop = jax.lax.while_loop(lambda x: ~x[1]["ended"].all() & (x[0] < max_steps), step, loop)
        return loop[1], loop[-1]

    return over_runs(one, key)(*players, key)


def play_pool(player: Player, pool: Any, deterministic: bool) -> Iterator[envs.Step]:
    """Reset a pool and step it without end. The first item is no step, but the start."""
    observation = pool.reset()
    first = np.ones(width := len(jax.tree.leaves(observation)[0]), bool)
    act = actor(player.algo, player.state, seed_key(player.seed), deterministic)
    step = envs.Step(observation, np.zeros(width, np.float32), ~first, ~first, first)
    carry, index = player.algo.initial_carry(width), 0
    while True:
        yield step
        chosen = act((carry, step.observation, step.first, index // player.algo.noise_period))
        step, carry, index = pool.step(chosen.env_action), chosen.carry, index + 1


def _play_on_host(player: Player, rules: Rules) -> Results:
    """An instance whose episode was cut cannot begin another, so a new pool plays what is left."""
    results = _no_results(rules)
    reported = _play_in_pool(player, rules, results)
    while rules.plays_on and not results["length"].all() and not results["nonfinite"].any():
        player = player._replace(seed=host_seed(3, player.seed))
        reported |= _play_in_pool(player, rules, results)
    check_signals(rules.signals, reported)
    return results


def _play_in_pool(player: Player, rules: Rules, results: Results) -> frozenset[str]:
    """Fill in the episodes of `results` that have not begun, and return the keys of `info`."""
    episodes = np.flatnonzero(results["length"] == 0)
    width = player.env.num_envs or min(len(episodes), rules.num_envs or _MAX_POOL)
    turn = np.arange(width)  # instance i plays the episodes i, i + width, ...
    is_real = np.ones(width, bool)  # a step after an ending may be padding
    with player.env.open(width, host_seed(1, player.seed)) as pool:
        pool.signals = rules.signals
        for before, step in itertools.pairwise(play_pool(player, pool, rules.deterministic)):
            rows = np.flatnonzero(is_real & (turn < len(episodes)))
            playing = episodes[turn[rows]]
            own = {name: x[playing] for name, x in results.items()}
            taken = before.observation, step._replace(observation=None, final_observation=None)
            for name, x in _counted(own, *jax.tree.map(operator.itemgetter(rows), taken)).items():
                results[name][playing] = x
            is_cut = (results["length"][playing] >= rules.max_steps) & ~results["ended"][playing]
            turn[rows[is_cut]] = len(episodes)
            ended = step.terminated | step.truncated
            turn += width * ended
            is_real = step.first | ~ended
            gives_up = results["nonfinite"].any() or (is_cut.any() and not rules.plays_on)
            if gives_up or (turn >= len(episodes)).all():
                break
        return pool.reported
