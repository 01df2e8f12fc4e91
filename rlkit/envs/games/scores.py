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
        self._players: set[int] = set()  # the rows of those that took part
        self._latest: dict[int, Mapping[str, float]] = {}  # the signals, by row
        self._stays = 0
        self._length = 0

    def add(
        self,
        rewards: Mapping[int, float],
        signals: Mapping[int, Mapping[str, float]],
        arrivals: int,
    ) -> None:
        """Count one step, in which `arrivals` of the agents began a stay. The keys are rows."""
        self._length += 1
        self._stays += arrivals
        self._players.update(rewards)
        self._earned += sum(rewards.values())
        self._latest.update(signals)
        for name in self._paid:
            self._paid[name] += sum(own[name] for own in signals.values())

    def write(self, results: Mapping[str, np.ndarray], game: int) -> None:
        """Put the means and the length into one row of `no_results`."""
        agents = len(self._players)
        results["length"][game] = self._length
        results["return"][game] = self._earned / agents
        for name, paid in self._paid.items():
            results[f"episode_{name}"][game] = paid / self._stays
            results[f"final_{name}"][game] = sum(x[name] for x in self._latest.values()) / agents


def no_results(games: int, signals: Sequence[str]) -> dict[str, np.ndarray]:
    """Zeros for the results of so many games."""
    names = ["return", "length"]
    for name in signals:
        names += [f"episode_{name}", f"final_{name}"]
    return {name: np.zeros(games, np.float32) for name in names}
