"""Warnings that a worker process records, for the process that gave it the work to show."""

import contextlib
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rlkit.errors import LimitWarning, ResumeWarning

# A class of another package may not unpickle, so it travels as the nearest of these.
_CATEGORIES = (LimitWarning, ResumeWarning, DeprecationWarning, RuntimeWarning, UserWarning)


class Relayed(NamedTuple):
    """One warning."""

    text: str
    category: type[Warning]


class _Recorder:
    """Python has one set of warning filters, so the threads of a worker share one recording."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stack = contextlib.ExitStack()
        self._users = 0
        self._caught: list[warnings.WarningMessage] = []

    def join(self) -> None:
        with self._lock:
            if not self._users:
                self._caught = self._stack.enter_context(warnings.catch_warnings(record=True))
            self._users += 1

    def leave(self) -> list[warnings.WarningMessage]:
        """Take what was caught and no other thread has taken."""
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()
            return [self._caught.pop(0) for _ in range(len(self._caught))]


_recorder = _Recorder()


@contextlib.contextmanager
def recording_warnings() -> Iterator[list[Relayed]]:
    """Give a list that holds the block's warnings once the block has ended."""
    relayed: list[Relayed] = []
    _recorder.join()
    try:
        yield relayed
    finally:
        for caught in _recorder.leave():
            kinds = (kind for kind in _CATEGORIES if issubclass(caught.category, kind))
            relayed.append(Relayed(str(caught.message), next(kinds, UserWarning)))


def show_warnings(relayed: Iterable[Relayed]) -> None:
    """Issue in this process what another recorded."""
    for text, category in dict.fromkeys(relayed):
        warnings.warn(text, category, stacklevel=2)
