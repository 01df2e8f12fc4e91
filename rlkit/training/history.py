"""A run's history as it grows: one number a name an update."""

from collections.abc import Mapping

import numpy as np

from rlkit.algorithms import NonFinite
from rlkit.errors import NonFiniteError

_LEADING = ("step", "episode_return", "episode_length", "episodes")


class History:
    """Columns that double when full, so that appending and reading cost no copy of the whole."""

    def __init__(self, columns: Mapping[str, np.ndarray] | None = None) -> None:
        if not columns:
            columns = {"step": np.zeros(0, np.int64), "episode_return": np.zeros(0, np.float32)}
        self._columns = {name: x.copy() for name, x in columns.items()}
        self.length = len(self._columns["step"])

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: column[: self.length] for name, column in self._columns.items()}

    @property
    def step(self) -> int:
        return int(self._columns["step"][self.length - 1]) if self.length else 0

    def extend(self, rows: Mapping[str, np.ndarray]) -> NonFiniteError | None:
        """Add a driver's rows. A last one that is not finite is left out; its error is returned."""
        rows = dict(rows)
        rows["step"] = self.step + np.cumsum(rows.pop("transitions"), dtype=np.int64)
        failure = None
        if len(rows["step"]) and not rows.get("finite", [True])[-1]:
            code = NonFinite(rows.get("nonfinite", [NonFinite.STATE])[-1])
            failure = NonFiniteError(code.name.lower(), int(rows["step"][-1]))
        start, self.length = self.length, self.length + len(rows["step"]) - bool(failure)
        for name in dict.fromkeys([*_LEADING, *self._columns, *sorted(rows)]):
            new = rows.get(name, np.full(self.length - start, np.nan, np.float32))
            self._grown(name, new.dtype, start)[start : self.length] = new[: self.length - start]
        return failure

    def set_last(self, name: str, value: float) -> None:
        """Set one entry of the newest row. A new column is NaN before it."""
        self._grown(name, np.dtype(np.float32), self.length)[self.length - 1] = value

    def _grown(self, name: str, dtype: np.dtype, filled: int) -> np.ndarray:
        if name not in self._columns:
            before = np.full(filled, np.nan, np.float32) if filled else np.zeros(0, dtype)
            self._columns[name] = before
        column = self._columns[name]
        if dtype.kind == "f" and column.dtype.kind != "f":  # to hold NaN
            column = column.astype(np.float64)
        if len(column) < self.length:
            spare = np.zeros(max(self.length - len(column), len(column)), column.dtype)
            column = np.concatenate([column, spare])
        self._columns[name] = column
        return column
