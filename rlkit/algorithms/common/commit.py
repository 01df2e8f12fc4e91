"""The end of every update: keep the new state only if every number on the way was finite."""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.centering import Centering
from rlkit.algorithms.info import Parts
from rlkit.algorithms.state import LearnerState
from rlkit.masking import select
from rlkit.networks.model import map_frozen
from rlkit.networks.observations import map_normalizers
from rlkit.normalization import Normalizer
from rlkit.pytrees import Normalizers
from rlkit.replay import StagedBuffer


class NonFinite(enum.IntEnum):
    """The first quantity of an update that held NaN or infinity: the code in `info.nonfinite`.

    `ACTION` also stands for an action that is no raw sample, such as one in the task's own units.
    `COMPUTED_REWARD` says that hindsight's `compute_reward` disagreed with the rewards.
    """

    NONE = 0
    OBSERVATION = 1
    REWARD = 2
    ACTION = 3
    LOG_PROB = 4
    VALUE = 5
    GRADIENT = 6
    LOSS = 7
    STATE = 8
    SIGNAL = 9
    COMPUTED_REWARD = 10


class Experience(NamedTuple):
    """What a trajectory adds to the learner apart from its weights, and what it says of them.

    Attributes:
        normalizer: The statistics of this trajectory's observations alone, counted with the
            weight that the learner gives them.
        reading_normalizer: What the update reads observations by: the learner's statistics, and
            this trajectory's for the numbers that those have not measured.
        return_normalizer: The statistics of its running returns, if rewards are scaled.
        steps: How many of its steps are valid.
        nonfinite: A `NonFinite` code for the trajectory and its values.
        value_mean: The critic's mean estimate, as users read it.
        explained_variance: Of the critic's targets by its estimates.
        frozen: The model's `frozen`: which weights must stay as they are.
        centering: What it adds to the learner's `Centering`, if that has one.
        paces: After a warm start: by network, the share of its step that it takes.
    """

    normalizer: Normalizers
    reading_normalizer: Normalizers
    return_normalizer: Normalizer | None
    steps: Array
    nonfinite: Array
    value_mean: Array
    explained_variance: Array
    frozen: Any = None
    centering: Centering | None = None
    paces: Mapping[str, Array] = {}


def all_finite(tree: Any) -> Array:
    """Whether no leaf holds NaN or infinity."""
    arrays = map(jnp.asarray, jax.tree.leaves(tree))
    floats = [x.ravel() for x in arrays if jnp.issubdtype(x.dtype, jnp.inexact)]
    return jnp.isfinite(jnp.concatenate([jnp.zeros(0, jnp.float32), *floats])).all()


def first_fault(code: Array, checks: dict[NonFinite, Array]) -> Array:
    """`code`, or where that is `NONE` the first code whose check is false."""
    for name, passed in checks.items():
        code = jnp.where(passed | (code > 0), code, jnp.int32(name))
    return code


def commit(
    state: LearnerState, experience: Experience, *, gradient: Any = (), loss: Any = (), **new: Any
) -> tuple[LearnerState, Parts]:
    """Finish an update: set the `new` fields, take in the statistics and count it.

    If the trajectory, `gradient`, `loss` or the result is not finite, `state` comes back unchanged.
    Pass a replay buffer as `buffer=state.buffer.stage(...)`, and it is written in place.

    Returns:
        The state, and the fields that every info has: `value_mean`, `explained_variance`,
        `finite` and `nonfinite`.
    """
    staged = new.pop("buffer") if isinstance(new.get("buffer"), StagedBuffer) else None
    params = new.pop("params", state.params)
    for name, pace in experience.paces.items():
        params = params | {name: _part_way(state.params[name], params[name], pace)}
    if experience.frozen:  # weight decay moves them without a gradient
        params = map_frozen(lambda old: old, experience.frozen, state.params, params)
    if state.start is not None:
        steps = state.start.steps + experience.steps.astype(jnp.float32)
        new["start"] = state.start._replace(steps=steps)
    updated = state.with_rewards(experience.return_normalizer, experience.centering).replace(
        params=params,
        normalizer=map_normalizers(Normalizer.merge, state.normalizer, experience.normalizer),
        updates=state.updates + 1,
        **new,
    )
    checks = {
        # The gradients of minibatches are gone by now, but a bad one shows in the weights.
        NonFinite.GRADIENT: all_finite((gradient, params)),
        NonFinite.LOSS: all_finite(loss),
        NonFinite.STATE: all_finite(updated.replace(params=None, buffer=None)),
    }
    code = first_fault(experience.nonfinite, checks)
    is_finite = code == 0
    kept = select(is_finite, updated, state)
    if staged is not None:
        kept = kept.replace(buffer=staged.write(is_finite))
    elif "buffer" not in new:  # choosing between two buffers would copy one
        kept = kept.replace(buffer=state.buffer)
    return kept, {
        "value_mean": experience.value_mean,
        "explained_variance": experience.explained_variance,
        "finite": is_finite,
        "nonfinite": code,
    }


def _part_way(old: Any, new: Any, share: Array) -> Any:
    """Move a `share` of the way from `old` to `new`. A weight that did not move keeps every bit."""
    return jax.tree.map(lambda a, b: a + share.astype(a.dtype) * (b - a), old, new)
