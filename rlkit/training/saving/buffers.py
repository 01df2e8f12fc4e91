"""Replay buffers in a checkpoint: only their filled rows are written, or none."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rlkit import storage
from rlkit.algorithms import LearnerState, ReplayBuffer

_PREFIX = "state/buffer"


def trimmed(state: LearnerState, keep: bool) -> LearnerState:
    """`state` to save: each ring is cut to its filled rows, or to none."""

    def trim(ring: Any) -> Any:
        if not _is_ring(ring):
            return ring
        if keep:
            rows = int(ring.size)
            return ring.replace(items=jax.tree.map(lambda x: np.asarray(x)[:rows], ring.items))
        nothing = jax.tree.map(lambda x: np.zeros((0, *x.shape[1:]), x.dtype), ring.items)
        return ReplayBuffer(nothing, *np.zeros(2, np.int32))

    return state.replace(buffer=jax.tree.map(trim, state.buffer, is_leaf=_is_ring))


def padded(shapes: LearnerState, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A checkpoint's arrays, with the empty rows that `trimmed` left out."""
    whole = dict(arrays)
    for path, ring in jax.tree.leaves_with_path(shapes.buffer, is_leaf=_is_ring):
        name = storage.leaf_name(_PREFIX, path)
        # Only in a ring that has not wrapped is the next row to write also the first empty one.
        rows = arrays.get(f"{name}/position")
        for inner, like in jax.tree.leaves_with_path(ring.items if _is_ring(ring) else ()):
            x = arrays.get(key := storage.leaf_name(f"{name}/items", inner))
            if x is not None and x.shape == (rows, *like.shape[1:]) and len(x) < len(like):
                whole[key] = np.zeros(like.shape, x.dtype)
                whole[key][: len(x)] = x
    return whole


def _is_ring(value: Any) -> bool:
    return isinstance(value, ReplayBuffer)
