"""A run's metrics: the row that an update gives, and the history that the rows make."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.algorithms import Algorithm, NonFinite
from rlkit.errors import NonFiniteError
from rlkit.masking import masked_mean
from rlkit.training.episodes import Totals

EVALUATION = "evaluation_return"
CHECKS = "<checks>"  # a row holds `Totals.checks` under this name, and they are no column
OUTCOME = ("finite", "nonfinite")  # the fields of an info that say whether its update counts
_LEADING = ("step", "episode_return", "episode_length", "episodes")

Columns = dict[str, np.ndarray]  # by name, a value for each update


def info_fields(info: Any) -> Mapping[str, Any]:
    """An update's info, a named tuple or a dict, by name."""
    return info if isinstance(info, Mapping) else info._asdict()


def history_row(algo: Algorithm, totals: Totals, info: Any, learning_rate: Any) -> dict[str, Any]:
    """One update's row, from its info and the totals of one rollout or of several."""
    for name, value in info_fields(info).items():
        if jnp.ndim(value):
            raise ValueError(f"an update's info must hold scalars, but {name} is {value.shape}")
    episodes = totals.episodes.sum(dtype=jnp.int32)

    def mean(total: Array) -> Array:
        return jnp.where(episodes > 0, total.sum() / jnp.maximum(episodes, 1), jnp.nan)

    row = {
        "transitions": totals.transitions.sum(dtype=jnp.int32),
        "episodes": episodes,
        "episode_return": mean(totals.episode_return),
        "episode_length": mean(totals.episode_length),
        "learning_rate": jnp.asarray(learning_rate, jnp.float32),
    }
    signals = jax.tree.map(mean, totals.signals)
    signals |= {f"limit_episode_{name}": jnp.float32(x) for name, x in algo.signal_limits.items()}
    # The user's code chooses these names, so one that is taken gets its source's prefix.
    sources = {
        "signal_": signals,
        "info_": info_fields(info),
        "env_": {name: _mean_of_rollouts(x, totals) for name, x in totals.logs.items()},
    }
    for prefix, source in sources.items():
        reserved = ("step", EVALUATION) if prefix == "info_" else ("step", EVALUATION, *OUTCOME)
        for name, value in source.items():
            row[prefix + name if name in row or name in reserved else name] = jnp.asarray(value)
    return row | {CHECKS: jax.tree.map(jnp.nanmax, totals.checks)}


def round_info(infos: Any, totals: Totals) -> dict[str, Array]:
    """The infos `[workers]` of an asynchronous round as one: means, and the worst outcome."""
    merge = {"finite": jnp.all, "nonfinite": jnp.max}
    return {
        name: merge[name](x) if name in merge else _mean_of_rollouts(x, totals)
        for name, x in info_fields(infos).items()
    }


def _mean_of_rollouts(x: Array, totals: Totals) -> Array:
    """It leaves out a rollout of padding steps alone, such as a staggered start gives."""
    return masked_mean(x, totals.transitions > 0)


def nonfinite_error(fields: Mapping[str, Any], step: int) -> NonFiniteError | None:
    """The error for an update's info or row, or None if the update was finite."""
    if fields.get("finite", True):
        return None
    code = NonFinite(int(fields.get("nonfinite", NonFinite.STATE)))
    return NonFiniteError(code.name.lower(), int(step))


def evaluation_columns(algo: Algorithm) -> dict[str, str]:
    """For each result of an evaluation that the history keeps, its column."""
    signals = {f"episode_{name}": f"evaluation_{name}" for name in algo.signal_limits}
    return {"return": EVALUATION, **signals}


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
        last = {name: column[-1] for name, column in rows.items()}
        failure = nonfinite_error(last, last["step"])
        count = len(rows["step"]) - 1 if failure else len(rows["step"])
        self.length += count
        for name in dict.fromkeys([*_LEADING, *self._columns, *sorted(rows)]):
            values = rows[name][:count] if name in rows else np.full(count, np.nan, np.float32)
            self._set_newest(name, values)
        return failure

    def set_last(self, values: Mapping[str, np.number]) -> None:
        """Set entries of the newest row. A new column is NaN before it."""
        for name, value in values.items():
            self._set_newest(name, np.array([value]))

    def _set_newest(self, name: str, values: np.ndarray) -> None:
        """Write the last rows of a column, which is added, widened or lengthened if need be."""
        start = self.length - len(values)
        column = self._columns.get(name)
        if column is None:
            column = np.full(start, np.nan, np.float32) if start else values.copy()
        column = column.astype(np.result_type(column, values), copy=False)
        if len(column) < self.length:
            column = np.resize(column, 2 * self.length)
        column[start : self.length] = values
        self._columns[name] = column
