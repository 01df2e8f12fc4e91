"""Which columns of a table hold what. A run on that table saves this."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rlkit.errors import InputError, InputTypeError

_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq")


def is_table(source: Any) -> bool:
    """Whether what stands in an environment's place is the path of a table."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _SUFFIXES


@dataclasses.dataclass
class Columns:
    """The arguments of `Dataset.from_table` that are plain data, in the form that a run saves."""

    observations: Sequence[str]
    actions: Sequence[str]
    reward: str | None
    episode: str | None
    time: str | None
    terminated: str | None
    decimal: str | None
    words: dict[str, list[str]] | None
    encoding: str | None

    def __post_init__(self) -> None:
        self.observations = _names("observations", self.observations)
        self.actions = _names("actions", self.actions)
        for role in ("reward", "episode", "time", "terminated"):
            name = getattr(self, role)
            if not isinstance(name, str | None):
                raise InputTypeError(f"{role} must be the name of one column, got {name!r:.200}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f'decimal must be "." or ",", got {self.decimal!r}')
        self.words = _words(self.words, self.actions) if self.words else None

    @property
    def values(self) -> list[str]:
        """The columns that say what happened in a step."""
        return [*self.observations, *self.actions, *filter(None, [self.reward, self.terminated])]

    @property
    def names(self) -> list[str]:
        """Every column that is read. The episode and the time may be among the `values`."""
        names = self.values
        for name in (self.episode, self.time):
            if name and name not in names:
                names.append(name)
        return names


def _words(words: Any, actions: Sequence[str]) -> dict[str, list[str]]:
    """By column. A plain list holds for every action."""
    if not isinstance(words, dict):
        words = dict.fromkeys(actions, words)
    for name in words:
        if name not in actions:
            raise InputError(f"words names {name!r}, which is not among the actions")
    return {name: _names("words", own) for name, own in words.items()}


def _names(role: str, given: Any) -> list[str]:
    """One name may stand alone."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    names = list(given) if is_several else [given]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise InputTypeError(f"{role} must be one or more names, got {given!r:.200}")
    return names
