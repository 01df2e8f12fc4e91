"""A table's cells as numbers, flags and times, however a spreadsheet wrote them."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from rlkit.errors import InputError

TEXT = pd.StringDtype("pyarrow")  # of cells that have yet to be read as anything
NO_VALUE = r"(?i)#[a-z/0]+[!?]|#n/?[av]|n/?a|nan|null|[-?]+"
_YES = ("true", "yes", "on", "t", "y", "wahr")
_NO = ("false", "no", "off", "f", "n", "falsch")
_FLAGS = dict.fromkeys(_YES, 1) | dict.fromkeys(_NO, 0)
_GROUPING = {".": "[, '\u00a0\u202f]", ",": "[. '\u00a0\u202f]"}  # by the decimal mark
_MINUS = "\u2212"
_SAMPLE = 1000  # cells, which mostly show the decimal mark
# What pandas does not guess, or not from every cell.
_DAYS = ("%d/%m/%y", "%m/%d/%y", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%y", "%Y-%m-%d")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S,%f", "%I:%M %p", "%I:%M:%S %p")
_MONTHS = ("%b-%y", "%m/%Y")
_FORMATS = (*_DAYS, *_CLOCKS, *_MONTHS, *(f"{day} {clock}" for day in _DAYS for clock in _CLOCKS))


def place(index: pd.Index, row: int) -> str:
    """Where one of the rows is in the table's source, such as "line 7"."""
    return f"{index.name or 'row'} {index[row]}"


def refuse(column: pd.Series, wrong_rows: Any, cause: str) -> None:
    """Raise for the first of the wrong rows, if there is one.

    Args:
        column: Holds the cell that the message names.
        wrong_rows: A flag for each row, or the positions of some.
        cause: What is wrong, with {} for the cell's content.
    """
    wrong = column.iloc[np.asarray(wrong_rows)]
    if len(wrong):
        cause = cause.replace("{}", f"{str(wrong.iloc[0])!r:.80}", 1)
        raise InputError(f"{place(wrong.index, 0)}, column {column.name!r}: {cause}")


def is_number(text: pd.Series, decimal: str) -> np.ndarray:
    """Whether each cell is a number with that decimal mark, and perhaps groups of thousands."""
    whole = rf"(\d+|[1-9]\d{{0,2}}({_GROUPING[decimal]}\d{{3}})+)"
    pattern = rf"[-+{_MINUS}]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"
    return text.str.fullmatch(pattern).to_numpy(bool)


def decimal_mark(cells: pd.DataFrame, names: list[str | None], separator: str | None) -> str:
    """The mark of the first cell in these columns that is a number with only one of the two."""
    texts = [cells[name] for name in names if name and cells[name].dtype == TEXT]
    for rows in (_SAMPLE, None):
        for text in texts:
            with_point = is_number(text.iloc[:rows], ".")
            is_decisive = with_point != is_number(text.iloc[:rows], ",")
            if is_decisive.any():
                return "." if with_point[is_decisive.argmax()] else ","
    marks = "," if separator == "," else "[.,]"  # between commas, a point is a decimal one
    for text in texts:
        cause = "{} may have decimals or thousands, and no other cell shows which: pass decimal"
        refuse(text, text.str.contains(marks) & is_number(text, "."), cause)
    return "."


def numbers(column: pd.Series, decimal: str) -> np.ndarray:
    """A column as int32 if that holds it, or as float32. Flags such as TRUE and no are 1 and 0."""
    if column.dtype.kind in "mM":
        raise InputError(f"the column {column.name!r} holds times, where numbers are needed")
    if column.dtype != TEXT:
        parsed = column
    elif column.iloc[0].lower() in _FLAGS:
        parsed = column.str.lower().map(_FLAGS)
        refuse(column, parsed.isna(), "{} is no flag such as true or no, as the cells above are")
    else:
        mark = "point" if decimal == "." else "comma"
        refuse(column, ~is_number(column, decimal), f"{{}} is no number with a decimal {mark}")
        parsed = _parsed(column, decimal)
    values = parsed.to_numpy(np.float64)
    refuse(column, ~(np.abs(values) <= np.finfo(np.float32).max), "{} is not finite in float32")
    is_whole = np.all(values == np.rint(values)) and np.abs(values).max() < 2**31 - 1
    return values.astype(np.int32 if is_whole else np.float32)


def _parsed(text: pd.Series, decimal: str) -> pd.Series:
    """Cells that `is_number` has passed."""
    text = text.str.replace(f"{_GROUPING[decimal]}|^[+]", "", regex=True)
    text = text.str.replace(decimal, ".", regex=False).str.replace(_MINUS, "-", regex=False)
    return text.astype("float64[pyarrow]")


def readings(values: pd.Index, decimal: str) -> list[np.ndarray]:
    """The numbers that distinct cells may stand for: their own, or a time's seconds.

    There are several where day and month could be either way round. A cell that cannot be read
    as most others are is NaN. For words there is no reading.
    """
    if values.dtype.kind in "mM":
        return [_seconds(values)]
    if values.dtype != TEXT:
        return [values.to_numpy(np.float64)]
    text = pd.Series(values)
    is_numeric = is_number(text, decimal)
    if is_numeric.mean() > 0.5:
        return [_parsed(text.where(is_numeric), decimal).to_numpy(np.float64, na_value=np.nan)]
    found = [_times(values, form) for form in _formats(values[0])]
    if re.fullmatch(r"\d+:\d\d(:\d\d)?|\d+ days .*", values[0]):  # these may pass 24:00
        in_full = values.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        found.append(_seconds(pd.to_timedelta(in_full, errors="coerce")))
    most = max((np.isfinite(seconds).sum() for seconds in found), default=0)
    if 2 * most <= len(values):
        return []
    return [seconds for seconds in found if np.isfinite(seconds).sum() == most]


def _formats(example: str) -> list[str]:
    """The formats of a date or a time that fit one cell."""
    if example[:4].isdigit() and np.isfinite(_times([example], "ISO8601")[0]):
        return ["ISO8601"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the day is not where it was said to be
        guesses = [guess_datetime_format(example, dayfirst) for dayfirst in (False, True)]
    usual = [form for form in guesses if form and not form.startswith(("%m.", "%Y/%d", "%Y.%d"))]
    forms = dict.fromkeys([*usual, *_FORMATS])
    return [form for form in forms if np.isfinite(_times([example], form)[0])]


def _times(text: Sequence[str], form: str) -> np.ndarray:
    return _seconds(pd.to_datetime(text, format=form, errors="coerce", utc=True))


def _seconds(times: pd.Index) -> np.ndarray:
    """Counted from the earliest, so that float64 keeps the small differences."""
    return np.asarray((times - times.min()).total_seconds(), np.float64)
