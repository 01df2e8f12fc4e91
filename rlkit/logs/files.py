"""The named columns of a CSV file, a Parquet file or a DataFrame, with their cells as they are."""

import csv
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputError, InputTypeError, suggest

TEXT = pd.StringDtype("pyarrow")
_SEPARATORS = ",;\t|"
# Among all encodings, a few letters in a table of numbers would mostly suggest a wrong one.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_HEADER_LINES = 100
_LONGEST_LINE = 2**16


class Table(NamedTuple):
    """Columns by the names that were asked for.

    Attributes:
        cells: Text is stripped, and an empty cell is missing. The index holds what a message
            calls each row.
        unit: "line" for a CSV file, and else "row".
        separator: Of a CSV file.
    """

    cells: pd.DataFrame
    unit: str = "row"
    separator: str | None = None

    def place(self, row: int) -> str:
        """Where one of the `cells`' rows is in the source."""
        return f"{self.unit} {self.cells.index[row]}"

    def refuse(self, is_wrong: Any, column: str, cause: str) -> None:
        """Raise for the first cell that `is_wrong`. In `cause`, {} stands for its content."""
        is_wrong = np.asarray(is_wrong, bool)
        if is_wrong.any():
            row = int(is_wrong.argmax())
            content = f"{str(self.cells[column].iloc[row])!r:.80}"
            cause = cause.replace("{}", content, 1)
            raise InputError(f"{self.place(row)}, column {column!r}: {cause}")


def read_table(source: Any, names: Sequence[str], encoding: str | None = None) -> Table:
    """The columns of those names, in any letter case, without the rows that are empty."""
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source, names)
    elif not isinstance(source, str | os.PathLike):
        raise InputTypeError(f"a table is a path or a pandas DataFrame, got {source!r:.200}")
    else:
        table = _from_file(Path(source).expanduser(), names, encoding)
    cells = pd.DataFrame({name: _cleaned(table.cells[name]) for name in names}, copy=False)
    is_empty = cells.isna().all(axis=1)
    if is_empty.all():
        raise InputError("the table has no rows")
    table = table._replace(cells=cells[~is_empty] if is_empty.any() else cells)
    for name in names:
        table.refuse(table.cells[name].isna(), name, "the cell is empty")
    return table


def _cleaned(column: pd.Series) -> pd.Series:
    """Numbers, flags and times as they are, and anything else as text."""
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind in "mM":
        return pa.array(column).to_pandas(date_as_object=False)
    if column.dtype.kind in "biufmM":
        return column
    if len(column) and isinstance(column.iloc[0], bytes):
        column = column.map(bytes.hex, na_action="ignore")
    text = column.astype(TEXT).str.strip()
    return text.mask(text == "")


def _from_frame(frame: pd.DataFrame, names: Sequence[str]) -> Table:
    _check_cells(len(frame), names)
    in_index = [name for name in frame.index.names if name is not None and name not in frame]
    if in_index:
        frame = frame.reset_index(in_index)
    cells = frame.iloc[:, _positions(list(frame.columns), names)].set_axis(names, axis=1)
    return Table(cells.reset_index(drop=True))


def _from_file(path: Path, names: Sequence[str], encoding: str | None) -> Table:
    size = path.stat().st_size
    if size > LIMITS["table bytes"]:
        raise InputError(f"{path} has {size:,} bytes, and the limit is {LIMITS['table bytes']:,}")
    if path.suffix.lower() in (".xls", ".xlsx", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook: save the sheet as CSV")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _from_parquet(path, names)
        return _from_csv(path, names, encoding or _encoding(path))
    except (pa.ArrowException, UnicodeError, LookupError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _from_parquet(path: Path, names: Sequence[str]) -> Table:
    with path.open("rb") as file:
        parquet = pyarrow.parquet.ParquetFile(file)
        _check_cells(parquet.metadata.num_rows, names)
        header = parquet.schema_arrow.names
        wanted = [header[position] for position in _positions(header, names)]
        columns = parquet.read(wanted).select(wanted)
    return Table(columns.rename_columns(list(names)).to_pandas(ignore_metadata=True))


def _from_csv(path: Path, names: Sequence[str], encoding: str) -> Table:
    line, separator, header = _header(path, encoding, names)
    numbered = list(map(str, range(len(header))))
    wanted = [numbered[position] for position in _positions(header, names)]
    odd_rows = []

    def note(row: Any) -> str:
        odd_rows.append(row)
        is_empty = not row.text.replace(separator, "").strip()
        return "skip" if is_empty else "error"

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
            f"{row.expected_columns}: {row.text!r:.200}"
        ) from error

    _check_cells(len(columns), names)
    cells = columns.rename_columns(list(names)).to_pandas(types_mapper=lambda _: TEXT)
    lines = pd.RangeIndex(line + 1, line + 1 + len(cells) + len(odd_rows))
    cells.index = lines.difference([row.number for row in odd_rows])
    return Table(cells, "line", separator)


def _encoding(path: Path) -> str:
    match = charset_normalizer.from_path(path, threshold=1, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise InputError(
            f"{path} is not text in a usual encoding: pass encoding, or a .parquet file"
        )
    return match.encoding


def _header(path: Path, encoding: str, names: Sequence[str]) -> tuple[int, str, list[str]]:
    """The row that holds the most of the `names`: its last line, its separator and its cells."""
    with path.open(encoding=encoding) as file:
        lines = [file.readline(_LONGEST_LINE).lstrip("\ufeff") for _ in range(_HEADER_LINES)]
    wanted = set(map(_folded, names))

    def rows_from(start: int, separator: str) -> Any:
        return csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)

    def merit(candidate: tuple[int, str]) -> tuple[int, int]:
        cells = next(rows_from(*candidate))
        found = len(wanted & set(map(_folded, cells)))
        return found, 0 if found else len(cells)

    start, separator = max(itertools.product(range(len(lines)), _SEPARATORS), key=merit)
    reader = rows_from(start, separator)
    header = next(reader)
    last_line = start + reader.line_num
    if all(row[len(header) :] == [""] for row in reader if row):  # each row ends in a separator
        header.append("")
    return last_line, separator, header


def _positions(header: Sequence[Any], names: Sequence[str]) -> list[int]:
    """Where each of the `names` is. One that is spelt exactly wins over another letter case."""
    positions = []
    for name in names:
        exact = [i for i, cell in enumerate(header) if str(cell).strip() == name]
        found = exact or [i for i, cell in enumerate(header) if _folded(cell) == _folded(name)]
        if not found:
            hint = suggest(name, [str(cell).strip() for cell in header])
            raise InputError(f"the table has no column {name!r}{hint:.400}")
        if len(found) > 1:
            raise InputError(f"the table has {len(found)} columns named {name!r}: rename one")
        if found[0] in positions:
            raise InputError(f"the column {name!r} is named twice, in different letter cases")
        positions += found
    return positions


def _folded(name: Any) -> str:
    return str(name).strip().casefold()


def _check_cells(rows: int, names: Sequence[str]) -> None:
    if rows * len(names) > LIMITS["table cells"]:
        raise InputError(
            f"the table has {rows:,} rows of {len(names)} named columns, and the limit is "
            f"{LIMITS['table cells']:,} cells"
        )
