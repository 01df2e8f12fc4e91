"""The results of a game's episode, which are means over the agents that took part."""

from collections.abc import Mapping, Sequence

import numpy as np


class Scores:
    """What each agent has gathered in the episode so far.

    Args:
        agents: How many the game can have.
        signals: The names of those that are watched.
    """

    def __init__(self, agents: int, signals: Sequence[str]) -> None:
        self._sums = {"return": [0.0] * agents}
        for name in signals:
            self._sums[f"episode_{name}"] = [0.0] * agents
            self._sums[f"final_{name}"] = [0.0] * agents
        self._took_part: set[int] = set()
        self.length = 0

    def add(self, row: int, reward: float, signals: Mapping[str, float]) -> None:
        """Count one step of one agent."""
        self._took_part.add(row)
        self._sums["return"][row] += reward
        for name, value in signals.items():
            self._sums[f"episode_{name}"][row] += value
            self._sums[f"final_{name}"][row] = value

    def write(self, results: Mapping[str, np.ndarray], game: int) -> None:
        """Put the means and the length into one row of `no_results`."""
        results["length"][game] = self.length
        for name, sums in self._sums.items():
            results[name][game] = sum(sums) / len(self._took_part)


def no_results(games: int, signals: Sequence[str]) -> dict[str, np.ndarray]:
    """Zeros for the results of so many games."""
    names = ["return", "length"]
    for name in signals:
        names += [f"episode_{name}", f"final_{name}"]
    return {name: np.zeros(games, np.float32) for name in names}
