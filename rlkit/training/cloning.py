"""Behaviour cloning: fit a policy to demonstrations, and leave it able to explore."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from rlkit import report
from rlkit.algorithms import Algorithm, Batch, LearnerState, Steps, check_trajectory, minimize
from rlkit.algorithms.registry import algorithm_named
from rlkit.descriptions.limits import LIMITS
from rlkit.distributions import Distribution, Gaussian
from rlkit.distributions.product import factors_of
from rlkit.errors import InputTypeError, NonFiniteError
from rlkit.hyperparameters import check_count, check_number, describe_settings
from rlkit.networks import Model
from rlkit.networks.masks import MASK
from rlkit.networks.unread import without_unread_weights
from rlkit.training.borrowing import algorithm_for
from rlkit.training.demonstrations import read_demonstrations
from rlkit.training.keys import seed_key, start_keys
from rlkit.training.options import OPTIONS, check_seed
from rlkit.training.warm import Beginning, Inheritance
from rlkit.trajectory import Trajectory

_GRADIENT_STEPS = 10_000  # that the default number of epochs comes to, within these:
_FEWEST_EPOCHS = 5
_MOST_EPOCHS = 1_000
_SEQUENCE_LENGTH = 32
_READING_SETTINGS = {"model", "sequence_length", "block_size", "freeze"}  # all that a clone obeys
_FEWEST_HELD_OUT = 20  # steps: the loss on fewer says nothing about which epoch is best
_DEVIATION = 0.6  # the least that a Gaussian keeps, unless its model has an `initial_log_std`
_SMOOTHING = 0.05  # the share of any other policy that stays as undecided as a new one


def clone(  # noqa: PLR0913, PLR0914 (the manual shows these arguments)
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
    **settings: Any,
) -> LearnerState:
    """Fit the normaliser and the policy to demonstrations. The result is a `start_from`.

    The policy's mode is the demonstrated action, and it keeps enough noise to go on learning.

    Args:
        algo: Gives the model. A name needs `env`, for the spaces and the preset.
        episodes: Dicts or objects with `observations` and `actions`, as the environment gave and
            took them. There are as many observations as actions, or one more. Masks that the
            environment reports in its `info` are read from `infos`, if an episode has those.
        env: For a name: what `rlkit.envs.make` takes, or one `gymnasium.Env`, which is left open.
            An algorithm's model must fit it.
        epochs: Passes over the demonstrations; by default about 10,000 gradient steps.
        learning_rate: Of Adam, at the start of a cosine decay.
        batch_size: Steps in a minibatch.
        held_out: The share of the steps that is not learnt from, if that is at least 20. The
            result has the weights of the epoch that does best on those, or else the last epoch's.
        seed: Decides the weights, the held-out steps and the shuffles.
        progress: Show a bar with both losses.
        callback: Gets "epoch", "loss" and "held_out_loss" after each epoch. The loss is the mean
            of -log p(action), or the squared error of a policy without a density.
        **settings: With a name, arguments of `actor_critic`, and the algorithm's `freeze`,
            `sequence_length` and `block_size`.
    """
    learner = _learner(algo, env, settings)
    seed = check_seed(seed)
    rate = check_number("learning_rate", learning_rate, above=0)
    batch_size = check_count("batch_size", batch_size, at_most=LIMITS["batch"])
    share = check_number("held_out", held_out, at_least=0, below=1)
    if callback is not None and not callable(callback):
        raise InputTypeError(f"callback must be a function, got {callback!r:.200}")
    reader = _reader(learner)
    model = reader.model
    trajectory, lack_masks = read_demonstrations(model, episodes)
    is_held_out = _held_out_steps(np.asarray(trajectory.valid), share, seed)
    chunks = max(batch_size // reader.sequence_length, 1)
    if epochs is None:
        per_epoch = math.ceil(trajectory.reward.size / (chunks * reader.sequence_length))
        epochs = int(np.clip(_GRADIENT_STEPS // per_epoch, _FEWEST_EPOCHS, _MOST_EPOCHS))
    epochs = check_count("epochs", epochs, at_most=LIMITS["iterations"])

    weights_key, key = start_keys(seed_key(seed))
    state = _start(reader, learner.init(weights_key).for_acting(), trajectory)
    lesson = _Lesson(
        trajectory, is_held_out, lack_masks, state.params, _least_deviation(model), key
    )
    rates = rate * (1 + np.cos(np.pi * np.arange(epochs) / epochs)) / 2
    with report.Progress(epochs, mode=progress, unit="epoch") as bar:
        best = _fit(reader, state, jax.device_put(lesson), rates, chunks, bar, callback)
    params = _ignoring_mask(model, best) if lack_masks else best.params
    taken = Inheritance(params, best.normalizer, extra={}, has_new_critic=True)
    return Beginning.of(learner, taken, seed).state


def _reader(learner: Algorithm) -> Any:
    """An algorithm with plain settings, since only the model and the chunks' length matter here."""
    model = learner.model
    return Algorithm(
        model,
        sequence_length=(learner.sequence_length or _SEQUENCE_LENGTH) if model.is_recurrent else 1,
        block_size=learner.block_size,
        freeze=learner.freeze,
        scale_rewards=False,
    )


