"""Summaries of one column of a history, which may be long and may hold NaN."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlkit.errors import InputError, suggest

History = Mapping[str, np.ndarray]

RECENT_EPISODES = 20
LIMIT_TOLERANCE = 0.05  # of a limit: a learner that aims at it ends a little to either side
_PER_EPISODE = ("episode_return", "episode_length")


class Bins(NamedTuple):
    """Groups of consecutive updates, each as the mean of its steps and the mean of its values."""

    steps: np.ndarray
    means: np.ndarray


def check_metrics(metric: str | Sequence[str], known: Collection[str]) -> list[str]:
    """One name or several as a list. Each must be a `known` column, or the episode return."""
    metrics = [metric] if isinstance(metric, str) else list(metric)
    if not metrics:
        raise InputError("there is nothing to plot: give at least one metric")
    known = ["episode_return", *known]
    for name in metrics:
        if name not in known:
            raise InputError(f"unknown metric {name!r}{suggest(name, known)}")
    return metrics


def _weighted(
    history: History, metric: str, rows: slice = slice(None)
) -> tuple[np.ndarray, np.ndarray]:
    """Some rows' values and weights. A row without a finite value has value 0 and weight 0.

    A mean over episodes weighs as many episodes as it holds; any other row weighs 1. A column
    that the history lacks has no rows.
    """
    if metric not in history:
        return np.zeros(0), np.zeros(0)
    values = np.asarray(history[metric][rows], np.float64)
    weights = np.ones(len(values))
    is_per_episode = metric in _PER_EPISODE or _is_signal(history, metric)
    if is_per_episode and "episodes" in history:
        weights = np.asarray(history["episodes"][rows], np.float64)
    known = np.isfinite(values) & (weights > 0)
    return np.where(known, values, 0), np.where(known, weights, 0)


def _is_signal(history: History, metric: str) -> bool:
    """Whether a column is a signal's. Those come in pairs, which tells them from a user's own."""
    _, _, signal = metric.partition("_")
    pair = (f"episode_{signal}", f"final_{signal}")
    return metric in pair and all(name in history for name in pair)


def limit_of(metric: str) -> str:
    """The name of the column that holds the limit on a signal's column."""
    return f"limit_{metric}"


def limited(history: History) -> list[str]:
    """The columns of signals that have a limit."""
    signals = [name for name in history if name not in _PER_EPISODE and _is_signal(history, name)]
    return [name for name in signals if limit_of(name) in history]


def last_limit(history: History, metric: str) -> float:
    """The latest limit on a signal's column; NaN if there is none."""
    limits = history.get(limit_of(metric), np.zeros(0))
    return float(limits[-1]) if len(limits) else np.nan


def recent_excess(history: History) -> float:
    """The most that a signal is over its limit in the last 20 episodes or so, or else 0.

    It is infinite while no episode has ended.
    """
    overs = [recent_mean(history, name) - last_limit(history, name) for name in limited(history)]
    return np.nan_to_num(overs, nan=np.inf).max(initial=0)


def is_broken(mean: float, limit: float) -> bool:
    """Whether a mean is over its limit by more than the tolerance."""
    return bool(mean - limit > LIMIT_TOLERANCE * abs(limit))


def broken_limits(history: History) -> dict[str, tuple[float, float]]:
    """By signal, the mean of the last 20 episodes or so and the limit, where that is broken."""
    broken = {}
    for column in limited(history):
        mean = recent_mean(history, column)
        limit = last_limit(history, column)
        if is_broken(mean, limit):
            broken[column.removeprefix("episode_")] = mean, limit
    return broken


def describe_broken(broken: Mapping[str, tuple[float, float]]) -> str:
    """What `broken_limits` found, as text."""
    return "; ".join(
        f"{name} {mean:.4g} for a limit of {limit:.4g}" for name, (mean, limit) in broken.items()
    )


def final_score(history: History, metric: str = "episode_return") -> float:
    """The mean of `metric` over the last tenth of the updates, weighted by episodes.

    Where that tenth has no value, it reaches back to the last update that has one. The result
    is NaN if none has.

    Example:
        >>> final_score({"episode_return": np.array([1.0, 5.0, np.nan])})
        5.0
    """
    values, weights = _weighted(history, metric)
    known = np.flatnonzero(weights)
    if not len(known):
        return np.nan
    start = min(len(values) * 9 // 10, known[-1])
    return float(np.average(values[start:], weights=weights[start:]))


def recent_mean(history: History, metric: str = "episode_return", least: int = 1) -> float:
    """The mean over the fewest last updates that hold 20 episodes; NaN below `least` of them."""
    reach = RECENT_EPISODES
    while True:  # look back only as far as needed, since the history may be long
        latest_first = slice(None, -reach - 1, -1)
        values, weights = _weighted(history, metric, latest_first)
        if weights.sum() >= RECENT_EPISODES or len(values) < reach:
            break
        reach *= 8
    if weights.sum() < least:
        return np.nan
    count = np.searchsorted(np.cumsum(weights), RECENT_EPISODES) + 1
    return float(np.average(values[:count], weights=weights[:count]))


def binned(history: History, metric: str, bins: int) -> Bins:
    """Average a column over at most `bins` groups of updates. One without a value is left out."""
    values, weights = _weighted(history, metric)
    if not len(values):
        return Bins(values, values)
    groups = np.arange(len(values)) * bins // len(values)
    totals = np.bincount(groups, weights)
    known = totals > 0
    steps = np.bincount(groups, weights * history["step"])
    sums = np.bincount(groups, weights * values)
    return Bins(steps[known] / totals[known], sums[known] / totals[known])
