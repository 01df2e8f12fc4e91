"""Warnings that a worker process records, for the process that gave it the work to show."""

import contextlib
import threading
import warnings
from collections.abc import Iterable, Iterator

from rlkit.errors import LimitWarning, ResumeWarning

Relayed = tuple[str, type[Warning]]  # one warning's text and category

# A class of another package may not unpickle, so it travels as the nearest of these.
_CATEGORIES = (LimitWarning, ResumeWarning, DeprecationWarning, RuntimeWarning, UserWarning)

# Python has one set of warning filters, so the threads of a worker share one recording.
_lock = threading.Lock()
_recording = contextlib.ExitStack()
_caught: list[warnings.WarningMessage] = []
_users = 0


@contextlib.contextmanager
def recording_warnings() -> Iterator[list[Relayed]]:
    """Give a list that, once the block has ended, holds the warnings that no other has taken."""
    global _caught, _users
    with _lock:
        if not _users:
            _caught = _recording.enter_context(warnings.catch_warnings(record=True))
        _users += 1
    relayed: list[Relayed] = []
    try:
        yield relayed
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _recording.close()
            while _caught:
                caught = _caught.pop(0)
                kinds = (kind for kind in _CATEGORIES if issubclass(caught.category, kind))
                relayed.append((str(caught.message), next(kinds, UserWarning)))


def show_warnings(relayed: Iterable[Relayed]) -> None:
    """Issue in this process what another recorded."""
    for text, category in dict.fromkeys(relayed):
        warnings.warn(text, category, stacklevel=2)
