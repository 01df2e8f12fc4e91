"""Behaviour cloning: fit a policy to demonstrations by maximum likelihood."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium import spaces
from jax import Array

from rlkit import report
from rlkit.algorithms import Algorithm, Batch, LearnerState, Steps, check_trajectory, minimize
from rlkit.envs.boundary import Observations, whole_range
from rlkit.errors import InputError, InputTypeError, NonFiniteError
from rlkit.hyperparameters import check_count, check_number
from rlkit.limits import LIMITS
from rlkit.networks import Model
from rlkit.networks.observations import MASK
from rlkit.packing import Episode, pack, padded_length
from rlkit.training.keys import check_seed, seed_key, start_keys
from rlkit.training.naming import set_up
from rlkit.training.options import check_algorithm, check_fit, make_env
from rlkit.training.warm import warm_started
from rlkit.trajectory import Trajectory

_GRADIENT_STEPS = 10_000  # that the default number of epochs comes to, within these:
_FEWEST_EPOCHS, _MOST_EPOCHS = 5, 1_000
_SEQUENCE_LENGTH = 32
_WIDTH = 16  # episodes side by side


def clone(
    algo: Algorithm | str,
    episodes: Iterable[Any],
    *,
    env: Any = None,
    epochs: int | None = None,
    learning_rate: float = 3e-3,
    batch_size: int = 256,
    held_out: float = 0.1,
    seed: int = 0,
    progress: bool = True,
    callback: Callable[[dict[str, float]], Any] | None = None,
) -> LearnerState:
    """Fit the normaliser and the policy to demonstrations. The result is a `start_from`.

    Args:
        algo: Gives the model. A name needs `env`, for the spaces and the preset.
        episodes: Dicts or objects with `observations` and `actions`, as the environment gave and
            took them. There are as many observations as actions, or one more.
        env: For a name. An algorithm's model must fit it.
        epochs: Passes over the demonstrations; by default about 10,000 gradient steps.
        learning_rate: Of Adam, at the start of a cosine decay.
        batch_size: Steps in a minibatch.
        held_out: The share of the episodes, rounded, that is not learnt from. The result has the
            weights of the epoch with the lowest loss on those, or without any the last epoch's.
        seed: Decides the weights, the held-out episodes and the shuffles.
        progress: Show a bar with both losses.
        callback: Gets "epoch", "loss" and "held_out_loss" after each epoch. The loss is the mean
            of -log p(action), or the squared error of a policy without a density.
    """
    if isinstance(algo, str) and env is None:
        raise InputTypeError("clone needs env with an algorithm's name, for the spaces")
    learner = set_up(algo, env, {}).algo if isinstance(algo, str) else algo
    check_algorithm(learner)
    if env is not None and not isinstance(algo, str):
        check_fit(learner, make_env(learner, env))
    if learner.schedule != "constant" and learner.schedule_updates is None:
        # The run that follows gives the span. A fresh optimiser is the same with any.
        learner = learner.replace(schedule_updates=1)
    model, seed = learner.model, check_seed(seed)
    rate = check_number("learning_rate", learning_rate, above=0)
    batch_size = check_count("batch_size", batch_size, at_most=LIMITS["batch"])
    share = check_number("held_out", held_out, at_least=0, below=1)
    if callback is not None and not callable(callback):
        raise InputTypeError(f"callback must be a function, got {callback!r:.200}")
    if isinstance(episodes, Mapping | str) or not isinstance(episodes, Iterable):
        raise InputTypeError(
            f"episodes must be an iterable of episodes, got {type(episodes).__name__}: "
            "put a single one in a list, and load a file or a dataset first"
        )
    if not (read := [_read(model, episode, index) for index, episode in enumerate(episodes)]):
        raise InputError("episodes is empty")
    order, count = (
        np.random.default_rng(seed).permutation(len(read)),
        min(round(share * len(read)), len(read) - 1),
    )
    tested, learnt = (_packed([read[i] for i in part]) for part in (order[:count], order[count:]))

    length = (learner.sequence_length or _SEQUENCE_LENGTH) if model.is_recurrent else 1
    # Plain settings, since only the model and the chunks' length matter here.
    reader = Algorithm(
        model, sequence_length=length, block_size=learner.block_size, freeze=learner.freeze
    )
    chunks = max(batch_size // length, 1)
    per_epoch = -(-learnt.reward.size // (chunks * length))
    if epochs is None:
        epochs = int(np.clip(_GRADIENT_STEPS // per_epoch, _FEWEST_EPOCHS, _MOST_EPOCHS))
    epochs = check_count("epochs", epochs, at_most=LIMITS["iterations"])
    weights_key, key = start_keys(seed_key(seed))
    fresh = learner.init(weights_key)
    state = _start(reader, fresh.for_acting(), [learnt] if tested is None else [learnt, tested])
    best, lowest = state, np.inf
    with report.Progress(epochs, mode=progress, unit="epoch") as bar:
        for epoch in range(epochs):
            decayed = rate * (1 + np.cos(np.pi * epoch / epochs)) / 2
            state, *losses = _epoch(
                reader,
                state,
                learnt,
                tested,
                jax.random.fold_in(key, epoch),
                float(decayed),
                chunks,
            )
            loss, held_out_loss = map(float, losses)
            if not np.isfinite(loss):
                raise NonFiniteError("loss", epoch * learnt.reward.size)
            if not held_out_loss > lowest:  # as when it is NaN, with nothing held out
                best, lowest = state, held_out_loss
            note = f"loss {loss:.3f}" + f", held out {held_out_loss:.3f}" * (tested is not None)
            bar.update(epoch + 1, note=note)
            if callback:
                callback({"epoch": epoch + 1, "loss": loss, "held_out_loss": held_out_loss})
    return warm_started(learner, fresh, {"params": best.params, "normalizer": best.normalizer})


def _loss(params: Any, steps: Steps) -> tuple[Array, Array]:
    policy = steps.policy(params).unsquashed
    if policy.has_density:
        loss = -steps.mean(steps.log_ratio(policy))  # the stored log-probabilities are 0
    else:
        loss = steps.mean(jnp.square(policy.mode() - steps.action).sum(-1))
    return loss, loss


def _optimizer(rate: Any) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))


@jax.jit
def _start(algo: Algorithm, state: LearnerState, parts: list[Trajectory]) -> LearnerState:
    normalizer = state.normalizer
    for data in parts:
        acted = jnp.pad(data.valid, ((0, 1), (0, 0)))
        normalizer = algo.model.encoder.observe(normalizer, data.observation, acted)
    return state.replace(
        normalizer=normalizer, return_normalizer=None, opt_state=_optimizer(0.0).init(state.params)
    )


@functools.partial(jax.jit, static_argnames="chunks")
def _epoch(
    algo: Algorithm,
    state: LearnerState,
    learnt: Trajectory,
    tested: Trajectory | None,
    key: Array,
    rate: float,
    chunks: int,
) -> tuple[LearnerState, Array, Any]:
    def batch(data: Trajectory) -> Batch:
        data = check_trajectory(algo, state, data)
        unused = dict.fromkeys(("value", "advantage", "target"), data.reward)
        return Batch.create(algo, state, data, reward_scale=1.0, experience=None, **unused)  # type: ignore[arg-type]

    params, opt_state, loss = minimize(
        _loss,
        state.params,
        _optimizer(rate),
        state.opt_state,
        batch(learnt),
        key,
        epochs=1,
        minibatch_size=chunks,
    )
    state = state.replace(params=params, opt_state=opt_state)
    return (
        state,
        loss,
        jnp.nan if tested is None else batch(tested).mean(lambda x: _loss(params, x)[0]),
    )


def _packed(episodes: list[Episode]) -> Any:
    """A few episodes side by side and the rest end to end, with little padding; None for none."""
    envs: list[list[Episode]] = [[] for _ in episodes[:_WIDTH]]
    lengths = np.zeros(len(envs), int)
    for episode in sorted(episodes, key=lambda episode: -len(episode.reward)):
        envs[shortest := int(lengths.argmin())].append(episode)
        lengths[shortest] += len(episode.reward)
    return jax.device_put(Trajectory(**pack(envs), carry=None)) if envs else None


def _read(model: Model, given: Any, index: int) -> Episode:
    """One demonstration, checked, with raw actions."""
    try:
        observations, actions = (
            given[name] if isinstance(given, Mapping) else getattr(given, name)
            for name in ("observations", "actions")
        )
    except (AttributeError, KeyError) as error:
        raise InputTypeError(f"episode {index} needs observations and actions: {error}") from error
    try:
        raw = _raw_actions(model, np.asarray(actions))
        observation = _observations(model, observations, len(raw))
        if model.encoder.has_mask:
            counts = np.ravel(getattr(model.action_space, "nvec", 0))
            places = raw.reshape(len(raw), -1) + np.cumsum(counts) - counts
            allowed = np.take_along_axis(observation[MASK][:-1].reshape(len(raw), -1), places, -1)
            for step in np.flatnonzero(~allowed.all(-1)):
                raise InputError(f"the action of step {step} is one that its mask bans")
    except ValueError as error:
        raise InputError(f"in episode {index}: {error}") from error
    unused = np.zeros(len(raw))
    return Episode(observation, raw, unused, unused, terminated=True)


def _raw_actions(model: Model, actions: np.ndarray) -> np.ndarray:
    space: Any = model.action_space
    if actions.shape[:1] == (0,):
        raise InputError("it has no actions")
    if actions.shape[1:] != space.shape or not actions.ndim or actions.dtype.kind not in "biuf":
        raise InputError(
            f"its actions must be numbers of shape [steps, *{space.shape}], "
            f"got {actions.dtype} {actions.shape}"
        )
    low, high = (space.low, space.high) if isinstance(space, spaces.Box) else whole_range(space)
    if space.dtype.kind == "f":  # they may have been stored in float32
        inside = ((actions >= low) | np.isclose(actions, low, 1e-6, 0)) & (
            (actions <= high) | np.isclose(actions, high, 1e-6, 0)
        )
    else:
        inside = (actions >= low) & (actions <= high) & (actions == np.floor(actions))
    for place in np.argwhere(~(inside & np.isfinite(actions))):
        raise InputError(f"the action {actions[place[0]]} of step {place[0]} is outside {space}")
    if not isinstance(space, spaces.Box):  # a narrower dtype may not hold the space's start
        actions = actions.astype(np.int32)
    return np.asarray(
        _to_raw(model, np.resize(actions, (padded_length(len(actions)), *space.shape)))
    )[: len(actions)]


_to_raw = jax.jit(Model.raw_action, static_argnums=0)


def _observations(model: Model, given: Any, steps: int) -> Any:
    """`steps + 1` of them. One that follows the last action is never read, so it may be absent."""
    reader = Observations(model.observation_space)
    # A tuple holds the steps too, unless it stands for the parts of a `Tuple`.
    is_parts = isinstance(model.observation_space, spaces.Tuple)
    is_objects = isinstance(given, np.ndarray) and given.dtype == object and given.ndim
    if is_objects or (isinstance(given, tuple) and not is_parts):
        given = list(given)
    count = len(given) if isinstance(given, list) else reader.size_of(given)
    if count is None:
        raise InputError(
            f"its observations must have the shape of {model.observation_space} after an axis of "
            f"steps, got {jax.tree.map(np.shape, given)!r:.200}"
        )
    if count not in (steps, steps + 1):
        raise InputError(
            f"it has {steps} actions, so it needs {steps} or {steps + 1} observations, got {count}"
        )
    reader.begin(count)
    if isinstance(given, list):
        for row, observation in enumerate(given):
            reader.put(row, observation)
    else:
        reader.put(slice(None), given, (count,))
    batch = jax.tree.map(lambda x: np.concatenate([x[:steps], x[:1]]), reader.finish())
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(batch)):
        raise InputError("an observation holds NaN or infinity")
    return batch
