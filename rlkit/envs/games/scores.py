"""The results of a game's episode, which are means over the agents that took part."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np


class Move(NamedTuple):
    """What one step did to an agent that acted in it."""

    reward: float
    signals: Mapping[str, float]
    terminated: bool
    truncated: bool


Moves = dict[int, Move]  # by the row of each agent


class Scores:
    """What each agent has gathered in the episode so far.

    The return is a mean over the agents. A signal is a mean over their stays, of which an agent
    that comes back has several, because a learner keeps a limit for each stay.

    Args:
        signals: The names of those that are watched.

    Attributes:
        moves: Of the latest step.
    """

    def __init__(self, signals: Sequence[str]) -> None:
        self.moves: Moves = {}
        self._last_moves: Moves = {}  # of all that took part
        self._earned = 0.0
        self._paid = dict.fromkeys(signals, 0.0)
        self._stays = 0
        self._length = 0

    def add(self, moves: Moves) -> None:
        """Count one step. An agent that made no move in the step before begins a stay."""
        self._length += 1
        self._stays += len(moves.keys() - self.moves)
        self.moves = moves
        self._last_moves.update(moves)
        self._earned += sum([move.reward for move in moves.values()])
        for name in self._paid:
            self._paid[name] += _total(name, moves)

    def write(self, results: Mapping[str, np.ndarray], game: int) -> None:
        """Put the means and the length into one row of `no_results`."""
        agents = len(self._last_moves)
        results["length"][game] = self._length
        results["return"][game] = self._earned / agents
        for name, paid in self._paid.items():
            results[f"episode_{name}"][game] = paid / self._stays
            results[f"final_{name}"][game] = _total(name, self._last_moves) / agents


def _total(signal: str, moves: Moves) -> float:
    return sum(move.signals[signal] for move in moves.values())


def no_results(games: int, signals: Sequence[str]) -> dict[str, np.ndarray]:
    """Zeros for the results of so many games."""
    names = ["return", "length"]
    for name in signals:
        names += [f"episode_{name}", f"final_{name}"]
    return {name: np.zeros(games, np.float32) for name in names}
