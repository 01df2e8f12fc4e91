"""Atomic writes, and text for CSV files."""

import contextlib
import csv
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # it may be a link, whose target is not ours to write
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace `path` atomically with UTF-8 text."""
    with replacing(path) as file:
        file.write(text.encode())


def free_name(path: Path) -> Path:
    """Create the first free one of `name.x`, `name-1.x`, ..., as no other process can have too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        candidate = path.with_stem(f"{path.stem}-{number}") if number else path
        with contextlib.suppress(FileExistsError):
            candidate.touch(exist_ok=False)
            break
    return candidate


def csv_line(cells: Iterable[Any]) -> str:
    """A row of CSV, with its CRLF. A spreadsheet shows its text as text, and runs no formula."""
    line = io.StringIO()
    csv.writer(line).writerow(f"'{x}" if _looks_like_formula(x) else x for x in cells)
    return line.getvalue()


def _looks_like_formula(cell: Any) -> bool:
    return isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r"))


def write_table(path: str | os.PathLike[str], rows: Sequence[Mapping[str, Any]]) -> Path:
    """Write rows with the same keys as CSV, and return the path."""
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, csv_line(rows[0]) + "".join(csv_line(row.values()) for row in rows))
    return path
