"""A table whose rows are steps, as episodes."""

import math
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces

from rlkit.errors import InputError
from rlkit.logs.cells import NO_VALUE, TEXT, decimal_mark, is_number, numbers, refuse
from rlkit.logs.columns import Columns
from rlkit.logs.files import read_table
from rlkit.logs.ordering import lay_out
from rlkit.logs.rows import Rows
from rlkit.logs.spaces import MOST_CHOICES, action_space_of, as_stored, is_outside
from rlkit.pytrees import take

Values = dict[str, np.ndarray]  # by column
Words = dict[str, list[str]]  # for each column of them, those of the actions from 0 up

_MOST_WORDS = 1000


def read_steps(
    source: Any, columns: Columns, action_space: spaces.Space | None
) -> tuple[Rows, spaces.Space, Words]:
    """Read, check and sort the table. Without an action space, it takes that of the data."""
    cells, separator = read_table(source, columns.names, columns.encoding)
    decimal = columns.decimal or decimal_mark(cells, [*columns.values, columns.time], separator)
    layout = lay_out(cells, columns.episode, columns.time, decimal)
    words = _words(cells, columns)
    values = {name: numbers(cells[name], decimal) for name in columns.values if name not in words}
    _refuse_totals(cells, values)
    values |= {name: _codes(cells[name], own) for name, own in words.items()}

    actions = {name: values[name] for name in columns.actions}
    if action_space is None:
        action_space = _action_space(actions, words)
    first = layout.first
    terminated = np.zeros_like(first)
    if columns.terminated:
        marks = cells[columns.terminated]
        flags = values[columns.terminated]
        refuse(marks, ~np.isin(flags, (0, 1)), "{} is neither true nor false")
        terminated = flags[layout.order] == 1
        if not columns.episode:
            first |= np.roll(terminated, 1)
        early = layout.order[terminated & ~np.roll(first, -1)]
        refuse(marks, early, "the episode terminates here, but goes on")
    observations = [values[name] for name in columns.observations]
    rows = Rows(
        observation=np.stack(observations, 1, dtype=np.float32)[layout.order],
        action=take(_in_space(cells, actions, action_space), layout.order),
        reward=values[columns.reward][layout.order].astype(np.float32) if columns.reward else None,
        acted=np.ones_like(first),
        terminated=terminated,
        goes_on=~np.roll(first | layout.after_gap, -1),
        first=first,
    )
    return rows, action_space, words


def _words(cells: pd.DataFrame, columns: Columns) -> Words:
    """For each action column that mostly holds no numbers, its words: as given, or else sorted."""
    words = dict(columns.words or {})
    for name in columns.actions:
        column = cells[name]
        if name in words or column.dtype != TEXT or not _holds_words(column):
            continue
        refuse(column, column.str.fullmatch(NO_VALUE), "{} is no action")
        spellings = {word.casefold(): word for word in column.value_counts().index[::-1]}
        if len(spellings) > _MOST_WORDS:
            raise InputError(f"the column {name!r} has more than {_MOST_WORDS:,} different words")
        words[name] = sorted(spellings.values(), key=str.casefold)
    return words


def _holds_words(column: pd.Series) -> bool:
    """False for numbers, for true and false, and for many amounts with a unit, such as 5.1 kW."""
    some = column.iloc[:: len(column) // _MOST_WORDS + 1]
    is_numeric = is_number(some, ".") | is_number(some, ",")
    has_units = some.str.contains(r"\d").mean() > 0.5 and some.nunique() > MOST_CHOICES
    is_flag = some.str.lower().isin(["true", "false"])
    return not (is_numeric.mean() > 0.5 or has_units or is_flag.mean() > 0.5)


def _codes(column: pd.Series, words: list[str]) -> np.ndarray:
    """Each cell's place among the `words`, in any letter case."""
    places = {word.casefold(): place for place, word in enumerate(words)}
    if len(places) < len(words):
        raise InputError(f"the words of {column.name!r} must all differ, got {words}")
    cell_codes, distinct = pd.factorize(column)
    codes = np.array([places.get(str(x).casefold(), -1) for x in distinct], np.int32)[cell_codes]
    refuse(column, codes < 0, f"{{}} is none of the words {words!r:.200}")
    return codes


def _refuse_totals(cells: pd.DataFrame, values: Values) -> None:
    """Raise if the first or the last row sums up the others in most columns, and at least two."""
    for row, others in ((-1, np.s_[:-1]), (0, np.s_[1:])):
        summed = [name for name, x in values.items() if _sums_up(x[row], x[others])]
        if len(summed) >= max(2, len(values) / 2):
            cause = "{} is the total or the mean of the other rows: delete this row"
            refuse(cells[summed[0]], [row], cause)


def _sums_up(value: float, others: np.ndarray) -> bool:
    if np.count_nonzero(others) < 3:
        return False
    is_total = math.isclose(value, others.sum(dtype=float), rel_tol=1e-4)
    is_mean = abs(value - others.mean(dtype=float)) < 0.002 * others.std(dtype=float)
    return bool(is_total or is_mean)


def _action_space(actions: Values, words: Words) -> spaces.Space:
    """One `Box` if every column holds amounts; else a column's own space, or a `Dict` of them."""
    parts = {
        name: spaces.Discrete(len(words[name])) if name in words else action_space_of(column)
        for name, column in actions.items()
    }
    if all(isinstance(part, spaces.Box) for part in parts.values()):
        return action_space_of(np.stack(list(actions.values()), 1))
    return spaces.Dict(parts) if len(parts) > 1 else next(iter(parts.values()))


def _in_space(cells: pd.DataFrame, actions: Values, space: Any) -> Any:
    """The action columns in the form of `space`, which must contain every action."""
    if isinstance(space, spaces.Dict) and space.keys() == actions.keys():
        return {name: _in_space(cells, {name: actions[name]}, space[name]) for name in space}
    shape = getattr(space, "shape", None)
    if shape is None or math.prod(shape) != len(actions):
        raise InputError(
            f"action_space must hold a number for each of {list(actions)}, or be a Dict by "
            f"those names, got {space!r:.200}"
        )
    stacked = np.stack(list(actions.values()), 1).reshape(-1, *shape)
    outside = is_outside(space, stacked).reshape(len(cells), -1)
    for name, is_wrong in zip(actions, outside.T, strict=True):
        refuse(cells[name], is_wrong, f"{{}} is outside {space}")
    return as_stored(space, stacked)
