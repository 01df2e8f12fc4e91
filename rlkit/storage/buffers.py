"""Replay buffers in a checkpoint: only their filled rows are written, or none."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlkit import storage
from rlkit.algorithms import LearnerState
from rlkit.replay import ReplayBuffer

PREFIX = "state/buffer"
_BLOCK_BYTES = 2**23


def trimmed(state: LearnerState, keep: bool) -> LearnerState:
    """`state` to save: each ring is cut to its filled rows, or to none."""

    def trim(ring: Any) -> Any:
        if not _is_ring(ring):
            return ring
        if keep:
            rows = int(ring.size)
            return ring.replace(items=jax.tree.map(lambda x: np.asarray(x)[:rows], ring.items))
        nothing = jax.tree.map(lambda x: np.zeros((0, *x.shape[1:]), x.dtype), ring.items)
        return ReplayBuffer(nothing, size=np.int32(0), position=np.int32(0))  # type: ignore[arg-type]

    return state.replace(buffer=jax.tree.map(trim, state.buffer, is_leaf=_is_ring))


def is_of_buffer(name: str) -> bool:
    """Whether the array of this name belongs to the learner's replay buffer."""
    return name == PREFIX or name.startswith(f"{PREFIX}/")


def read_buffer(shapes: Any, archive: storage.Archive) -> Any:
    """The buffer of these shapes on the device, with the empty rows that `trimmed` left out."""
    whole_shapes = dict(_ring_arrays(shapes, archive))
    arrays = {}
    for name in filter(is_of_buffer, archive.names):
        if name in whole_shapes:
            arrays[name] = _read_rows(archive, name, whole_shapes[name])
        else:
            arrays[name] = archive.read(name)
    return jax.device_put(storage.restore(shapes, arrays, PREFIX))


def _ring_arrays(shapes: Any, archive: storage.Archive) -> Iterator[tuple[str, Any]]:
    """The name and the whole shape of each stored array that fits a ring's items."""
    for path, ring in jax.tree.leaves_with_path(shapes, is_leaf=_is_ring):
        prefix = storage.leaf_name(PREFIX, path)
        if not _is_ring(ring) or f"{prefix}/position" not in archive.names:
            continue
        # Only in a ring that has not wrapped is the next row to write also the first empty one.
        position = archive.read(f"{prefix}/position").tolist()
        for inner, like in jax.tree.leaves_with_path(ring.items):
            name = storage.leaf_name(f"{prefix}/items", inner)
            if name not in archive.names:
                continue
            stored = archive.layout(name)
            is_trimmed = stored.shape == (position, *like.shape[1:]) and position < len(like)
            if stored.dtype == like.dtype and (is_trimmed or stored.shape == like.shape):
                yield name, like


def _read_rows(archive: storage.Archive, name: str, like: Any) -> Any:
    """A ring's array. A large one goes to the device block by block, so RAM holds it only once."""
    row_bytes = math.prod(like.shape[1:]) * like.dtype.itemsize
    if len(like) * row_bytes <= _BLOCK_BYTES:
        filled = archive.read(name)
        empty = np.zeros((len(like) - len(filled), *like.shape[1:]), like.dtype)
        return np.concatenate([filled, empty])
    whole = _zeros(like.shape, like.dtype)
    rows = max(_BLOCK_BYTES // row_bytes, 1)
    for index, block in enumerate(archive.blocks(name, rows)):
        start = np.int32(index * rows)
        whole = _write_rows(whole, *jax.device_put((block, start))).block_until_ready()
    return whole


@functools.partial(jax.jit, static_argnums=(0, 1))
def _zeros(shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    return jnp.zeros(shape, dtype)


@functools.partial(jax.jit, donate_argnums=0)
def _write_rows(whole: jax.Array, block: jax.Array, start: jax.Array) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(whole, block, start, axis=0)


def _is_ring(value: Any) -> bool:
    return isinstance(value, ReplayBuffer)
