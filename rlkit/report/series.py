"""Summaries of one column of a history, which may be long and may hold NaN."""

from collections.abc import Collection, Mapping

import numpy as np

from rlkit.errors import InputError, suggest

History = Mapping[str, np.ndarray]

RECENT_EPISODES = 20
LIMIT_TOLERANCE = 0.05  # of a limit: a learner that aims at it ends a little to either side
_PER_EPISODE = ("episode_return", "episode_length")


def check_metric(metric: str, known: Collection[str]) -> None:
    """Raise, with near names, unless `metric` is known."""
    if not isinstance(metric, str) or metric not in known:
        raise InputError(f"unknown metric {metric!r}{suggest(metric, known)}")


def weighted(history: History, metric: str, rows: slice = slice(None)) -> tuple[np.ndarray, ...]:
    """Some rows' values and weights. A row without a finite value has value 0 and weight 0.

    A mean over episodes weighs as many episodes as it holds; any other row weighs 1.
    """
    values = np.asarray(history[metric][rows], np.float64)
    weights = np.ones(len(values))
    if _is_per_episode(history, metric) and "episodes" in history:
        weights = np.asarray(history["episodes"][rows], np.float64)
    known = np.isfinite(values) & (weights > 0)
    return np.where(known, values, 0), np.where(known, weights, 0)


def _is_per_episode(history: History, metric: str) -> bool:
    """A signal's two columns come as a pair, which tells them from a user's own."""
    kind, _, signal = metric.partition("_")
    is_signal = kind in ("episode", "final") and {f"episode_{signal}", f"final_{signal}"} <= set(
        history
    )
    return is_signal or metric in _PER_EPISODE


def limit_of(metric: str) -> str:
    """The name of the column that holds the limit on a signal's column."""
    return f"limit_{metric}"


def limited(history: History) -> list[str]:
    """The columns of signals that have a limit."""
    signals = (x for x in history if x not in _PER_EPISODE and _is_per_episode(history, x))
    return [name for name in signals if limit_of(name) in history]


def recent_excess(history: History) -> float:
    """The most that a signal is over its limit, in the last 20 episodes or so; else 0."""
    over = (
        np.nan_to_num(recent_mean(history, x), nan=np.inf) - history[limit_of(x)][-1]
        for x in limited(history)
    )
    return max([0.0, *over])


def is_broken(mean: float, limit: float) -> bool:
    """Whether a mean is over its limit by more than the tolerance."""
    return bool(mean - limit > LIMIT_TOLERANCE * abs(limit))


def broken_limits(history: History) -> dict[str, tuple[float, float]]:
    """By signal, the mean of the last 20 episodes or so and the limit, where that is broken."""
    broken = {}
    for column in limited(history) if len(history["step"]) else ():
        mean = recent_mean(history, column)
        limit = float(history[limit_of(column)][-1])
        if is_broken(mean, limit):
            broken[column.removeprefix("episode_")] = mean, limit
    return broken


def describe_broken(broken: Mapping[str, tuple[float, float]]) -> str:
    """What `broken_limits` found, as text."""
    parts = (f"{name} {mean:.4g} for a limit of {x:.4g}" for name, (mean, x) in broken.items())
    return "; ".join(parts)


def final_score(history: History, metric: str = "episode_return") -> float:
    """The mean of `metric` over the last tenth of the updates, weighted by episodes.

    Where that tenth has no value, it reaches back to the last update that has one. The result
    is NaN if none has.

    Example:
        >>> final_score({"episode_return": np.array([1.0, 5.0, np.nan])})
        5.0
    """
    if metric not in history:
        return np.nan
    values, weights = weighted(history, metric)
    if not len(known := np.flatnonzero(weights)):
        return np.nan
    start = min(len(values) * 9 // 10, known[-1])
    return float(np.average(values[start:], weights=weights[start:]))


def recent_mean(history: History, metric: str = "episode_return", least: int = 1) -> float:
    """The mean over the fewest last updates that hold 20 episodes; NaN below `least` of them."""
    if metric not in history:
        return np.nan
    reach = RECENT_EPISODES
    while True:  # look back only as far as needed, since the history may be long
        values, weights = weighted(history, metric, slice(None, -reach - 1, -1))
        if weights.sum() >= RECENT_EPISODES or reach >= len(history[metric]):
            break
        reach *= 8
    if weights.sum() < least:
        return np.nan
    count = np.searchsorted(np.cumsum(weights), RECENT_EPISODES) + 1
    return float(np.average(values[:count], weights=weights[:count]))


def binned(history: History, metric: str, bins: int) -> tuple[np.ndarray, ...]:
    """At most `bins` groups of updates: their last steps, means (NaN if empty) and weights."""
    values, weights = weighted(history, metric)
    if not len(values):
        return values, values, weights
    count = min(bins, len(values))
    edges = np.arange(count + 1) * len(values) // count
    sums, totals = (np.add.reduceat(x, edges[:-1]) for x in (values * weights, weights))
    means = np.divide(sums, totals, out=np.full(count, np.nan), where=totals > 0)
    return np.asarray(history["step"])[edges[1:] - 1], means, totals


def smoothed(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A centred mean over about a twentieth of the points, whose weights are all positive.

    The window narrows at the ends, so that a rising curve neither starts high nor ends low.
    """
    index = np.arange(len(values))
    reach = np.minimum(len(values) // 40, np.minimum(index, index[::-1]))
    windows = (slice(i - r, i + r + 1) for i, r in zip(index, reach, strict=True))
    return np.array([values[w] @ weights[w] / weights[w].sum() for w in windows])
