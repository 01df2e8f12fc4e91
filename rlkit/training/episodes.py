"""Episode statistics: sums over the episodes under way, and totals of those that have ended."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.trajectory import EndedEpisodes


class EpisodeStatistics(NamedTuple):
    """Each environment's episode so far, `[B]`. `running_return` is discounted."""

    episode_return: Array
    episode_length: Array
    running_return: Array
    signals: dict[str, Array]

    @classmethod
    def create(cls, num_envs: int, signals: Iterable[str], zeros: Any) -> "EpisodeStatistics":
        sums: Any = (zeros(num_envs, jnp.float32) for _ in range(3))
        return cls._make([*sums, {name: zeros(num_envs, jnp.float32) for name in signals}])


class Totals(NamedTuple):
    """Sums over a rollout's real steps, and over the episodes that ended in it.

    Attributes:
        signals: Of each signal over those episodes.
        finals: Of each signal at their last steps.
        logs: Not sums, but the means of a compiled environment's logs over the real steps.
        checks: By a part of the observation, a value that its space cannot hold, or NaN.
    """

    transitions: Array
    episodes: Array
    episode_return: Array
    episode_length: Array
    signals: dict[str, Array]
    finals: dict[str, Array]
    checks: Mapping[str, Array] = {}
    logs: Mapping[str, Array] = {}


@jax.jit
def count_episodes(
    before: EpisodeStatistics,
    reward: Array,
    signals: Mapping[str, Array],
    valid: Array,
    ended: Array,
    recorded: Array | None,
    gamma: Any,
) -> tuple[EpisodeStatistics, EndedEpisodes, Totals]:
    """Take in a rollout, `[T, B]`, with its raw rewards. A `recorded` return replaces their sum."""
    names = list(before.signals)
    discount = jnp.array([1, 1, gamma, *[1] * len(names)], jnp.float32)[:, None]

    def add(sums: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        sums = discount * sums + row[0]
        return jnp.where(row[1][None], 0, sums), sums

    terms = [reward, valid, reward, *(signals[name] for name in names)]
    rows = jnp.stack([jnp.where(valid, x.astype(jnp.float32), 0) for x in terms], axis=1)
    start = jnp.stack([*before[:3], *before.signals.values()])
    sums, so_far = jax.lax.scan(add, start, (rows, ended))
    if recorded is not None:
        so_far = so_far.at[:, 0].set(jnp.where(jnp.isnan(recorded), so_far[:, 0], recorded))
    each, last = (jnp.where(ended[:, None], x, 0).sum(0) for x in (so_far, rows))
    whole, last = each.sum(1), last.sum(1)
    running, own, totals, finals = (
        dict(zip(names, x[3:], strict=True)) for x in (sums, each, whole, last)
    )
    transitions, episodes = (x.sum(dtype=jnp.int32) for x in (valid, ended))
    after = EpisodeStatistics(sums[0], sums[1], sums[2], running)
    return (
        after,
        EndedEpisodes(ended.sum(0, dtype=jnp.int32), each[1], own),
        Totals(transitions, episodes, whole[0], whole[1], totals, finals),
    )
