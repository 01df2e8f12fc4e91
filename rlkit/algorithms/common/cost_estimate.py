"""The mean cost of an episode under the present policy, from rollouts of any length.

An episode may outlast many updates, so the episodes that have ended tell of older policies. The
steps of those under way tell of the present one, but may all lie in a cheap or a dear stretch. So
each such step is compared with what earlier episodes paid at the same age.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.algorithms.centering import episode_times
from rlkit.trajectory import Trajectory

AGE_BINS = 4096
_RESOLUTION = 512  # a bin at the age t spans 1 + t / 512 steps, so the last begins at 1.5 million
_SPANS = np.exp(np.arange(AGE_BINS, dtype=np.float32) / _RESOLUTION)


class RecentMean(NamedTuple):
    """A mean over the latest samples, and how many it stands for."""

    mean: Array
    count: Array  # type: ignore[assignment]

    @classmethod
    def create(cls, shape: tuple[int, ...] = ()) -> "RecentMean":
        return cls(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))

    def add(self, total: Array, count: Array, memory: Any) -> "RecentMean":
        """Take in `count` samples. Older ones make up the number only as far as `memory`."""
        kept = jnp.clip(memory - count, 0, self.count)
        mean = (kept * self.mean + total) / jnp.maximum(kept + count, 1)
        return RecentMean(jnp.where(count > 0, mean, self.mean), kept + count)


class CostEstimate(NamedTuple):
    """What the learner knows of its costs.

    Attributes:
        cost: The undiscounted sum over an episode that the present policy is thought to have.
        is_fresh: The latest rollout said something about it.
        coverage: The share of an episode's ages at which that rollout has a step.
        episode_cost: Of the episodes that ended in the latest rollout, and of enough earlier ones
            to make one for each environment. Until one ends, it is a rollout's.
        episode_length: Likewise.
        by_age: The cost of a step in the latest episodes, by the steps before it, `[AGE_BINS]`.
        unit: The cost critic counts in it, so that the size of the costs does not matter. It is
            a running geometric mean of each rollout's largest cost, which forgets an outlier.
    """

    cost: Array
    is_fresh: Array
    coverage: Array
    episode_cost: RecentMean
    episode_length: RecentMean
    by_age: RecentMean
    unit: Array

    @classmethod
    def create(cls) -> "CostEstimate":
        """Before any step."""
        return cls(
            cost=jnp.float32(0),
            is_fresh=jnp.bool_(False),
            coverage=jnp.float32(0),
            episode_cost=RecentMean.create(),
            episode_length=RecentMean.create(),
            by_age=RecentMean.create((AGE_BINS,)),
            unit=jnp.float32(0),
        )

    @property
    def length(self) -> Array:
        """The mean length of an episode."""
        return jnp.maximum(self.episode_length.mean, 1)

    def update(self, trajectory: Trajectory, signal: str) -> "CostEstimate":
        """Take in a checked trajectory."""
        ended = trajectory.ended_episodes()
        valid = trajectory.valid
        costs = jnp.where(valid, trajectory.signals[signal], 0)
        episode_cost = _per_episode(self.episode_cost, ended.signals[signal], ended.count, costs)
        episode_length = _per_episode(self.episode_length, ended.length, ended.count, valid)

        age, has_age = episode_times(trajectory)
        has_age &= valid
        bins = jnp.minimum(_RESOLUTION * jnp.log1p(age / _RESOLUTION) + 0.5, AGE_BINS - 1)
        bins = bins.astype(jnp.int32)
        is_under_way = _is_under_way(trajectory, ended.count)
        earlier = _add_by_age(self.by_age, costs, bins, has_age & ~is_under_way)
        by_age = _add_by_age(earlier, costs, bins, has_age & is_under_way)

        has_ended = episode_cost.count > 0
        is_compared = has_age & is_under_way & (earlier.count[bins] > 0) & has_ended
        steps = jnp.maximum(valid.sum(dtype=jnp.float32), 1)
        rise = jnp.where(is_compared, costs - earlier.mean[bins], 0).sum() / steps
        return CostEstimate(
            cost=episode_cost.mean + episode_length.mean * rise,
            is_fresh=(ended.count.sum() > 0) | is_compared.any() | ~has_ended,
            coverage=_coverage(bins, valid, episode_length.mean),
            episode_cost=episode_cost,
            episode_length=episode_length,
            by_age=by_age,
            unit=_next_unit(self.unit, costs),
        )


def _per_episode(old: RecentMean, sums: Array, counts: Array, each_step: Array) -> RecentMean:
    """Add the `sums` over the `counts` episodes that each environment ended, both `[B]`."""
    new = old.add(sums.sum(dtype=jnp.float32), counts.sum(dtype=jnp.float32), len(counts))
    in_rollout = each_step.sum(0, dtype=jnp.float32).mean()
    return new._replace(mean=jnp.where(new.count > 0, new.mean, in_rollout))


def _is_under_way(trajectory: Trajectory, ended: Array) -> Array:
    """`[T, B]`: the step's episode goes on. `ended` counts each environment's endings, `[B]`."""
    ends = trajectory.terminated | trajectory.truncated
    is_cut_at_the_last_step = ended > ends.sum(0)  # no padding step shows that
    return (jnp.cumsum(ends[::-1], 0)[::-1] == 0) & ~is_cut_at_the_last_step[None]


def _add_by_age(old: RecentMean, costs: Array, bins: Array, mask: Array) -> RecentMean:
    """Add the steps in `mask`, `[T, B]`. A bin remembers one episode for each environment."""
    zeros = jnp.zeros(AGE_BINS, jnp.float32)
    totals = zeros.at[bins].add(jnp.where(mask, costs, 0))
    counts = zeros.at[bins].add(mask.astype(jnp.float32))
    return old.add(totals, counts, mask.shape[1] * jnp.floor(_SPANS))


def _coverage(bins: Array, valid: Array, length: Array) -> Array:
    is_seen = jnp.zeros(AGE_BINS, bool).at[bins].max(valid)
    return jnp.minimum(jnp.sum(_SPANS, where=is_seen) / jnp.maximum(length, 1), 1)


def _next_unit(unit: Array, costs: Array) -> Array:
    largest = jnp.abs(costs).max()
    before = jnp.where(unit == 0, largest, unit)
    return jnp.where(largest == 0, before, before**0.8 * largest**0.2)
