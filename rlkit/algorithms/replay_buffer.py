"""A replay memory of fixed size, as a pytree."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rlkit.hyperparameters import check_count
from rlkit.masking import as_mask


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
        mask = as_mask(mask, jax.tree.leaves(items)[0].shape[:1])
        rank, count = jnp.cumsum(mask, dtype=jnp.int32) - 1, mask.sum(dtype=jnp.int32)
        kept = mask & (rank >= count - self.capacity)  # so that no row is written twice
        rows = jnp.where(kept, (self.position + rank) % self.capacity, self.capacity)

        def write(stored: Array, new: Array) -> Array:
            if new.shape != (wanted := (len(rows), *stored.shape[1:])):
                raise ValueError(f"items must have shape {wanted}, got {new.shape}")
            return stored.at[rows].set(new.astype(stored.dtype), mode="drop")

        return ReplayBuffer(
            jax.tree.map(write, self.items, items),
            jnp.minimum(self.size + count, self.capacity),
            (self.position + count) % self.capacity,
        )

    def sample(self, key: Array, count: int) -> Any:
        """`count` items drawn uniformly with replacement; zeros if the buffer is empty."""
        rows = jax.random.randint(key, (count,), 0, jnp.maximum(self.size, 1), jnp.int32)
        return jax.tree.map(lambda x: x[rows], self.items)
