"""A table whose rows are steps, as episodes."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from gymnasium import spaces

from rlkit.errors import InputError
from rlkit.logs import cells
from rlkit.logs.columns import Columns
from rlkit.logs.files import Table, read_table
from rlkit.logs.ordering import lay_out
from rlkit.logs.rows import Rows
from rlkit.logs.spaces import MOST_CHOICES, action_space_of, as_stored, is_outside
from rlkit.pytrees import take

_MOST_WORDS = 1000


class Content(NamedTuple):
    """What a table holds. `words` has, for each column of them, those of the actions from 0 up."""

    rows: Rows
    action_space: spaces.Space
    words: dict[str, list[str]]


def read_steps(source: Any, columns: Columns, action_space: spaces.Space | None) -> Content:
    """Read, check and sort the table."""
    table = read_table(source, columns.names, columns.encoding)
    decimal = columns.decimal or cells.decimal_mark(table, columns.numeric)
    layout = lay_out(table, columns.episode, columns.time, decimal)
    words = _words(table, columns)
    values = {
        name: _codes(table, name, words[name]) if name in words else _read(table, name, decimal)
        for name in columns.values
    }
    _refuse_totals(table, {name: x for name, x in values.items() if name not in words})

    by_column = {name: values[name] for name in columns.actions}
    if action_space is None:
        action_space = _action_space(by_column, words)
    action = _in_space(table, by_column, action_space)
    observation = np.stack([values[name] for name in columns.observations], 1, dtype=np.float32)
    reward = values[columns.reward].astype(np.float32) if columns.reward else None

    first = layout.first
    terminated = np.zeros_like(first)
    if columns.terminated:
        flags = values[columns.terminated]
        table.refuse(~np.isin(flags, (0, 1)), columns.terminated, "{} is neither true nor false")
        terminated = flags[layout.order] == 1
        if columns.episode is None:
            first = first | np.roll(terminated, 1)
        is_early = np.zeros_like(first)
        is_early[layout.order] = terminated & ~np.roll(first, -1)
        table.refuse(is_early, columns.terminated, "the episode terminates here, but goes on")
    rows = Rows(
        observation=observation[layout.order],
        action=take(action, layout.order),
        reward=take(reward, layout.order),
        acted=np.ones_like(first),
        terminated=terminated,
        goes_on=~np.roll(first | layout.after_gap, -1),
        first=first,
    )
    return Content(rows, action_space, words)


def _read(table: Table, name: str, decimal: str) -> np.ndarray:
    """A column of numbers: as integers if all are whole and int32 holds them, else as floats."""
    values = cells.numbers(table, name, decimal)
    is_whole = np.all(values == np.rint(values)) and np.abs(values).max() < 2**31 - 1
    return values.astype(np.int32 if is_whole else np.float32)


def _words(table: Table, columns: Columns) -> dict[str, list[str]]:
    """For each action column that mostly holds no numbers, its words: as given, or else sorted."""
    words = dict(columns.words or {})
    for name in columns.actions:
        column = table.cells[name]
        if name in words or not (cells.is_text(column) and _holds_words(column)):
            continue
        table.refuse(column.str.fullmatch(cells.NO_VALUE), name, "{} is no action")
        spellings = {word.casefold(): word for word in column.value_counts().index[::-1]}
        if len(spellings) > _MOST_WORDS:
            raise InputError(f"the column {name!r} has more than {_MOST_WORDS:,} different words")
        words[name] = [spellings[key] for key in sorted(spellings)]
    return words


def _holds_words(column: pd.Series) -> bool:
    """False for numbers, for true and false, and for many amounts with a unit, such as 5.1 kW."""
    some = column.iloc[:: len(column) // _MOST_WORDS + 1]
    is_numeric = cells.is_number(some, ".") | cells.is_number(some, ",")
    has_units = some.str.contains(r"\d").mean() > 0.5 and some.nunique() > MOST_CHOICES
    is_flag = some.str.lower().isin(["true", "false"])
    return not (is_numeric.mean() > 0.5 or has_units or is_flag.mean() > 0.5)


def _codes(table: Table, name: str, words: list[str]) -> np.ndarray:
    """Each cell's place among the `words`, in any letter case."""
    places = {word.casefold(): place for place, word in enumerate(words)}
    if len(places) < len(words):
        raise InputError(f"the words of {name!r} must all differ, got {words}")
    cell_codes, distinct = pd.factorize(table.cells[name])
    codes = np.array([places.get(str(x).casefold(), -1) for x in distinct], np.int32)[cell_codes]
    table.refuse(codes < 0, name, f"{{}} is none of the words {words!r:.200}")
    return codes


def _refuse_totals(table: Table, values: dict[str, np.ndarray]) -> None:
    """Raise if the first or the last row sums up the others in most columns, and at least two."""
    rows = np.arange(len(table.cells))
    for row, others in ((rows[-1], np.s_[:-1]), (0, np.s_[1:])):
        summed = [name for name, x in values.items() if _sums_up(x[row], x[others])]
        if len(summed) >= max(2, len(values) / 2):
            cause = "{} is the total or the mean of the other rows: delete this row"
            table.refuse(rows == row, summed[0], cause)


def _sums_up(value: float, others: np.ndarray) -> bool:
    if np.count_nonzero(others) < 3:
        return False
    is_total = math.isclose(value, others.sum(dtype=float), rel_tol=1e-4)
    is_mean = abs(value - others.mean(dtype=float)) < 0.002 * others.std(dtype=float)
    return bool(is_total or is_mean)


def _action_space(by_column: dict[str, np.ndarray], words: dict[str, list[str]]) -> spaces.Space:
    """One `Box` if every column holds amounts; else a column's own space, or a `Dict` of them."""
    parts = {
        name: spaces.Discrete(len(words[name])) if name in words else action_space_of(column)
        for name, column in by_column.items()
    }
    boxes = [part for part in parts.values() if isinstance(part, spaces.Box)]
    if len(boxes) == len(parts):
        bounds = np.array([[box.low, box.high] for box in boxes])
        dtype = np.int64 if bounds.dtype.kind == "i" else np.float32
        return spaces.Box(*bounds.T.astype(dtype), dtype=dtype)
    return spaces.Dict(parts) if len(parts) > 1 else next(iter(parts.values()))


def _in_space(table: Table, by_column: dict[str, np.ndarray], space: Any) -> Any:
    """The action columns in the form of `space`, which must contain every action."""
    if isinstance(space, spaces.Dict) and space.keys() == by_column.keys():
        return {name: _in_space(table, {name: by_column[name]}, space[name]) for name in space}
    shape = getattr(space, "shape", None)
    if shape is None or math.prod(shape) != len(by_column):
        raise InputError(
            f"action_space must hold a number for each of {list(by_column)}, or be a Dict by "
            f"those names, got {space!r:.200}"
        )
    actions = np.stack(list(by_column.values()), 1).reshape(-1, *shape)
    outside = is_outside(space, actions).reshape(len(actions), -1)
    for name, is_wrong in zip(by_column, outside.T, strict=True):
        table.refuse(is_wrong, name, f"{{}} is outside {space}")
    return as_stored(space, actions)
