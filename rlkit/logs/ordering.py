"""A table's rows in the order of their episodes and times."""

import itertools
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rlkit.errors import InputError
from rlkit.logs.cells import NO_VALUE, readings
from rlkit.logs.files import Table

_UNLIKE = "{} is no number, date or time of the kind that the column holds"
_GAP = 1.5  # usual steps of time
_TOTALS = r"(?i)(.* |sub-?)?totals?:?|sum:?|average:?"
_TIME_OF_DAY = r"([01]?\d|2[0-4])(:\d\d.*|[.,]\d+)?"


class Layout(NamedTuple):
    """The rows in order.

    Attributes:
        order: Their positions in the table.
        first: For each of them, whether it begins an episode.
        after_gap: Whether some time is missing before it, in its episode.
    """

    order: np.ndarray
    first: np.ndarray
    after_gap: np.ndarray


def lay_out(table: Table, episode: str | None, time: str | None, decimal: str) -> Layout:
    """Sort by episode and then by time. Rows without a time keep the table's order."""
    size = len(table.cells)
    episodes = [np.zeros(size)] if episode is None else _episode_keys(table, episode, decimal)
    times = [None] if time is None else _time_keys(table, time, decimal)
    if time is not None:
        _refuse_midnight(table, time, episodes[0], times[0])
    layout, *others = (_sorted(table, x, y, time) for x, y in itertools.product(episodes, times))
    for other in others:
        if not all(map(np.array_equal, layout, other)):
            name = time if len(times) > 1 else episode
            raise InputError(
                f"{table.place(0)}, column {name!r}: in dates such as "
                f"{table.cells[name].iloc[0]!r}, the day may come first or the month, and the two "
                "give different episodes: write them as 2030-12-31"
            )
    if layout.after_gap.any():
        row = layout.order[layout.after_gap.argmax()]
        warnings.warn(
            f"the column {time!r} has {layout.after_gap.sum():,} gaps, the first before "
            f"{table.place(row)}. Nothing is learnt from the step across a gap. If no rows are "
            "missing there, sort the table and leave out time",
            stacklevel=4,
        )
    return layout


def _episode_keys(table: Table, name: str, decimal: str) -> list[np.ndarray]:
    """For each reading of the column, a number for each row that is its episode's alone."""
    codes, values = pd.factorize(table.cells[name], sort=True)
    is_total = np.asarray(values.astype(str).str.fullmatch(_TOTALS), bool)
    table.refuse(is_total[codes], name, "{} marks a row of totals, which is no step: delete it")
    is_missing = np.asarray(values.astype(str).str.fullmatch(NO_VALUE), bool)
    table.refuse(is_missing[codes], name, "{} names no episode")
    found = readings(values, decimal)
    for numbers in found:
        table.refuse(np.isnan(numbers)[codes], name, _UNLIKE)
    # Ranks keep apart the names that read as one number, such as 1.1 and 1.10.
    ranks = [np.argsort(np.argsort(x, stable=True)) for x in found]
    return [rank[codes] for rank in ranks] or [codes]


def _time_keys(table: Table, name: str, decimal: str) -> list[np.ndarray]:
    """For each reading of the column, each row's time."""
    codes, values = pd.factorize(table.cells[name])
    found = [x[codes] for x in readings(values, decimal)] or [np.full(len(codes), np.nan)]
    table.refuse(~np.isfinite(found[0]), name, _UNLIKE)
    return found


def _refuse_midnight(table: Table, name: str, episode: np.ndarray, time: Any) -> None:
    """Raise if times of day are in order, but that some episodes begin again from an early one."""
    order = np.argsort(episode, stable=True)
    first = np.diff(episode[order], prepend=-1) != 0
    starts = np.flatnonzero(first)
    time = time[order]
    falls = ~first & (np.diff(time, prepend=0) < 0)
    counts = np.add.reduceat(falls, starts, dtype=int)
    ends = np.append(starts[1:], len(order)) - 1
    wraps = (counts == 1) & (time[ends] < time[starts]) & (ends - starts >= 3)
    if counts.max() > 1 or not wraps.any():
        return
    if table.cells[name].drop_duplicates().astype(str).str.fullmatch(_TIME_OF_DAY).all():
        is_wrap = np.zeros_like(falls)
        is_wrap[order] = falls & wraps[np.cumsum(first) - 1]
        cause = "the episode seems to pass midnight at {}: add the date, or leave out time"
        table.refuse(is_wrap, name, cause)


def _sorted(table: Table, episode: np.ndarray, time: np.ndarray | None, name: str | None) -> Layout:
    order = np.lexsort([episode] if time is None else [time, episode])
    first = np.diff(episode[order], prepend=-1) != 0
    if time is None or first.all():
        return Layout(order, first, np.zeros_like(first))
    waits = np.diff(time[order], prepend=0)
    is_repeated = ~first & (waits == 0)
    if is_repeated.any():
        before, row = order[is_repeated.argmax() - 1 :][:2]
        cause = f"its episode has the time {{}} already, in {table.place(before)}"
        table.refuse(np.arange(len(order)) == row, str(name), cause)
    usual = np.quantile(waits[~first], 0.5, method="lower")
    return Layout(order, first, ~first & (waits > _GAP * usual))
