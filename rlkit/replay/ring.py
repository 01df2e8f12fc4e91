"""A ring buffer of fixed size, as a pytree."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rlkit.hyperparameters import check_count
from rlkit.masking import as_mask, check_shape, select


class Ring(struct.PyTreeNode):
    """What a buffer can be asked, whether or not its newest items have been written.

    Attributes:
        items: A pytree of `[capacity, ...]`.
        size: How many rows are filled.
        position: The next row to write.
    """

    items: Any
    size: Array
    position: Array

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.items)[0])

    def sample(self, key: Array, count: int) -> Any:
        """`count` items drawn uniformly with replacement; zeros if the buffer is empty."""
        return self.read(self.draw(key, count))

    def draw(self, key: Array, count: int) -> Array:
        """The numbers of `count` filled rows, drawn uniformly with replacement."""
        return jax.random.randint(key, (count,), 0, jnp.maximum(self.size, 1), jnp.int32)

    def read(self, rows: Array) -> Any:
        """The items in those rows."""
        return _take(self.items, rows)

    def age(self, rows: Array) -> Array:
        """How many rows were added after each of those."""
        return (self.position - 1 - rows) % self.capacity


class ReplayBuffer(Ring):
    """A ring that holds the newest items. `add` and `sample` are pure.

    Example:
        >>> buffer = ReplayBuffer.create(jnp.int32(0), capacity=3).add(jnp.arange(5))
        >>> sorted(buffer.items.tolist())
        [2, 3, 4]
    """

    @classmethod
    def create(cls, example: Any, capacity: int) -> "ReplayBuffer":
        """An empty buffer for items with the shapes and dtypes of `example`."""
        capacity = check_count("capacity", capacity)
        shapes = jax.eval_shape(lambda x: x, example)  # it may hold plain numbers
        items = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), shapes)
        return cls(items, size=jnp.zeros((), jnp.int32), position=jnp.zeros((), jnp.int32))

    def add(self, items: Any, mask: Array | None = None) -> "ReplayBuffer":
        """Write the items `[n, ...]` where `mask` is true, over the oldest ones."""
        return self.stage(items, mask).write()

    def stage(self, items: Any, mask: Array | None = None, rewrite: Any = 0) -> "StagedBuffer":
        """What `add` would give, to sample from now and to `commit` later.

        The first `rewrite` of the items replace as many of the newest rows.
        """
        mask = as_mask(mask, jax.tree.leaves(items)[0].shape[:1])

        def cast(stored: Array, new: Array) -> Array:
            check_shape("items", new, (len(mask), *stored.shape[1:]))
            return jnp.asarray(new).astype(stored.dtype)

        count = mask.sum(dtype=jnp.int32)
        growth = count - rewrite
        order = jnp.nonzero(mask, size=len(mask))[0].astype(jnp.int32)
        return StagedBuffer(
            items=self.items,
            size=jnp.minimum(self.size + growth, self.capacity),
            position=(self.position + growth) % self.capacity,
            old_ends=(self.size, self.position),
            new_items=_take(jax.tree.map(cast, self.items, items), order),
            count=count,
        )


class StagedBuffer(Ring):
    """A buffer with new items beside it, which reads as if they had been added.

    An update learns from this, and `commit` writes the items last, if all was finite. The buffer
    is then never copied, so an update costs the same at any capacity.

    Attributes:
        old_ends: The size and the position without the new items.
        new_items: The first `count` of them are to be written, in the rows before `position`.
    """

    old_ends: tuple[Array, Array]
    new_items: Any
    count: Array

    def read(self, rows: Array) -> Any:
        age = self.age(rows)
        new = _take(self.new_items, jnp.maximum(self.count - 1 - age, 0))
        return select(age < self.count, new, super().read(rows))

    def write(self, where: Any = True) -> ReplayBuffer:
        """The buffer with the items in it; as it was, if the scalar `where` is false."""
        capacity = self.capacity
        age = self.count - 1 - jnp.arange(len(jax.tree.leaves(self.new_items)[0]), dtype=jnp.int32)
        is_kept = where & (age >= 0) & (age < capacity)  # so that no row is written twice
        rows = jnp.where(is_kept, (self.position - 1 - age) % capacity, capacity)

        def written(stored: Array, new: Array) -> Array:
            return jnp.asarray(stored).at[rows].set(new, mode="drop")

        size, position = select(where, (self.size, self.position), self.old_ends)
        return ReplayBuffer(jax.tree.map(written, self.items, self.new_items), size, position)


def _take(items: Any, rows: Array) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x)[rows], items)
