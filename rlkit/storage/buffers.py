"""Replay buffers in a checkpoint: only their filled rows are written, or none."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlkit.algorithms import LearnerState
from rlkit.replay import ReplayBuffer
from rlkit.storage.archive import Archive
from rlkit.storage.trees import is_under, leaf_name, restore

_PREFIX = "state/buffer"
_BLOCK_BYTES = 2**23

_zeros = jax.jit(jnp.zeros, static_argnames=("shape", "dtype"))
_write_rows = jax.jit(jax.lax.dynamic_update_slice_in_dim, static_argnames="axis", donate_argnums=0)


def trimmed(state: LearnerState, keep: bool) -> LearnerState:
    """`state` to save: each ring is cut to its filled rows, or to none."""

    def trim(ring: Any) -> Any:
        if not _is_ring(ring):
            return ring
        if keep:
            rows = int(ring.size)
            return ring.replace(items=jax.tree.map(lambda x: np.asarray(x)[:rows], ring.items))
        nothing = jax.tree.map(lambda x: np.zeros((0, *x.shape[1:]), x.dtype), ring.items)
        return ring.replace(items=nothing, size=np.int32(0), position=np.int32(0))

    return state.replace(buffer=jax.tree.map(trim, state.buffer, is_leaf=_is_ring))


def is_of_buffer(name: str) -> bool:
    """Whether the array of this name belongs to the learner's replay buffer."""
    return is_under(_PREFIX, name)


def read_buffer(shapes: Any, archive: Archive) -> Any:
    """The buffer of these shapes on the device, with the empty rows that `trimmed` left out."""
    arrays = {}
    for path, ring in jax.tree.leaves_with_path(shapes, is_leaf=_is_ring):
        prefix = leaf_name(_PREFIX, path)
        if _is_ring(ring) and f"{prefix}/position" in archive.names:
            position = archive.read(f"{prefix}/position").tolist()
            for inner, like in jax.tree.leaves_with_path(ring.items):
                name = leaf_name(f"{prefix}/items", inner)
                if name in archive.names:
                    arrays[name] = _read_rows(archive, name, like, position)
    for name in filter(is_of_buffer, archive.names):
        if name not in arrays:
            arrays[name] = archive.read(name)
    return jax.device_put(restore(shapes, arrays, _PREFIX))


def _read_rows(archive: Archive, name: str, like: Any, position: int) -> Any:
    """A ring's array. A large one goes to the device block by block, so RAM holds it only once."""
    capacity, *row_shape = like.shape
    stored = archive.layout(name)
    # Only in a ring that has not wrapped is the next row to write also the first empty one.
    is_trimmed = stored.shape == (position, *row_shape) and position < capacity
    if stored.dtype != like.dtype or not (is_trimmed or stored.shape == like.shape):
        return archive.read(name)  # for `restore` to refuse
    row_bytes = math.prod(row_shape) * like.dtype.itemsize
    if capacity * row_bytes <= _BLOCK_BYTES:
        whole: Any = np.zeros(like.shape, like.dtype)
        whole[: stored.shape[0]] = archive.read(name)
        return whole
    whole = _zeros(like.shape, like.dtype)
    rows = max(_BLOCK_BYTES // row_bytes, 1)
    for index, block in enumerate(archive.blocks(name, rows)):
        start = np.int32(index * rows)
        whole = _write_rows(whole, *jax.device_put((block, start)), axis=0).block_until_ready()
    return whole


def _is_ring(value: Any) -> bool:
    return isinstance(value, ReplayBuffer)
