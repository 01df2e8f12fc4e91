"""The named columns of a CSV file, a Parquet file or a DataFrame, with their cells as they are."""

import csv
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.logs.cells import TEXT, refuse

Table = tuple[pd.DataFrame, str | None]  # the cells, and the separator of a CSV file

_SEPARATORS = ",;\t|"
# Among all encodings, a few letters in a table of numbers would mostly suggest a wrong one.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_HEADER_LINES = 100
_LONGEST_LINE = 2**16


def read_table(source: Any, names: list[str], encoding: str | None) -> Table:
    """The columns of those names, in any letter case, without the rows that are empty.

    Text is stripped. The index holds what a message calls each row: for a CSV file, its line.
    """
    separator = None
    if isinstance(source, pd.DataFrame):
        cells = _from_frame(source, names)
    elif isinstance(source, str | os.PathLike):
        cells, separator = _from_file(Path(source).expanduser(), names, encoding)
    else:
        raise InputTypeError(f"a table is a path or a pandas DataFrame, got {source!r:.200}")
    cleaned = {name: _cleaned(cells.iloc[:, i]) for i, name in enumerate(names)}
    cells = pd.DataFrame(cleaned, copy=False).dropna(how="all")
    if cells.empty:
        raise InputError("the table has no rows")
    for name in names:
        refuse(cells[name], cells[name].isna(), "the cell is empty")
    return cells, separator


def _cleaned(column: pd.Series) -> pd.Series:
    """Numbers, flags and times as they are, and anything else as text. Empty text is missing."""
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind in "mM":
        return pa.array(column).to_pandas(date_as_object=False)
    if column.dtype.kind in "biufmM":
        return column
    if len(column) and isinstance(column.iloc[0], bytes):
        column = column.map(bytes.hex, na_action="ignore")
    text = column.astype(TEXT).str.strip()
    return text.mask(text == "")


def _from_frame(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    _check_cells(len(frame), names)
    in_index = [name for name in frame.index.names if name is not None and name not in frame]
    if in_index:
        frame = frame.reset_index(in_index)
    return frame.iloc[:, _positions(frame.columns, names)].reset_index(drop=True)


def _from_file(path: Path, names: list[str], encoding: str | None) -> Table:
    size = path.stat().st_size
    if size > LIMITS["table bytes"]:
        raise InputError(f"{path} has {size:,} bytes, and the limit is {LIMITS['table bytes']:,}")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsx", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook: save the sheet as CSV")
    try:
        if suffix in (".parquet", ".pq"):
            return _from_parquet(path, names), None
        return _from_csv(path, names, encoding or _encoding(path))
    except (pa.ArrowException, UnicodeError, LookupError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _from_parquet(path: Path, names: list[str]) -> pd.DataFrame:
    with path.open("rb") as file:
        parquet = pyarrow.parquet.ParquetFile(file)
        _check_cells(parquet.metadata.num_rows, names)
        header = parquet.schema_arrow.names
        wanted = [header[position] for position in _positions(header, names)]
        return parquet.read(wanted).select(wanted).to_pandas(ignore_metadata=True)


def _from_csv(path: Path, names: list[str], encoding: str) -> Table:
    line, separator, header = _header(path, encoding, names)
    numbered = list(map(str, range(len(header))))
    wanted = list(map(str, _positions(header, names)))
    odd_rows = []

    def note(row: Any) -> str:
        odd_rows.append(row)
        return "error" if row.text.replace(separator, "").strip() else "skip"

    # On one thread, and with the empty lines, each row's number is known.
    reading = pyarrow.csv.ReadOptions(
        use_threads=False, skip_rows=line, column_names=numbered, encoding=encoding
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=separator,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=note,
    )
    as_text = dict.fromkeys(wanted, pa.large_string())
    converting = pyarrow.csv.ConvertOptions(include_columns=wanted, column_types=as_text)
    try:
        with path.open("rb") as file:
            columns = pyarrow.csv.read_csv(file, reading, parsing, converting)
    except pa.ArrowInvalid as error:
        if not odd_rows:
            raise
        row = odd_rows[-1]
        raise InputError(
            f"line {row.number} has {row.actual_columns} cells, and the header has "
            f"{len(header)}: {row.text!r:.200}"
        ) from error

    _check_cells(len(columns), names)
    cells = columns.to_pandas(types_mapper=lambda _: TEXT)
    lines = pd.RangeIndex(len(cells) + len(odd_rows), name="line") + line + 1
    cells.index = lines.difference([row.number for row in odd_rows])
    return cells, separator


def _encoding(path: Path) -> str:
    match = charset_normalizer.from_path(path, threshold=1, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise InputError(
            f"{path} is not text in a usual encoding: pass encoding, or a .parquet file"
        )
    return match.encoding


def _header(path: Path, encoding: str, names: list[str]) -> tuple[int, str, list[str]]:
    """The row that holds the most of the `names`: its last line, its separator and its cells."""
    with path.open(encoding=encoding) as file:
        lines = [file.readline(_LONGEST_LINE).lstrip("\ufeff") for _ in range(_HEADER_LINES)]
    wanted = set(map(_folded, names))

    def rows_from(start: int, separator: str) -> Any:
        return csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)

    def merit(candidate: tuple[int, str]) -> tuple[int, int]:
        cells = next(rows_from(*candidate))
        found = len(wanted.intersection(map(_folded, cells)))
        return found, 0 if found else len(cells)

    start, separator = max(itertools.product(range(_HEADER_LINES), _SEPARATORS), key=merit)
    reader = rows_from(start, separator)
    header = next(reader)
    last_line = start + reader.line_num
    if all(row[len(header) :] == [""] for row in reader if row):  # each row ends in a separator
        header.append("")
    return last_line, separator, header


def _positions(header: Sequence[Any], names: list[str]) -> list[int]:
    """Where each of the `names` is. One that is spelt exactly wins over another letter case."""
    header = [str(cell).strip() for cell in header]
    positions = []
    for name in names:
        exact = [i for i, cell in enumerate(header) if cell == name]
        found = exact or [i for i, cell in enumerate(header) if _folded(cell) == _folded(name)]
        if not found:
            raise InputError(f"the table has no column {name!r}{suggest(name, header):.400}")
        if len(found) > 1:
            raise InputError(f"the table has {len(found)} columns named {name!r}: rename one")
        if found[0] in positions:
            raise InputError(f"the column {name!r} is named twice, and can play only one role")
        positions += found
    return positions


def _folded(name: str) -> str:
    return name.strip().casefold()


def _check_cells(rows: int, names: list[str]) -> None:
    if rows * len(names) > LIMITS["table cells"]:
        raise InputError(
            f"the table has {rows:,} rows of {len(names)} named columns, and the limit is "
            f"{LIMITS['table cells']:,} cells"
        )
