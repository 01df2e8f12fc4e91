"""The results of a game's episode, which are means over the agents that took part."""

from collections.abc import Mapping, Sequence

import numpy as np


class Scores:
    """What each agent has gathered in the episode so far.

    The return is a mean over the agents. A signal is a mean over their stays, of which an agent
    that comes back has several, because a learner keeps a limit for each stay.

    Args:
        signals: The names of those that are watched.
    """

    def __init__(self, signals: Sequence[str]) -> None:
        self._earned = 0.0
        self._paid = dict.fromkeys(signals, 0.0)
        self._latest: dict[int, Mapping[str, float]] = {}  # by the row of each that took part
        self.stays = 0
        self.length = 0

    def add(self, row: int, reward: float, signals: Mapping[str, float]) -> None:
        """Count one step of one agent."""
        self._earned += reward
        self._latest[row] = signals
        for name, value in signals.items():
            self._paid[name] += value

    def write(self, results: Mapping[str, np.ndarray], game: int) -> None:
        """Put the means and the length into one row of `no_results`."""
        agents = len(self._latest)
        results["length"][game] = self.length
        results["return"][game] = self._earned / agents
        for name, paid in self._paid.items():
            results[f"episode_{name}"][game] = paid / self.stays
            results[f"final_{name}"][game] = sum(x[name] for x in self._latest.values()) / agents


def no_results(games: int, signals: Sequence[str]) -> dict[str, np.ndarray]:
    """Zeros for the results of so many games."""
    names = ["return", "length"]
    for name in signals:
        names += [f"episode_{name}", f"final_{name}"]
    return {name: np.zeros(games, np.float32) for name in names}
