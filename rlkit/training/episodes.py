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
        nothing = zeros(num_envs, jnp.float32)
        return cls(nothing, nothing, nothing, dict.fromkeys(signals, nothing))


class Totals(NamedTuple):
    """Sums over a rollout's real steps, and over the episodes that ended in it.

    Attributes:
        signals: Of each signal over those episodes, as "episode_NAME", and at their last steps, as
            "final_NAME".
        logs: Not sums, but means over the real steps, such as of a compiled environment's logs.
        checks: By a part of the observation, a value that its space cannot hold, or NaN.
    """

    transitions: Array
    episodes: Array
    episode_return: Array
    episode_length: Array
    signals: dict[str, Array]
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
    # One scan adds up everything, in rows: the return, the length, the discounted return, signals.
    start = jnp.stack(
        [
            before.episode_return,
            before.episode_length,
            before.running_return,
            *before.signals.values(),
        ]
    )
    discount = jnp.array([1, 1, gamma, *[1] * len(names)], jnp.float32)[:, None]
    terms = [reward, valid, reward, *(signals[name] for name in names)]
    steps = jnp.stack([jnp.where(valid, x.astype(jnp.float32), 0) for x in terms], axis=1)

    def add(sums: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        values, ends = step
        sums = discount * sums + values
        return jnp.where(ends[None], 0, sums), sums

    def of_signals(rows: Array, prefix: str = "") -> dict[str, Array]:
        return {prefix + name: row for name, row in zip(names, rows[3:], strict=True)}

    running, so_far = jax.lax.scan(add, start, (steps, ended))
    if recorded is not None:
        so_far = so_far.at[:, 0].set(jnp.where(jnp.isnan(recorded), so_far[:, 0], recorded))
    finished = jnp.where(ended[:, None], so_far, 0).sum(0)  # by environment
    last_steps = jnp.where(ended[:, None], steps, 0).sum(0)
    whole = finished.sum(1)
    totals = Totals(
        signals=of_signals(last_steps.sum(1), "final_") | of_signals(whole, "episode_"),
        transitions=valid.sum(dtype=jnp.int32),
        episodes=ended.sum(dtype=jnp.int32),
        episode_return=whole[0],
        episode_length=whole[1],
    )
    after = EpisodeStatistics(running[0], running[1], running[2], of_signals(running))
    counts = ended.sum(0, dtype=jnp.int32)
    return after, EndedEpisodes(counts, finished[1], of_signals(finished)), totals


@jax.jit
def with_games(totals: Totals, games: Mapping[str, Array]) -> Totals:
    """`totals`, in which an episode is a game's. `games` holds each `Step.games`, `[T, games]`."""
    sums = {name: jnp.where(games["ended"], x, 0).sum() for name, x in games.items()}
    return totals._replace(
        episodes=games["ended"].sum(dtype=jnp.int32),
        episode_return=sums["return"],
        episode_length=sums["length"],
        signals={name: sums[name] for name in totals.signals},
    )
