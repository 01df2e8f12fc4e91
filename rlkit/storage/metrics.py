"""`metrics.csv` and TensorBoard, written as a run goes."""

import contextlib
import csv
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.errors import import_extra
from rlkit.storage.files import as_text, write_text


class MetricsLog:
    """A log that starts as `history`, so a resumed run drops the rows after its checkpoint.

    `tensorboard` is the run's settings, if it is to be logged there too.
    """

    def __init__(
        self, folder: Path, history: Mapping[str, np.ndarray], tensorboard: Any = None
    ) -> None:
        self._path = folder / "metrics.csv"
        self._board: Any = None
        self._names: list[str] | None = None  # None while the file is not known to be whole
        self._rows = len(history["step"])
        self._last_row_bytes = 0
        self._has_warned = False
        self._write(history, 0)
        if tensorboard:
            after = int(history["step"][-1]) + 1 if self._rows else 0
            writer = import_extra("tensorboardX", "tensorboard").SummaryWriter
            with self._optional():
                self._board = writer(str(folder / "tensorboard"), purge_step=after)
                self._add_settings(tensorboard)
        # The step and the seconds at the last `append`. A resumed run has none to begin with.
        self._timed: tuple[int, float] | None = None if self._rows else (0, 0.0)

    def append(self, history: Mapping[str, np.ndarray], seconds: float = 0.0) -> None:
        """Add the rows of `history` that are new. `seconds` is the run's wall time by now."""
        start = self._rows
        self._rows = len(history["step"])
        self._write(history, start)
        self._to_board(history, history, start)
        if self._board and self._rows > start:
            step = int(history["step"][-1])
            self._board.add_scalar("time/seconds", seconds, step)
            last_step, last_seconds = self._timed or (step, seconds)
            if seconds > last_seconds:
                rate = (step - last_step) / (seconds - last_seconds)
                self._board.add_scalar("time/steps_per_second", rate, step)
            self._timed = step, seconds

    def amend(self, history: Mapping[str, np.ndarray], names: Iterable[str]) -> None:
        """Write the last row again, now that it has values under `names`."""
        self._write(history, self._rows - 1, self._last_row_bytes)
        self._to_board(history, names, self._rows - 1)

    def close(self) -> None:
        if self._board:
            with self._optional():
                self._board.close()

    @contextlib.contextmanager
    def _optional(self) -> Iterator[None]:
        """A log is no reason to end a run, whose checkpoints hold the history too."""
        try:
            yield
        except OSError as error:
            self._names = None
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"a log cannot be written, and will be once it can: {error}", stacklevel=2
                )

    def _add_settings(self, settings: Mapping[str, Any]) -> None:
        """For the HParams tab. The writer's own method would make a second run of them."""
        from tensorboardX.summary import hparams

        values = {
            k: x if isinstance(x, bool | int | float | str) else str(x) for k, x in settings.items()
        }
        for summary in hparams(values, {_tag("episode_return"): 0}):
            self._board.file_writer.add_summary(summary)

    def _write(self, history: Mapping[str, np.ndarray], start: int, drop_bytes: int = 0) -> None:
        with self._optional():
            if list(history) != self._names or not self._path.is_file():
                self._rewrite(history)
            elif self._rows > start:
                with open(self._path, "a", encoding="utf-8", newline="") as file:
                    file.truncate(max(file.tell() - drop_bytes, 0))
                    file.write(self._text(history, start))

    def _rewrite(self, history: Mapping[str, np.ndarray]) -> None:
        self._names = list(history)
        header = io.StringIO()
        # The writer quotes only the line breaks that its own line ending holds.
        csv.writer(header, lineterminator="\r\n").writerow(map(as_text, self._names))
        first_line = header.getvalue().removesuffix("\r\n") + "\n"
        write_text(self._path, first_line + self._text(history, 0))

    def _text(self, history: Mapping[str, np.ndarray], start: int) -> str:
        columns = (
            x[start:].astype(int) if x.dtype == bool else x[start:] for x in history.values()
        )
        lines = [
            ",".join(row) + "\n" for row in zip(*(x.astype(str) for x in columns), strict=True)
        ]
        self._last_row_bytes = len("".join(lines[-1:]))
        return "".join(lines)

    def _to_board(
        self, history: Mapping[str, np.ndarray], names: Iterable[str], start: int
    ) -> None:
        if self._board is None:
            return
        for name in names:
            for step, value in zip(history["step"][start:], history[name][start:], strict=True):
                if name != "step" and np.isfinite(value):
                    self._board.add_scalar(_tag(name), float(value), int(step))


def _tag(name: str) -> str:
    """A column's name under its group, unless it names one itself."""
    if "/" in name:
        return name
    if name.startswith("evaluation"):
        return f"evaluation/{name}"
    is_episodic = name.startswith(("episode", "final_", "signal_"))
    return f"episode/{name}" if is_episodic else f"train/{name}"
