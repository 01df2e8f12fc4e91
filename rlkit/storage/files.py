"""Atomic writes, and careful reads of small text files."""

import contextlib
import csv
import io
import itertools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from rlkit.errors import CheckpointError

MAX_JSON_BYTES = 2**26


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


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object in a file, or a `CheckpointError` that names it."""
    try:
        size = path.stat().st_size
        if size > MAX_JSON_BYTES:
            raise ValueError(f"it has {size:,} bytes, and the limit is {MAX_JSON_BYTES:,}")
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it holds no JSON object")
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} is damaged: {error}") from error
    return content


def free_name(path: Path) -> Path:
    """Create the first free one of `name.x`, `name-1.x`, ..., as no other process can have too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        candidate = path.with_stem(f"{path.stem}-{number}") if number else path
        with contextlib.suppress(FileExistsError):
            candidate.touch(exist_ok=False)
            break
    return candidate


def as_text(text: str) -> str:
    """A CSV cell that a spreadsheet shows as text and never runs as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(tuple("=+-@\t\r")) else text


def write_table(path: str | os.PathLike[str], rows: Sequence[Mapping[str, Any]]) -> Path:
    """Write rows with the same keys as CSV, whose text stays text, and return the path."""
    text = io.StringIO()
    writer = csv.writer(text)
    for cells in (list(rows[0]), *(row.values() for row in rows)):
        writer.writerow(as_text(x) if isinstance(x, str) else x for x in cells)
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, text.getvalue())
    return path
