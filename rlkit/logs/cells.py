"""A table's cells as numbers, flags and times, however a spreadsheet wrote them."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from rlkit.errors import InputError
from rlkit.logs.files import TEXT, Table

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


def is_text(column: pd.Series) -> bool:
    """Whether the cells have yet to be read as anything."""
    return column.dtype == TEXT


def is_number(text: pd.Series, decimal: str) -> np.ndarray:
    """Whether each cell is a number with that decimal mark, and perhaps groups of thousands."""
    whole = rf"(\d+|[1-9]\d{{0,2}}({_GROUPING[decimal]}\d{{3}})+)"
    pattern = rf"[-+{_MINUS}]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"
    return text.str.fullmatch(pattern).to_numpy(bool)


def decimal_mark(table: Table, names: Sequence[str]) -> str:
    """The mark of the first cell in these columns that is a number with only one of the two."""
    texts = [name for name in names if is_text(table.cells[name])]
    for rows in (_SAMPLE, None):
        for name in texts:
            text = table.cells[name].iloc[:rows]
            with_point = is_number(text, ".")
            is_decisive = with_point != is_number(text, ",")
            if is_decisive.any():
                return "." if with_point[is_decisive.argmax()] else ","
    marks = "," if table.separator == "," else "[.,]"  # between commas, a point is a decimal one
    for name in texts:
        text = table.cells[name]
        is_ambiguous = text.str.contains(marks).to_numpy(bool) & is_number(text, ".")
        cause = "{} may have decimals or thousands, and no other cell shows which: pass decimal"
        table.refuse(is_ambiguous, name, cause)
    return "."


def numbers(table: Table, name: str, decimal: str) -> np.ndarray:
    """A column in float64. Flags such as TRUE and no are 1 and 0."""
    column = table.cells[name]
    if column.dtype.kind in "mM":
        raise InputError(f"the column {name!r} holds times, where numbers are needed")
    if is_text(column) and column.iloc[0].lower() in _FLAGS:
        column = column.str.lower().map(_FLAGS)
        table.refuse(
            column.isna(), name, "{} is no flag such as true or no, as the cells above are"
        )
    elif is_text(column):
        mark = "point" if decimal == "." else "comma"
        table.refuse(~is_number(column, decimal), name, f"{{}} is no number with a decimal {mark}")
        column = _parsed(column, decimal)
    values = column.to_numpy(np.float64)
    table.refuse(~(np.abs(values) <= np.finfo(np.float32).max), name, "{} is not finite in float32")
    return values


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
    text = values.to_series(index=pd.RangeIndex(len(values)))
    is_numeric = is_number(text, decimal)
    if is_numeric.mean() > 0.5:
        return [_parsed(text.where(is_numeric), decimal).to_numpy(np.float64, na_value=np.nan)]
    found = [_times(values, form) for form in _formats(values[0])]
    if re.fullmatch(r"\d+:\d\d(:\d\d)?|\d+ days .*", values[0]):  # these may pass 24:00
        in_full = values.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        found.append(_seconds(pd.to_timedelta(in_full, errors="coerce")))
    counts = [np.isfinite(seconds).sum() for seconds in found]
    most = max(counts, default=0)
    best = [seconds for seconds, count in zip(found, counts, strict=True) if count == most]
    return best if 2 * most > len(values) else []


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
