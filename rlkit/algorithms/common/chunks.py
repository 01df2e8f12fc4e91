"""A trajectory split into sequence chunks of equal length, which are read by number.

Chunk `p` of length `L` is environment `p % B` from row `p // B * L` on. A set of chunks is a row of
such numbers, `[1, n]`. Nothing is copied until a block or a minibatch is read, so RAM follows the
block and not the batch.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from rlkit.algorithms.base import Algorithm
from rlkit.masking import select
from rlkit.networks import Model
from rlkit.networks.observations import Encoded
from rlkit.pytrees import Normalizers, Observation
from rlkit.runtime.devices import spread


@dataclasses.dataclass(frozen=True)
class Chunks:
    """`rows` by `width` arrays in chunks of `length` rows. All three are static."""

    rows: int
    width: int
    length: int

    @classmethod
    def fitting(
        cls, model: Model, rows: int, width: int, length: int | None = None, count: int = 1
    ) -> "Chunks":
        """Without a length: single rows, or for a recurrent model as few chunks as give `count`."""
        if length is None:
            per_environment = math.ceil(count / width)
            length = math.ceil(rows / per_environment) if model.is_recurrent else 1
        return cls(rows, width, min(length, rows))

    @property
    def count(self) -> int:
        return math.ceil(self.rows / self.length) * self.width

    def numbers(self) -> Array:
        """Every chunk, `[1, count]`."""
        return jnp.arange(self.count, dtype=jnp.int32)[None]

    def shuffles(self, key: Array, epochs: int) -> Array:
        """The chunks' numbers in a random order for each epoch, `[epochs, count]`."""
        if self.count > 2**14:  # one at a time, since sorting takes several times a row's RAM
            shuffle = functools.partial(jax.random.permutation, x=self.numbers()[0])
            return jax.lax.map(shuffle, jax.random.split(key, epochs))
        numbers = jnp.broadcast_to(jnp.arange(self.count, dtype=jnp.uint32), (epochs, self.count))
        # Sorting one array, with each number in the low bits of its own random key, is several
        # times as fast on a CPU. With 17 or more random bits left, ties are too rare to matter.
        low = jnp.uint32(2 ** self.count.bit_length() - 1)
        keys = jax.random.bits(key, numbers.shape, jnp.uint32) & ~low | numbers
        return (jnp.sort(keys, stable=False) & low).astype(jnp.int32)

    def sample(self, key: Array, share: float) -> Array | None:
        """The numbers of a random `share` of the chunks, at least one; None if that is all."""
        size = max(round(share * self.count), 1)
        return None if size == self.count else self.shuffles(key, 1)[0, :size]

    def groups(self, numbers: Array, size: int) -> Array:
        """`[..., count]` as `[groups, 1, size]`; numbers past the end fill each last group."""
        padding = [(0, 0)] * (numbers.ndim - 1) + [(0, -self.count % size)]
        return jnp.pad(numbers, padding, constant_values=self.count).reshape(-1, 1, size)

    def read(self, arrays: Any, numbers: Array, ahead: int = 0) -> Any:
        """Arrays `[rows, width, ...]` at `numbers`, `[length, n, ...]`; past the end, any row."""
        row = jnp.minimum(self._row(numbers), self.rows - 1) + ahead
        index = row * self.width + numbers % self.width
        return jax.tree.map(lambda x: spread(_gather(x, index)), arrays)

    def read_mask(self, mask: Array, numbers: Array) -> Array:
        """Like `read`, but false past the end."""
        return self.read(mask, numbers) & (self._row(numbers) < self.rows)

    def read_carry(self, carries: Any, numbers: Array) -> Any:
        """From carries `[count / width, width, ...]`, those before `numbers`, `[n, ...]`."""
        index = jnp.minimum(numbers[0], self.count - 1)
        return jax.tree.map(lambda x: _gather(x, index), carries)

    def join(self, groups: Array) -> Array:
        """One number a row, from `[groups, length, size]` back to `[rows, width]`."""
        chunks = groups.swapaxes(0, 1).reshape(self.length, -1)[:, : self.count]
        rows = chunks.reshape(self.length, -1, self.width).swapaxes(0, 1)
        return rows.reshape(-1, self.width)[: self.rows]

    def _row(self, numbers: Array) -> Array:
        """The rows of the trajectory that the chunks cover, `[length, n]`."""
        start = numbers // self.width * self.length
        return start + jnp.arange(self.length, dtype=jnp.int32)[:, None]


def _gather(x: Array, index: Array) -> Array:
    rows = jnp.asarray(x).reshape(x.shape[0] * x.shape[1], *x.shape[2:])
    return rows.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def block_rows(algo: Algorithm) -> int:
    """`block_size`, or as many rows as hold 2^23 observed numbers (297 Atari frames), to 32,768."""
    return algo.block_size or min(max(2**23 // algo.model.encoder.size, 1), 2**15)


def block_chunks(algo: Algorithm, chunks: Chunks) -> int:
    """How many of these chunks a block holds."""
    return max(block_rows(algo) // chunks.length, 1)


def encode_rows(
    model: Model, normalizer: Normalizers, observation: Observation, used: Array, acted: Array
) -> Encoded:
    """Encode observations `[T, B, ...]`, with zeros in the rows that are not `used`.

    Such a row may hold NaN, which a mask on the loss alone would let into the gradient. For the
    same reason a row where nobody `acted` allows every action, unless its value needs its mask.
    """
    inputs, mask, _ = model.encoder.encode(normalizer, observation)
    if mask is not None:
        is_needed = mask.any(-1) & isinstance(model.action_space, spaces.Discrete)
        mask |= (~acted & ~is_needed)[..., None]
    return Encoded(select(used, inputs, 0), mask, used)
