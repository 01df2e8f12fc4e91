"""`metrics.csv` and TensorBoard, written as a run goes."""

import csv
import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from rlkit.errors import import_extra
from rlkit.storage.files import as_text, write_text


class MetricsLog:
    """A log that starts as `history`, so a resumed run drops the rows after its checkpoint."""

    def __init__(
        self, folder: Path, history: Mapping[str, np.ndarray], tensorboard: bool = False
    ) -> None:
        self._path, self._board = folder / "metrics.csv", None
        self._rewrite(history)
        if tensorboard:
            after = int(history["step"][-1]) + 1 if len(history.get("step", ())) else 0
            writer = import_extra("tensorboardX", "tensorboard").SummaryWriter
            self._board = writer(str(folder / "tensorboard"), purge_step=after)

    def append(self, history: Mapping[str, np.ndarray]) -> None:
        """Add the rows of `history` that are new."""
        start = self._rows
        self._write(history, start)
        self._to_board(history, history, start)

    def amend(self, history: Mapping[str, np.ndarray], names: Iterable[str]) -> None:
        """Write the last row again, now that it has values under `names`."""
        os.truncate(self._path, max(self._path.stat().st_size - self._last_row_bytes, 0))
        self._write(history, self._rows - 1)
        self._to_board(history, names, self._rows - 1)

    def close(self) -> None:
        if self._board:
            self._board.close()

    def _write(self, history: Mapping[str, np.ndarray], start: int) -> None:
        if list(history) != self._names:
            self._rewrite(history)
        elif len(history["step"]) > start:
            with open(self._path, "a", encoding="utf-8", newline="") as file:
                file.write(self._text(history, start))

    def _rewrite(self, history: Mapping[str, np.ndarray]) -> None:
        self._names, header = list(history), io.StringIO()
        csv.writer(header, lineterminator="\n").writerow(map(as_text, self._names))
        write_text(self._path, header.getvalue() + self._text(history, 0))

    def _text(self, history: Mapping[str, np.ndarray], start: int) -> str:
        columns = (
            x[start:].astype(int) if x.dtype == bool else x[start:] for x in history.values()
        )
        lines = [
            ",".join(row) + "\n" for row in zip(*(x.astype(str) for x in columns), strict=True)
        ]
        self._rows, self._last_row_bytes = start + len(lines), len("".join(lines[-1:]))
        return "".join(lines)

    def _to_board(
        self, history: Mapping[str, np.ndarray], names: Iterable[str], start: int
    ) -> None:
        if self._board is None:
            return
        for name in names:
            for step, value in zip(history["step"][start:], history[name][start:], strict=True):
                if name != "step" and np.isfinite(value):
                    self._board.add_scalar(name, float(value), int(step))
