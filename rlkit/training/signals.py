"""Ctrl-C and SIGTERM as requests to stop at the next whole update."""

import signal
import threading
from typing import Any, Self


class StopRequest:
    """While entered, the first signal is only noted, and a second raises `KeyboardInterrupt`.

    Leaving after SIGTERM raises `SystemExit(143)`: the run is saved by then, and whoever sent
    the signal wants the process to end.
    """

    def __init__(self) -> None:
        self.signal: int | None = None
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
        if self.signal == signal.SIGTERM and kind is None:
            raise SystemExit(128 + signal.SIGTERM)

    def _note(self, number: int, frame: object) -> None:
        again, self.signal = bool(self), max(number, self.signal or 0)
        if again:
            raise KeyboardInterrupt
