"""A batch of runs as one pytree. A batch of one has no run axis, and needs no `vmap`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from rlkit.algorithms import LearnerState
from rlkit.descriptions.values import is_key
from rlkit.pytrees import take
from rlkit.training.drivers.donation import in_place


def stack_runs(trees: Sequence[Any]) -> Any:
    """Stack the runs' pytrees, which have one structure, along a new first axis."""
    return trees[0] if len(trees) == 1 else jax.tree.map(_stack, *trees)


def _stack(*leaves: Any) -> Any:
    if is_key(leaves[0]):  # which NumPy cannot hold
        return jax.numpy.stack(leaves)
    return np.array(jax.device_get(leaves), np.float32 if isinstance(leaves[0], float) else None)


def take_run(batch: Any, slot: int, size: int) -> Any:
    """One run's part of a batch on a device."""
    return batch if size == 1 else _take(batch, jax.device_put(np.int32(slot)))


_take = jax.jit(take)


def put_run(batch: Any, slot: int, size: int, state: Any) -> LearnerState:
    """A batch of learner states with another one in a slot. It uses up the batch's buffer."""
    return state if size == 1 else _put(batch, jax.device_put(np.int32(slot)), state)


@in_place
def _put(batch: LearnerState, slot: jax.Array, state: LearnerState) -> LearnerState:
    return jax.tree.map(lambda runs, one: runs.at[slot].set(one), batch, state)


def over_runs(f: Callable[..., Any], key: jax.Array) -> Callable[..., Any]:
    """`f`, a function of one run, for the batch whose random keys are `key`."""
    return jax.vmap(f) if key.ndim and is_key(key) else f
