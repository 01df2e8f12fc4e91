"""`metrics.csv` and TensorBoard, written as a run goes."""

import contextlib
import warnings
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.errors import import_extra
from rlkit.storage.files import csv_line, write_text

History = Mapping[str, np.ndarray]


class MetricsLog:
    """A log that starts as `history`, so a resumed run drops the rows after its checkpoint.

    `tensorboard` is the run's settings, if it is to be logged there too.
    """

    def __init__(self, folder: Path, history: History, tensorboard: Any = None) -> None:
        self._path = folder / "metrics.csv"
        self._board: Any = None
        self._names: list[str] | None = []  # in the file's header; None after a write has failed
        self._rows = 0
        self._last_row_bytes = 0
        self.append(history)
        # The step and the seconds at the last `append`. A resumed run has none to begin with.
        self._timed = None if self._rows else (0, 0.0)
        if tensorboard:
            after = int(history["step"][-1]) + 1 if self._rows else 0
            with self._optional():
                self._board = _open_board(folder / "tensorboard", tensorboard, after)

    def append(self, history: History, seconds: float = 0.0, amended: Collection[str] = ()) -> None:
        """Add the rows of `history` that are new, or write the last again if it was amended.

        Args:
            history: All of it.
            seconds: The run's wall time by now.
            amended: The columns that have new values in the last row.
        """
        start = self._rows - 1 if amended else self._rows
        self._rows = len(history["step"])
        with self._optional():
            if list(history) != self._names or not self._path.is_file():
                header = csv_line(history).removesuffix("\r\n")
                write_text(self._path, f"{header}\n{self._text(history, 0)}")
                self._names = list(history)
            elif self._rows > start:
                with open(self._path, "a", encoding="utf-8", newline="") as file:
                    if amended:
                        file.truncate(max(file.tell() - self._last_row_bytes, 0))
                    file.write(self._text(history, start))
        if self._board and self._rows > start:
            self._add_to_board(history, amended or history, start)
            if not amended:
                self._add_time(int(history["step"][-1]), seconds)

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
            if self._names is not None:
                warnings.warn(
                    f"a log cannot be written, and will be once it can: {error}", stacklevel=2
                )
            self._names = None

    def _text(self, history: History, start: int) -> str:
        columns = [x[start:] for x in history.values()]
        cells = [(x.astype(int) if x.dtype == bool else x).astype(str) for x in columns]
        lines = [",".join(row) + "\n" for row in zip(*cells, strict=True)]
        self._last_row_bytes = len(lines[-1]) if lines else 0
        return "".join(lines)

    def _add_to_board(self, history: History, names: Collection[str], start: int) -> None:
        for name in names:
            for step, value in zip(history["step"][start:], history[name][start:], strict=True):
                if name != "step" and np.isfinite(value):
                    self._board.add_scalar(_tag(name), float(value), int(step))

    def _add_time(self, step: int, seconds: float) -> None:
        self._board.add_scalar("time/seconds", seconds, step)
        last_step, last_seconds = self._timed or (step, seconds)
        if seconds > last_seconds:
            rate = (step - last_step) / (seconds - last_seconds)
            self._board.add_scalar("time/steps_per_second", rate, step)
        self._timed = step, seconds


def _open_board(folder: Path, settings: Mapping[str, Any], first_step: int) -> Any:
    """TensorBoard's writer. It hides what was logged from `first_step` on."""
    tensorboard = import_extra("tensorboardX", "tensorboard")
    board = tensorboard.SummaryWriter(str(folder), purge_step=first_step)
    # For the HParams tab. The writer's own method would make a second run of the settings.
    values = {name: x if isinstance(x, int | float) else str(x) for name, x in settings.items()}
    for summary in tensorboard.summary.hparams(values, {_tag("episode_return"): 0}):
        board.file_writer.add_summary(summary)
    return board


def _tag(name: str) -> str:
    """A column's name under its group, unless it names one itself."""
    if "/" in name:
        return name
    if name.startswith("evaluation"):
        return f"evaluation/{name}"
    is_episodic = name.startswith(("episode", "final_", "signal_"))
    return f"episode/{name}" if is_episodic else f"train/{name}"
