"""Ctrl-C and SIGTERM as requests to stop at the next whole update.

A second signal does not wait, but it breaks in only where the code is `interruptible`: never in
an update or a save.
"""

import contextlib
import functools
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, Self

from rlkit.errors import WorkerError

ECHO_SECONDS = 0.5  # `timeout` and launchers that forward signals deliver one request twice
PATIENCE_SECONDS = 5.0  # after SIGTERM, for an environment that may hang
_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_entered: list["StopRequest"] = []  # those of the main thread, the innermost last
_relayed: list[int] = []  # what a worker's parent has passed on
_here = threading.local()


@contextlib.contextmanager
def interruptible(allowed: bool = True) -> Iterator[None]:
    """Inside this, a signal that does not wait raises `KeyboardInterrupt`."""
    before = getattr(_here, "allowed", False)
    _here.allowed = allowed
    try:
        yield
    finally:
        _here.allowed = before


class StopRequest:
    """True once a signal has come, or `request` was called.

    On leaving, when the run is saved, the signal goes on to the handler that was there before.
    With none, SIGTERM raises `SystemExit(143)`, since its sender wants the process to end.

    Attributes:
        signal: The graver of the signals that came, or 0.
        urgent: A second signal came, or the patience after SIGTERM ran out.
    """

    def __init__(self) -> None:
        self.signal = 0
        self.urgent = False
        self.previous_handlers: dict[int, Any] = {}
        self._requested = False
        self._first_at = 0.0
        self._left = threading.Event()
        self._stack = contextlib.ExitStack()

    def __bool__(self) -> bool:
        return bool(self.signal or self._requested or _relayed)

    def request(self) -> None:
        """Ask every loop under this to stop, as a signal would."""
        self._requested = True

    def __enter__(self) -> Self:
        self._stack.enter_context(interruptible(False))
        if threading.current_thread() is threading.main_thread():
            _watch_forks()
            _entered.append(self)
            self._stack.callback(_entered.remove, self)
            self._stack.callback(self.restore_handlers)
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self.previous_handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, kind: Any, *_: object) -> None:
        self._left.set()
        self._stack.close()
        handler = self.previous_handlers.get(self.signal)
        if callable(handler) and handler is not signal.default_int_handler:
            handler(self.signal, None)
        # The signal also kills a worker that is still starting, before there is a run to return.
        if self.signal == signal.SIGTERM and kind in (None, WorkerError, KeyboardInterrupt):
            raise SystemExit(128 + signal.SIGTERM)
        if self.signal and kind is WorkerError:
            raise KeyboardInterrupt from None

    def restore_handlers(self) -> None:
        """Put back the handlers that were there before."""
        for number, handler in self.previous_handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: object) -> None:
        if number == signal.SIGTERM and self.signal != signal.SIGTERM:
            threading.Thread(target=self._insist, daemon=True).start()
        is_first = not self.signal
        self.signal = max(number, self.signal)
        if is_first:
            self._first_at = time.monotonic()
        elif time.monotonic() - self._first_at > ECHO_SECONDS:
            self.urgent = True
            if getattr(_here, "allowed", False):
                raise KeyboardInterrupt

    def _insist(self) -> None:
        while not self._left.wait(PATIENCE_SECONDS):
            _signal_main_thread(signal.SIGTERM)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back until the block has ended."""
    with StopRequest() as stop:
        yield
    if stop.signal and stop.previous_handlers[stop.signal] is signal.default_int_handler:
        raise KeyboardInterrupt


def _signal_main_thread(number: int) -> None:
    if hasattr(signal, "pthread_kill"):  # which also wakes it from a blocking call
        signal.pthread_kill(threading.main_thread().ident or 0, number)
    else:
        signal.raise_signal(number)


def leave_signals_to_parent() -> None:
    """In a worker. Signals reach the whole process group, and the parent saves the run first."""
    _watch_forks()
    for number in _SIGNALS:
        signal.signal(number, _ignore)  # a simulator's process would inherit SIG_IGN


def relay(number: int) -> None:
    """In a worker: stop its run as this signal would, and any run that it begins later."""
    _relayed.append(number)
    _signal_main_thread(number)


def _ignore(number: int, frame: object) -> None:
    pass


@functools.cache
def _watch_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)


def _after_fork() -> None:
    """A simulator that an environment forks must still end when it is told to."""
    for request in reversed(_entered):
        request.restore_handlers()
    for number in _SIGNALS:
        if signal.getsignal(number) is _ignore:
            signal.signal(number, signal.SIG_DFL)