def _fit(
    reader: Algorithm,
    state: LearnerState,
    lesson: "_Lesson",
    rates: np.ndarray,
    chunks: int,
    bar: report.Progress,
    callback: Any,
) -> LearnerState:
    """Make an epoch at each rate, and return the state that does best on the held-out steps."""
    lowest = np.inf
    for epoch, rate in enumerate(rates.tolist()):
        state, *losses = _epoch(reader, state, lesson, epoch, rate, chunks)
        loss, held_out_loss = map(float, losses)
        if not math.isfinite(loss):
            raise NonFiniteError("loss", epoch * lesson.trajectory.reward.size)
        if not held_out_loss > lowest:  # as when it is NaN, with nothing held out
            best, lowest = state, held_out_loss
        note = "" if math.isnan(held_out_loss) else f", held out {held_out_loss:.3f}"
        bar.update(epoch + 1, note=f"loss {loss:.3f}{note}")
        if callback:
            callback({"epoch": epoch + 1, "loss": loss, "held_out_loss": held_out_loss})
    return best


def _learner(algo: Algorithm | str, env: Any, settings: dict[str, Any]) -> Algorithm:
    if isinstance(algo, str):
        if env is None:
            raise InputTypeError("clone needs env with an algorithm's name, for the spaces")
        of_training = {*OPTIONS, *describe_settings(algorithm_named(algo))} - _READING_SETTINGS
        unused = sorted(of_training & settings.keys())
        if unused:
            raise InputTypeError(f"{unused[0]} has no effect on a clone: give it to train")
    elif settings:
        raise InputTypeError(f"clone takes {min(settings)!r} only with an algorithm's name")
    return algorithm_for(algo, env, settings)


