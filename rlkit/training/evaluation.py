"""Whole episodes of a fixed policy: their returns, lengths and signals."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit import envs
from rlkit.algorithms import Algorithm, LearnerState, NonFinite
from rlkit.descriptions.limits import LIMITS
from rlkit.envs.boundary import check_misfits
from rlkit.errors import InputError, InputTypeError, NonFiniteError
from rlkit.hyperparameters import Configurable, setting
from rlkit.masking import select
from rlkit.pytrees import take
from rlkit.runtime.xla import outer_jit
from rlkit.training.drivers.acting import actor
from rlkit.training.drivers.batching import over_runs, stack_runs, take_run
from rlkit.training.drivers.compiled_rollout import reset_envs, step_envs
from rlkit.training.drivers.rollout import arrays_like
from rlkit.training.fit import check_compiled, check_fit, check_signals
from rlkit.training.keys import host_seed, seed_key
from rlkit.training.options import check_seed

_MAX_POOL = 20

Results = dict[str, np.ndarray]  # name -> `[episodes]`


class Rules(Configurable):
    """How episodes are played.

    Attributes:
        plays_on: After an episode is cut at `max_steps`, the others are still played.
    """

    episodes: int = setting(default=20, at_least=1, at_most=LIMITS["episodes"])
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
        env = envs.make(env)
        check_fit(algo, env, acting=True)
        if not isinstance(state, LearnerState):
            raise InputTypeError(
                f"state must be a learner state such as run.state, got {type(state)}"
            )
        envs.check_structure(env)
        return cls(algo, state.for_acting(), env, check_seed(seed))


def play(
    algo: Algorithm,
    state: LearnerState,
    env: Any,
    seed: int = 0,
    deterministic: bool | None = None,
    **options: Any,
) -> Results:
    """Each episode's "return" and "length", and each signal's sum and last value.

    The arguments are a user's, and the `options` are those of `Rules`.
    """
    player = Player.checked(algo, state, env, seed)
    rules = Rules(deterministic=algo.takes_mode(deterministic), **options)
    (results,) = play_batch([player], rules)
    if isinstance(results, Exception):
        raise results
    if not results.pop("ended").all():
        raise InputError(
            f"an episode had not ended after {rules.max_steps:,} steps: give the environment a "
            "time limit, or raise max_steps"
        )
    return results


def play_batch(players: Sequence[Player], rules: Rules) -> list[Results | Exception]:
    """`play` for players that differ only in floats and seeds, under one `vmap` if it can be.

    The results also say whether each episode "ended". A player that fails, or meets NaN or
    infinity, has its error in their place, so that it costs the others nothing.
    """
    if not envs.is_compiled(players[0].env):
        return [_outcome(_play_on_host, player, rules) for player in players]
    check_compiled(players[0].env, rules.signals)
    stacked = stack_runs([(player.algo, player.state, player.env) for player in players])
    inputs = stacked, np.int32(min(rules.max_steps, 2**31 - 1))
    key = seed_key(stack_runs([player.seed for player in players]))
    shaping = rules.replace(max_steps=1, num_envs=None, plays_on=False)
    batch = jax.block_until_ready(_play_compiled(*jax.device_put(inputs), key, shaping))

    def share(index: int) -> Results:
        results, misfits = jax.device_get(take_run(batch, index, len(players)))
        check_misfits(players[0].env.observation_space, misfits)
        return {name: results[name].astype(x.dtype) for name, x in _no_results(rules).items()}

    return [_outcome(share, index) for index in range(len(players))]


def _outcome(play: Callable[..., Results], *arguments: Any) -> Results | Exception:
    try:
        results = play(*arguments)
    except Exception as error:  # noqa: BLE001 (an environment may raise anything)
        return error
    codes = results.pop("nonfinite")
    if not codes.any():
        return results
    episode = np.flatnonzero(codes)[0]
    quantity = NonFinite(codes[episode]).name.lower()
    return NonFiniteError(quantity, int(results["length"][episode]), evaluating=True)


def _no_results(rules: Rules, number: type = np.float64, count: type = np.int64) -> Results:
    kinds = {"return": number, "length": count, "ended": bool, "nonfinite": count}
    for name in rules.signals:
        kinds[f"episode_{name}"] = kinds[f"final_{name}"] = number
    return {name: np.zeros(rules.episodes, kind) for name, kind in kinds.items()}


def _counted(results: Any, observation: Any, step: envs.Step) -> Any:
    """The results of episodes under way, after the step that each took from `observation`."""
    code = _nonfinite_codes(observation, step.reward)
    if step.games:  # whose pool counts them, and has a row for each agent
        new = dict(step.games)
        code = code.reshape(len(step.ended), -1).max(1)
    else:
        new = {"return": results["return"] + step.reward, "length": results["length"] + 1}
        for name, x in step.signals.items():
            new |= {f"episode_{name}": results[f"episode_{name}"] + x, f"final_{name}": x}
    recorded = step.recorded_return
    if recorded is not None:
        new["return"] = np.where(np.isnan(recorded), new["return"], recorded)
    return new | {"ended": step.ended | (code > 0), "nonfinite": code}


def _nonfinite_codes(observation: Any, reward: Any) -> Any:
    """The `NonFinite` code of each row's step, or 0."""
    arrays = arrays_like(reward)
    code = arrays.where(arrays.isfinite(reward), 0, int(NonFinite.REWARD))
    for part in jax.tree.leaves(observation):
        if part.dtype.kind == "f":
            is_finite = arrays.isfinite(part).all(tuple(range(1, part.ndim)))
            code = arrays.where(is_finite, code, int(NonFinite.OBSERVATION))
    return code


