"""Ctrl-C and SIGTERM as requests to stop at the next whole update."""

import signal
import threading
import time
from typing import Any, Self

from rlkit.errors import WorkerError

# `timeout` and launchers that forward signals deliver one request twice.
ECHO_SECONDS = 0.5


class StopRequest:
    """While entered, the first signal is only noted, and a second raises `KeyboardInterrupt`.

    Leaving after SIGTERM raises `SystemExit(143)`: the run is saved by then, and whoever sent
    the signal wants the process to end.
    """

    def __init__(self) -> None:
        self.signal: int | None = None
        self._first_at = 0.0
        self._previous: dict[int, Any] = {}

    def __bool__(self) -> bool:
        return self.signal is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, kind: Any, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
            if number == self.signal and isinstance(
                getattr(handler, "__self__", None), StopRequest
            ):
                handler(number, None)  # a sweep around this run stops too
        # The signal also kills a worker that is still starting, before there is a run to return.
        if self.signal == signal.SIGTERM and kind in (None, WorkerError):
            raise SystemExit(128 + signal.SIGTERM)
        if self and kind is WorkerError:
            raise KeyboardInterrupt from None

    def _note(self, number: int, frame: object) -> None:
        again, self.signal = bool(self), max(number, self.signal or 0)
        if not again:
            self._first_at = time.monotonic()
        elif time.monotonic() - self._first_at > ECHO_SECONDS:
            raise KeyboardInterrupt
