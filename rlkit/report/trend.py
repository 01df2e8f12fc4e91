"""The course of a run's returns, and whether two stretches of it differ by more than chance."""

import math
from typing import NamedTuple

import numpy as np

from rlkit.report.series import RECENT_EPISODES, History

_PARTS = 10
_STANDARD_ERRORS = 2.5
_MEDIAN_SQUARE = 0.455  # of a standard normal number


class Stretch(NamedTuple):
    """Consecutive updates: the mean return of their episodes, its variance, and their last step."""

    mean: float
    variance: float
    step: int

    def is_above(self, other: "Stretch") -> bool:
        """Whether this mean is the higher by more than chance explains."""
        return self.mean - other.mean > _STANDARD_ERRORS * math.sqrt(self.variance + other.variance)


class Trend:
    """The updates of a history in which an episode ended.

    Attributes:
        returns: The mean return of each such update's episodes.
        episodes: How many each had.
    """

    def __init__(self, history: History) -> None:
        has_return = np.isfinite(history["episode_return"])
        self.returns = history["episode_return"][has_return].astype(np.float64)
        self.episodes = history.get("episodes", has_return)[has_return].astype(np.float64)
        self._steps = history["step"][has_return]

    def tenths(self) -> list[Stretch]:
        """The whole run in ten stretches, or in as many as it has such updates."""
        rows = np.arange(len(self.returns))
        return list(map(self._stretch, np.array_split(rows, min(_PARTS, len(rows)))))

    def start(self) -> Stretch:
        """The first 20 episodes or so, but no more than the first tenth."""
        enough = int(np.searchsorted(np.cumsum(self.episodes), RECENT_EPISODES)) + 1
        return self._stretch(np.arange(min(enough, max(len(self.returns) // _PARTS, 1))))

    def _stretch(self, rows: np.ndarray) -> Stretch:
        mean = np.average(self.returns[rows], weights=self.episodes[rows])
        variance = self._episode_variance() / self.episodes[rows].sum()
        return Stretch(float(mean), float(variance), int(self._steps[rows[-1]]))

    def _episode_variance(self) -> float:
        """Of one episode's return. It goes by neighbouring updates, which learning hardly parts."""
        shares = 1 / self.episodes[1:] + 1 / self.episodes[:-1]
        return float(np.median(np.diff(self.returns) ** 2 / shares)) / _MEDIAN_SQUARE
