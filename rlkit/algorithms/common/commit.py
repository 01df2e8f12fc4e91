"""The end of every update: keep the new state only if every number on the way was finite."""

import collections
import enum
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.base import LearnerState
from rlkit.algorithms.common.replay import StagedBuffer
from rlkit.masking import select
from rlkit.networks.model import map_frozen
from rlkit.normalization import Normalizer


class NonFinite(enum.IntEnum):
    """The first quantity of an update that held NaN or infinity: the code in `info.nonfinite`.

    `ACTION` also stands for a discrete action that is not one of the choices.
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


class Experience(NamedTuple):
    """What a trajectory adds to the learner apart from its weights, and what it says of them.

    Attributes:
        normalizer: The statistics of this trajectory's observations alone; None if the
            learner's are frozen.
        return_normalizer: Those of its running returns, if rewards are scaled.
        steps: How many of its steps are valid.
        nonfinite: A `NonFinite` code for the trajectory and its values.
        value_mean: The critic's mean estimate.
        explained_variance: Of the critic's targets by its estimates.
        frozen: The model's `frozen`: which weights must stay as they are.
    """

    normalizer: Any
    return_normalizer: Normalizer | None
    steps: Array
    nonfinite: Array
    value_mean: Array
    explained_variance: Array
    frozen: Any = None


def all_finite(tree: Any) -> Array:
    """Whether no leaf holds NaN or infinity."""
    arrays = map(jnp.asarray, jax.tree.leaves(tree))
    floats = [x.ravel() for x in arrays if jnp.issubdtype(x.dtype, jnp.inexact)]
    return jnp.isfinite(jnp.concatenate([jnp.zeros(0, jnp.float32), *floats])).all()


def first_fault(finite: dict[NonFinite, Array]) -> Array:
    """The first code whose check is false, or 0."""
    code = jnp.int32(NonFinite.NONE)
    for name, passed in reversed(finite.items()):
        code = jnp.where(passed, code, jnp.int32(name))
    return code


def merge_statistics(a: Any, b: Any) -> Any:
    """Merge two like pytrees of normalisers."""
    return jax.tree.map(Normalizer.merge, a, b, is_leaf=lambda x: isinstance(x, Normalizer))


def commit(
    state: LearnerState, experience: Experience, *, gradient: Any = (), loss: Any = (), **new: Any
) -> tuple[LearnerState, dict[str, Array]]:
    """Finish an update: set the `new` fields, take in the statistics and count it.

    If the trajectory, `gradient`, `loss` or the result is not finite, `state` comes back unchanged.
    Pass a replay buffer as `buffer=state.buffer.stage(...)`, and it is written in place.

    Returns:
        The state, and the fields that every info has: `value_mean`, `explained_variance`,
        `finite` and `nonfinite`.
    """
    staged = new.pop("buffer") if isinstance(new.get("buffer"), StagedBuffer) else None
    if experience.frozen and "params" in new:  # weight decay moves them without a gradient
        new["params"] = map_frozen(lambda old: old, experience.frozen, state.params, new["params"])
    seen = experience.normalizer
    updated = state.replace(
        normalizer=state.normalizer if seen is None else merge_statistics(state.normalizer, seen),
        return_normalizer=merge_statistics(state.return_normalizer, experience.return_normalizer),
        updates=state.updates + 1,
        **new,
    )
    checks = {
        # The gradients of minibatches are gone by now, but a bad one shows in the weights.
        NonFinite.GRADIENT: all_finite((gradient, updated.params)),
        NonFinite.LOSS: all_finite(loss),
        NonFinite.STATE: all_finite(updated.replace(params=None, buffer=None)),
    }
    code = jnp.where(experience.nonfinite > 0, experience.nonfinite, first_fault(checks))
    kept = select(code == 0, updated, state)
    if "buffer" not in new:  # choosing between two buffers would copy one
        kept = kept.replace(buffer=state.buffer if staged is None else staged.write(code == 0))
    return kept, {
        "value_mean": experience.value_mean,
        "explained_variance": experience.explained_variance,
        "finite": code == 0,
        "nonfinite": code,
    }


def make_info(kind: Any, **fields: Any) -> Any:
    """The named tuple `kind`, with more fields at its end if a subclass's loss reports more."""
    extra = tuple(sorted(fields.keys() - kind._fields))
    return (_extended(kind, extra) if extra else kind)(**fields)


@functools.cache
def _extended(kind: Any, extra: tuple[str, ...]) -> Any:
    return collections.namedtuple(kind.__name__, kind._fields + extra)