def _held_out_steps(valid: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Steps from all over the episodes, so that no odd episode decides alone which epoch wins."""
    places = np.random.default_rng(seed).permutation(np.flatnonzero(valid))
    count = min(round(share * len(places)), len(places) - 1)
    is_held_out = np.zeros(valid.shape, bool)
    if count >= _FEWEST_HELD_OUT:
        is_held_out.flat[places[:count]] = True
    return is_held_out


class _Lesson(NamedTuple):
    """The demonstrations with their held-out steps `[T, B]`, and what keeps the clone exploring."""

    trajectory: Trajectory
    is_held_out: Any
    lack_masks: Any
    first_params: Any
    least_deviation: Any
    key: Array


def _losses(params: Any, steps: Steps, lesson: _Lesson) -> tuple[Array, Array]:
    """What to descend, and its plain part: the mean of -log p(action), or the squared error."""
    inputs = steps.observation.inputs
    if isinstance(inputs, dict) and MASK in inputs:  # masks that were made up are no input
        mask = jax.tree.map(lambda x: jnp.where(lesson.lack_masks, 0, x), inputs[MASK])
        inputs = inputs | {MASK: mask}
        steps = steps._replace(observation=steps.observation._replace(inputs=inputs))
    policy = steps.policy(params).unsquashed
    if not policy.has_density:
        error = steps.mean(jnp.square(policy.mode() - steps.action).sum(-1))
        return error, error
    surprise = -steps.mean(steps.log_ratio(policy))  # the stored log-probabilities are 0
    undecided = steps.policy(lesson.first_params).unsquashed
    pairs = zip(factors_of(policy), factors_of(undecided), strict=True)
    penalties = [steps.mean(_certainty(now, new, lesson.least_deviation)) for now, new in pairs]
    return surprise + sum(penalties), surprise


def _certainty(policy: Distribution, undecided: Distribution, least_deviation: Array) -> Array:
    """A loss `[T, B]` that keeps one part of a policy exploring."""
    if isinstance(policy, Gaussian):  # what noise on each demonstrated action would add
        return jnp.square(least_deviation / policy.std).sum(-1) / 2
    return _SMOOTHING * undecided.kl(policy)


def _least_deviation(model: Model) -> float:
    log_std = (model.recipe or {}).get("initial_log_std")
    return _DEVIATION if log_std is None else math.exp(log_std)


def _optimizer(rate: Any) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))


@jax.jit
def _start(algo: Algorithm, state: LearnerState, data: Trajectory) -> LearnerState:
    acted = jnp.pad(data.valid, ((0, 1), (0, 0)))
    normalizer = algo.model.encoder.observe(state.normalizer, data.observation, acted)
    opt_state = _optimizer(0.0).init(state.params)
    return LearnerState(state.params, opt_state, normalizer, None, state.updates)


@functools.partial(jax.jit, static_argnames="chunks")
def _epoch(
    algo: Algorithm, state: LearnerState, lesson: _Lesson, epoch: int, rate: float, chunks: int
) -> tuple[LearnerState, Array, Array]:
    """The state after one pass, its mean loss on the way, and the held-out loss after it."""
    data = check_trajectory(algo, state, lesson.trajectory)
    unused = dict.fromkeys(("value", "advantage", "target"), data.reward)
    extra = {"held_out": lesson.is_held_out}
    batch = Batch.create(algo, state, data, experience=None, extra=extra, **unused)

    def learning_loss(params: Any, steps: Steps) -> tuple[Array, Array]:
        return _losses(params, steps._replace(valid=steps.valid & ~steps.extra["held_out"]), lesson)

    params, opt_state, loss = minimize(
        learning_loss,
        state.params,
        _optimizer(rate),
        state.opt_state,
        batch,
        jax.random.fold_in(lesson.key, epoch),
        epochs=1,
        minibatch_size=chunks,
    )

    def held_out_part(steps: Steps) -> Array:
        is_held_out = steps.extra["held_out"]
        _, loss = _losses(params, steps._replace(valid=is_held_out), lesson)
        return loss * steps.mean(is_held_out)

    share = lesson.is_held_out.sum(dtype=jnp.float32) / data.valid.sum(dtype=jnp.float32)
    held_out_loss = batch.mean(held_out_part) / share
    return state.replace(params=params, opt_state=opt_state), loss, held_out_loss


def _ignoring_mask(model: Model, state: LearnerState) -> Any:
    """The weights, changed so that real masks act as the zeros that the networks learnt with."""
    unread = model.encoder.unmeasured(state.normalizer)
    if not (isinstance(unread, dict) and MASK in unread):
        return state.params
    whole_mask = jax.tree.map(lambda _: True, unread[MASK])
    return without_unread_weights(model, state.params, unread | {MASK: whole_mask})
