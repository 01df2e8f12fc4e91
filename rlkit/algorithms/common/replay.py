"""A replay buffer of fixed size, as a pytree."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rlkit.hyperparameters import check_count
from rlkit.masking import as_mask, select


class ReplayBuffer(struct.PyTreeNode):
    """A ring that holds the newest items. `add` and `sample` are pure.

    Attributes:
        items: A pytree of `[capacity, ...]`.
        size: How many rows are filled.
        position: The next row to write.

    Example:
        >>> buffer = ReplayBuffer.create(jnp.int32(0), capacity=3).add(jnp.arange(5))
        >>> sorted(buffer.items.tolist())
        [2, 3, 4]
    """

    items: Any
    size: Array
    position: Array

    @classmethod
    def create(cls, example: Any, capacity: int) -> "ReplayBuffer":
        """An empty buffer for items with the shapes and dtypes of `example`."""
        capacity = check_count("capacity", capacity)
        shapes = jax.eval_shape(lambda x: x, example)  # it may hold plain numbers
        items = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), shapes)
        return cls(items, jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.items)[0])

    def add(self, items: Any, mask: Array | None = None) -> "ReplayBuffer":
        """Write the items `[n, ...]` where `mask` is true, over the oldest ones."""
        return self.stage(items, mask).write()

    def stage(self, items: Any, mask: Array | None = None) -> "StagedBuffer":
        """What `add` would give, to sample from now and to `commit` later."""
        mask = as_mask(mask, jax.tree.leaves(items)[0].shape[:1])

        def cast(stored: Array, new: Array) -> Array:
            if new.shape != (wanted := (len(mask), *stored.shape[1:])):
                raise ValueError(f"items must have shape {wanted}, got {new.shape}")
            return jnp.asarray(new).astype(stored.dtype)

        return StagedBuffer(self, jax.tree.map(cast, self.items, items), mask)

    def sample(self, key: Array, count: int) -> Any:
        """`count` items drawn uniformly with replacement; zeros if the buffer is empty."""
        return _take(self.items, _draw_rows(key, count, self.size))


class StagedBuffer(NamedTuple):
    """A buffer with new items beside it, which reads as if they had been added.

    An update learns from this, and `commit` writes the items last, if all was finite. The buffer
    is then never copied, so an update costs the same at any capacity.
    """

    buffer: ReplayBuffer
    items: Any
    mask: Array

    @property
    def size(self) -> Array:
        """How many rows are filled, with the new items."""
        return jnp.minimum(self.buffer.size + self.mask.sum(dtype=jnp.int32), self.buffer.capacity)

    def sample(self, key: Array, count: int) -> Any:
        """Like `ReplayBuffer.sample`."""
        buffer, rows = self.buffer, _draw_rows(key, count, self.size)
        totals = jnp.cumsum(self.mask, dtype=jnp.int32)
        # How many new items come after the last one that lands in each row.
        later = (buffer.position + totals[-1] - 1 - rows) % buffer.capacity
        new = _take(
            self.items, jnp.searchsorted(totals, totals[-1] - later, method="scan_unrolled")
        )
        return select(later < totals[-1], new, _take(buffer.items, rows))

    def write(self, where: Any = True) -> ReplayBuffer:
        """The buffer with the items in it; as it was, if the scalar `where` is false."""
        buffer, capacity, mask = self.buffer, self.buffer.capacity, self.mask & where
        rank, count = jnp.cumsum(mask, dtype=jnp.int32) - 1, mask.sum(dtype=jnp.int32)
        kept = mask & (rank >= count - capacity)  # so that no row is written twice
        rows = jnp.where(kept, (buffer.position + rank) % capacity, capacity)
        return ReplayBuffer(
            jax.tree.map(
                lambda x, new: jnp.asarray(x).at[rows].set(new, mode="drop"),
                buffer.items,
                self.items,
            ),
            jnp.minimum(buffer.size + count, capacity),
            (buffer.position + count) % capacity,
        )


def _draw_rows(key: Array, count: int, size: Array) -> Array:
    return jax.random.randint(key, (count,), 0, jnp.maximum(size, 1), jnp.int32)


def _take(items: Any, rows: Array) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x)[rows], items)
