"""How far an episode has got, read from one observation by linear regression.

It is exact where an observation shows the time: as a number that rises or falls evenly, or as a
one-hot code. It serves only the values that users read, and no update depends on it.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.masking import select
from rlkit.optim.blocks import Blocks
from rlkit.pytrees import Observation

_LARGEST_PART = 1024  # a part with more numbers is an image
_MOST_NUMBERS = 64
_LEAST_SPREAD = 1e-5  # as a share of the mean: anything less is rounding
_RIDGE = 1e-5
_BLOCK_ROWS = 2**15  # read at once, which bounds the RAM


class Clock(NamedTuple):
    """The moments of `n` numbers of the observation and, as the last entry, of the time.

    Attributes:
        count: How many steps were seen.
        mean: `[n + 1]`.
        covariance: `[n + 1, n + 1]`.
    """

    count: Array  # type: ignore[assignment]
    mean: Array
    covariance: Array

    @classmethod
    def of(cls, observation: Observation, time: Array, mask: Array) -> "Clock":
        """From raw observations `[T, B, ...]` and their times `[T, B]`, where `mask` is true."""
        blocks = Blocks((observation, time), mask, math.ceil(_BLOCK_ROWS / mask.shape[1]), axis=0)

        def mean_of(block: tuple[Observation, Array], mask: Any) -> Array:
            return select(mask, _rows(*block), 0).sum((0, 1)) / _divisor(mask)

        def covariance_of(block: tuple[Observation, Array], mask: Any) -> Array:
            deviations = select(mask, _rows(*block) - mean[None, None], 0)
            products = jnp.einsum("tbi,tbj->ij", deviations, deviations, precision="highest")
            return products / _divisor(mask)

        mean = blocks.mean(mean_of)
        return cls(mask.sum(dtype=jnp.float32), mean, blocks.mean(covariance_of))

    def merge(self, other: "Clock") -> "Clock":
        """The moments of both sets of steps together."""
        count = self.count + other.count
        weight = other.count / jnp.maximum(count, 1)
        gap = other.mean - self.mean
        within = (1 - weight) * self.covariance + weight * other.covariance
        between = weight * (1 - weight) * jnp.outer(gap, gap)
        return Clock(count, self.mean + weight * gap, within + between)

    def time(self, observation: Observation) -> Array:
        """The least-squares estimate of the steps taken before observations `[T, B, ...]`."""
        mean = self.mean[:-1]
        std = jnp.sqrt(jnp.diagonal(self.covariance)[:-1])
        scale = jnp.where(std > _LEAST_SPREAD * jnp.abs(mean), 1 / std, 0)
        correlation = scale[:, None] * self.covariance[:-1, :-1] * scale[None]
        ridge = _RIDGE * jnp.eye(len(mean), dtype=mean.dtype)
        slopes = scale * jnp.linalg.solve(correlation + ridge, scale * self.covariance[:-1, -1])
        deviations = _numbers(observation) - mean[None, None]
        return self.mean[-1] + jnp.sum(deviations * slopes[None, None], -1)


def _rows(observation: Observation, time: Array) -> Array:
    return jnp.concatenate([_numbers(observation), time[..., None]], -1)


def _divisor(mask: Array) -> Array:
    return jnp.maximum(mask.sum(dtype=jnp.float32), 1)


def _numbers(observation: Observation) -> Array:
    """The numbers that may show the time, `[T, B, n]`. Of very many, the first and the last."""
    parts = jax.tree.leaves(observation)
    leading = parts[0].shape[:2]
    columns = [jnp.zeros((*leading, 0), jnp.float32)]
    for part in parts:
        size = math.prod(part.shape[2:])
        if size <= _LARGEST_PART:
            columns.append(jnp.asarray(part, jnp.float32).reshape(*leading, size))
    numbers = jnp.concatenate(columns, -1)
    if numbers.shape[-1] <= _MOST_NUMBERS:
        return numbers
    half = _MOST_NUMBERS // 2
    return jnp.concatenate([numbers[..., :half], numbers[..., -half:]], -1)
