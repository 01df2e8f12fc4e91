"""Tables and figures that a command names itself. It replaces only those that it made."""

import hashlib
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlkit.report import shown_path


def write_output(wanted: Path, write: Callable[..., Any]) -> Path:
    """Call `write(path=...)` with `wanted`, or the next name that holds no file of the user's."""
    for number in itertools.count():
        path = wanted.with_stem(f"{wanted.stem}-{number}") if number else wanted
        if not os.path.lexists(path):
            break
        if path.is_file() and not path.is_symlink() and (receipt := _receipt(path)).exists():
            receipt.unlink()
            break
    write(path=path)
    _receipt(path).unlink(missing_ok=True)
    _receipt(path).touch(exist_ok=False)
    return shown_path(path)


def _receipt(path: Path) -> Path:
    """An empty file, whose name says that rlkit wrote exactly these bytes."""
    with open(path, "rb") as file:
        return path.with_name(
            f".{path.name}.{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
        )
