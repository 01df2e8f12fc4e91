"""Which columns of a table hold what. A run on that table saves this."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from rlkit.errors import InputError, InputTypeError

Names = tuple[str, ...]

_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq")


class Columns(NamedTuple):
    """The arguments of `Dataset.from_table` that are plain data."""

    observations: Names
    actions: Names
    reward: str | None = None
    episode: str | None = None
    time: str | None = None
    terminated: str | None = None
    decimal: str | None = None
    words: dict[str, list[str]] | None = None
    encoding: str | None = None

    @property
    def values(self) -> list[str]:
        """The columns that say what happened in a step."""
        others = filter(None, [self.reward, self.terminated])
        return [*self.observations, *self.actions, *others]

    @property
    def numeric(self) -> list[str]:
        """The columns that may hold numbers with a decimal mark."""
        return [*self.values, self.time] if self.time else self.values

    @property
    def names(self) -> list[str]:
        """Every column that is read, once."""
        return list(dict.fromkeys([*self.values, *filter(None, [self.episode, self.time])]))

    def checked(self) -> "Columns":
        """In the one form that a saved run holds."""
        own = self._replace(
            observations=_names("observations", self.observations),
            actions=_names("actions", self.actions),
        )
        for role in ("reward", "episode", "time", "terminated"):
            name = getattr(self, role)
            if not isinstance(name, str | None):
                raise InputTypeError(f"{role} must be the name of one column, got {name!r:.200}")
        for name in own.values:
            if own.values.count(name) > 1:
                raise InputError(f"the column {name!r} is named twice, and can play only one role")
        if self.decimal not in (None, ".", ","):
            raise InputError(f'decimal must be "." or ",", got {self.decimal!r}')
        return own._replace(words=_words(self.words, own.actions))


def _words(words: Any, actions: Names) -> dict[str, list[str]] | None:
    """By column. A plain list holds for every action."""
    if not words:
        return None
    if not isinstance(words, dict):
        words = dict.fromkeys(actions, words)
    unknown = [name for name in words if name not in actions]
    if unknown:
        raise InputError(f"words names {unknown[0]!r}, which is not among the actions")
    return {name: list(_names("words", own)) for name, own in words.items()}


def is_table(source: Any) -> bool:
    """Whether what stands in an environment's place is the path of a table."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _SUFFIXES


def _names(role: str, given: Any) -> Names:
    """One name may stand alone."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    names = tuple(given) if is_several else (given,)
    if not names or not all(isinstance(name, str) and name for name in names):
        raise InputTypeError(f"{role} must be one or more names, got {given!r:.200}")
    return names
