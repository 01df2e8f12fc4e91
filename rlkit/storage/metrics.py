"""`metrics.csv` and TensorBoard, written as a run goes."""

import csv
import io
from collections.abc import Mapping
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
        self._names = list(history)
        write_text(self._path, self._text(history, header=True))
        if tensorboard:
            after = int(history["step"][-1]) + 1 if len(history.get("step", ())) else 0
            writer = import_extra("tensorboardX", "tensorboard").SummaryWriter
            self._board = writer(str(folder / "tensorboard"), purge_step=after)

    def append(self, history: Mapping[str, np.ndarray], start: int) -> None:
        """Add the rows of `history` from `start` on."""
        rows = {name: column[start:] for name, column in history.items()}
        if list(history) != self._names:
            self._names = list(history)
            write_text(self._path, self._text(history, header=True))
        else:
            with open(self._path, "a", encoding="utf-8", newline="") as file:
                file.write(self._text(rows, header=False))
        if self._board is None:
            return
        for name, column in rows.items():
            for step, value in zip(rows["step"], column, strict=True):
                if name != "step" and np.isfinite(value):
                    self._board.add_scalar(name, float(value), int(step))

    def close(self) -> None:
        if self._board:
            self._board.close()

    def _text(self, rows: Mapping[str, np.ndarray], header: bool) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        if header:
            writer.writerow(map(as_text, self._names))
        columns = (x.astype(int) if x.dtype == bool else x for x in rows.values())
        writer.writerows(zip(*(x.astype(str) for x in columns), strict=True))
        return text.getvalue()