class _Episodes(NamedTuple):
    """A compiled evaluation after `steps` steps. Everything else is `[episodes, ...]`."""

    steps: Array
    results: Any
    carry: Any
    env_state: Any
    observation: Any
    misfits: Any


@outer_jit
def _play_compiled(players: Any, max_steps: Array, key: Array, rules: Rules) -> Any:
    def play_one(algo: Algorithm, state: LearnerState, env: Any, key: Array) -> Any:
        start_key, key = jax.random.split(key)

        def keys_at(step: Array) -> Array:
            """One for the actions, and one for each environment."""
            return jax.random.split(jax.random.fold_in(key, step), 1 + rules.episodes)

        def advance(now: _Episodes) -> _Episodes:
            env_keys = keys_at(now.steps)[1:]
            noise_key = keys_at(now.steps // algo.noise_period)[0]
            first = jnp.full(rules.episodes, now.steps == 0)
            chosen = algo.act(
                state, now.carry, now.observation, first, noise_key, rules.deterministic
            )
            env_state, step, misfits, _ = step_envs(
                env, now.env_state, chosen.env_action, env_keys, rules.signals
            )
            counted = _counted(now.results, now.observation, step)
            results = select(now.results["ended"], now.results, counted)
            misfits = jax.tree.map(jnp.fmax, now.misfits, misfits)
            misfits = select(results["ended"], now.misfits, misfits)
            return _Episodes(
                now.steps + 1, results, chosen.carry, env_state, step.observation, misfits
            )

        def goes_on(now: _Episodes) -> Array:
            return ~now.results["ended"].all() & (now.steps < max_steps)

        results = _no_results(rules, np.float32, np.int32)
        starts = reset_envs(env, jax.random.split(start_key, rules.episodes))
        start = _Episodes(jnp.int32(0), results, algo.initial_carry(rules.episodes), *starts)
        end = jax.lax.while_loop(goes_on, advance, start)
        return end.results, end.misfits

    return over_runs(play_one, key)(*players, key)


def play_pool(player: Player, pool: Any, deterministic: bool) -> Iterator[envs.Step]:
    """Reset a pool and step it without end. The first item is no step, but the start."""
    observation = pool.reset()
    width = len(jax.tree.leaves(observation)[0])
    first = np.ones(width, bool)
    act = actor(player.algo, player.state, seed_key(player.seed), deterministic)
    step = envs.Step(observation, np.zeros(width, np.float32), ~first, ~first, first)
    carry = player.algo.initial_carry(width)
    for index in itertools.count():
        yield step
        chosen = act((carry, step.observation, step.first, index // player.algo.noise_period))
        step = pool.step(chosen.env_action)
        carry = chosen.carry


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
            is_playing = is_real & (turn < len(episodes))
            current = episodes.take(turn, mode="clip")
            counted = _counted(take(results, current), before.observation, step)
            for name, x in counted.items():
                results[name][current[is_playing]] = x[is_playing]
            is_cut = is_playing & (counted["length"] >= rules.max_steps) & ~counted["ended"]
            turn[is_cut] = len(episodes)
            turn += width * step.ended
            if not step.games:  # a game counts its real steps itself
                is_real = step.first | ~step.ended
            gives_up = results["nonfinite"].any() or (is_cut.any() and not rules.plays_on)
            if gives_up or (turn >= len(episodes)).all():
                break
        return pool.reported
