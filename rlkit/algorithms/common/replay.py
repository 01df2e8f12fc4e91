"""A replay buffer of fixed size, as a pytree, and the loop that learns from one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rlkit.hyperparameters import check_count
from rlkit.masking import as_mask, select

_BLOCK = 8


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

    def stage(self, items: Any, mask: Array | None = None, rewrite: Any = 0) -> "StagedBuffer":
        """What `add` would give, to sample from now and to `commit` later.

        The first `rewrite` of the items replace as many of the newest rows.
        """
        mask = as_mask(mask, jax.tree.leaves(items)[0].shape[:1])

        def cast(stored: Array, new: Array) -> Array:
            if new.shape != (wanted := (len(mask), *stored.shape[1:])):
                raise ValueError(f"items must have shape {wanted}, got {new.shape}")
            return jnp.asarray(new).astype(stored.dtype)

        items, count = jax.tree.map(cast, self.items, items), mask.sum(dtype=jnp.int32)
        order = jnp.nonzero(mask, size=len(mask))[0].astype(jnp.int32)
        return StagedBuffer(self, _take(items, order), count, count - rewrite)

    def sample(self, key: Array, count: int) -> Any:
        """`count` items drawn uniformly with replacement; zeros if the buffer is empty."""
        return self.read(self.draw(key, count))

    def draw(self, key: Array, count: int) -> Array:
        """The numbers of `count` filled rows, drawn uniformly with replacement."""
        return jax.random.randint(key, (count,), 0, jnp.maximum(self.size, 1), jnp.int32)

    def read(self, rows: Array) -> Any:
        """The items in those rows."""
        return _take(self.items, rows)


class StagedBuffer(NamedTuple):
    """A buffer with new items beside it, which reads as if they had been added.

    An update learns from this, and `commit` writes the items last, if all was finite. The buffer
    is then never copied, so an update costs the same at any capacity.

    Attributes:
        items: The first `count` of them are to be written, and end `growth` rows after the last.
    """

    buffer: ReplayBuffer
    items: Any
    count: Array  # type: ignore[assignment]
    growth: Array

    @property
    def capacity(self) -> int:
        return self.buffer.capacity

    @property
    def size(self) -> Array:
        return jnp.minimum(self.buffer.size + self.growth, self.capacity)

    @property
    def position(self) -> Array:
        return (self.buffer.position + self.growth) % self.capacity

    def sample(self, key: Array, count: int) -> Any:
        """Like `ReplayBuffer.sample`."""
        return self.read(self.draw(key, count))

    def draw(self, key: Array, count: int) -> Array:
        """Like `ReplayBuffer.draw`."""
        return self.buffer.replace(size=self.size).draw(key, count)

    def read(self, rows: Array) -> Any:
        """Like `ReplayBuffer.read`."""
        age = (self.position - 1 - rows) % self.capacity
        new = _take(self.items, jnp.maximum(self.count - 1 - age, 0))
        return select(age < self.count, new, self.buffer.read(rows))

    def write(self, where: Any = True) -> ReplayBuffer:
        """The buffer with the items in it; as it was, if the scalar `where` is false."""
        old, capacity = self.buffer, self.capacity
        age = self.count - 1 - jnp.arange(len(jax.tree.leaves(self.items)[0]), dtype=jnp.int32)
        kept = where & (age >= 0) & (age < capacity)  # so that no row is written twice
        rows = jnp.where(kept, (self.position - 1 - age) % capacity, capacity)
        items = jax.tree.map(
            lambda x, new: jnp.asarray(x).at[rows].set(new, mode="drop"), old.items, self.items
        )
        ends = select(where, (self.size, self.position), (old.size, old.position))
        return ReplayBuffer(items, *ends)


def replay(
    step: Callable[[Any, Array], tuple[Any, Any]], learner: Any, key: Array, count: Any
) -> tuple[Any, Any]:
    """Apply `step(learner, key) -> (learner, parts)` `count` times, each with a key of its own.

    Returns:
        The last learner, and the means of the parts; 0 if `count`, which may be traced, is 0.
    """
    once = jax.jit(lambda learner, index: step(learner, jax.random.fold_in(key, index)))

    def advance(index: Array, loop: tuple[Any, Any]) -> tuple[Any, Any]:
        learner, parts = once(loop[0], jnp.int32(index))
        return learner, jax.tree.map(lambda total, x: total + jnp.float32(x), loop[1], parts)

    zeros = jax.tree.map(lambda _: jnp.float32(0), once.eval_shape(learner, jnp.int32(0))[1])
    learner, totals = jax.lax.platform_dependent(
        (learner, zeros),
        cuda=lambda loop: loop_in_blocks(count, advance, loop),
        default=lambda loop: jax.lax.fori_loop(0, count, advance, loop),
    )
    return learner, jax.tree.map(lambda x: x / jnp.float32(jnp.maximum(count, 1)), totals)


def loop_in_blocks(count: Any, advance: Callable[[Array, Any], Any], loop: Any) -> Any:
    """`fori_loop(0, count, advance, loop)`, mostly in blocks of a known length.

    A GPU waits for the host at each round of a loop whose length it does not know.
    """

    def advance_block(block: Array, loop: Any) -> Any:
        return jax.lax.fori_loop(0, _BLOCK, lambda i, x: advance(block * _BLOCK + i, x), loop)

    loop = jax.lax.fori_loop(0, count // _BLOCK, advance_block, loop)
    return jax.lax.fori_loop(count - count % _BLOCK, count, advance, loop)


def _take(items: Any, rows: Array) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x)[rows], items)
