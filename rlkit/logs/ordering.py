"""A table's rows in the order of their episodes and times."""

import itertools
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rlkit.logs.cells import NO_VALUE, place, readings, refuse

_UNLIKE = "{} is no number, date or time of the kind that the column holds"
_AMBIGUOUS = (
    "in dates such as {}, the day may come first or the month, and the two give different "
    "episodes: write them as 2030-12-31"
)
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


def lay_out(cells: pd.DataFrame, episode: str | None, time: str | None, decimal: str) -> Layout:
    """Sort by episode and then by time. Rows without a time keep the table's order."""
    episodes = _episode_keys(cells[episode], decimal) if episode else [np.zeros(len(cells))]
    times = _time_keys(cells[time], decimal) if time else [None]
    if time:
        _refuse_midnight(cells[time], episodes[0], times[0])
    keys = itertools.product(episodes, times)
    layout, *others = (_sorted(names, clock, cells.get(time)) for names, clock in keys)
    for other in others:
        if not all(map(np.array_equal, layout, other)):
            refuse(cells[time if len(times) > 1 else episode], [0], _AMBIGUOUS)
    gaps = layout.order[layout.after_gap]
    if len(gaps):
        warnings.warn(
            f"the column {time!r} has {len(gaps):,} gaps, the first before "
            f"{place(cells.index, gaps[0])}. Nothing is learnt from the step across a gap. If no "
            "rows are missing there, sort the table and leave out time",
            stacklevel=4,
        )
    return layout


def _episode_keys(column: pd.Series, decimal: str) -> list[np.ndarray]:
    """For each reading of the column, a number for each row that is its episode's alone."""
    codes, values = pd.factorize(column, sort=True)
    text = values.astype(str).str
    is_total = text.fullmatch(_TOTALS)
    refuse(column, is_total[codes], "{} marks a row of totals, which is no step: delete it")
    refuse(column, text.fullmatch(NO_VALUE)[codes], "{} names no episode")
    found = readings(values, decimal)
    for numbers in found:
        refuse(column, np.isnan(numbers)[codes], _UNLIKE)
    # Ranks keep apart the names that read as one number, such as 1.1 and 1.10.
    return [x.argsort(stable=True).argsort()[codes] for x in found] or [codes]


def _time_keys(column: pd.Series, decimal: str) -> list[Any]:
    """For each reading of the column, each row's time."""
    codes, values = pd.factorize(column)
    found = [x[codes] for x in readings(values, decimal)]
    refuse(column, ~np.isfinite(found[0]) if found else [0], _UNLIKE)
    return found


def _sorted(episode: np.ndarray, time: np.ndarray | None, time_column: pd.Series) -> Layout:
    order = np.lexsort([episode] if time is None else [time, episode])
    first = np.diff(episode[order], prepend=-1) != 0
    if time is None or first.all():
        return Layout(order, first, np.zeros_like(first))
    waits = np.diff(time[order], prepend=0)
    repeats = np.flatnonzero(~first & (waits == 0))
    if len(repeats):
        before = place(time_column.index, order[repeats[0] - 1])
        refuse(time_column, order[repeats], f"its episode has the time {{}} already, in {before}")
    usual = np.quantile(waits[~first], 0.5, method="lower")
    return Layout(order, first, ~first & (waits > _GAP * usual))


def _refuse_midnight(column: pd.Series, episode: np.ndarray, time: Any) -> None:
    """Raise if times of day are in order, but that some episodes begin again from an early one."""
    order = np.argsort(episode, stable=True)
    first = np.diff(episode[order], prepend=-1) != 0
    starts = np.flatnonzero(first)
    ends = np.flatnonzero(np.roll(first, -1))
    time = time[order]
    falls = ~first & (np.diff(time, prepend=0) < 0)
    counts = np.add.reduceat(falls, starts, dtype=int)
    wraps = (counts == 1) & (time[ends] < time[starts]) & (ends - starts >= 3)
    if counts.max() > 1 or not wraps.any():
        return
    if column.drop_duplicates().astype(str).str.fullmatch(_TIME_OF_DAY).all():
        cause = "the episode seems to pass midnight at {}: add the date, or leave out time"
        refuse(column, order[falls & wraps[np.cumsum(first) - 1]], cause)
