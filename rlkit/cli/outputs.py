"""Folders, tables and figures that a command names itself. It replaces only files that it made."""

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rlkit.report import shown_path


@contextlib.contextmanager
def new_folder(name: str) -> Iterator[Path]:
    """A numbered folder under `runs/`, which a refused command does not leave behind."""
    runs = Path("runs")
    existed = runs.exists()
    runs.mkdir(exist_ok=True)
    for number in itertools.count(1):
        folder = runs / re.sub(r"[^\w.-]+", "-", f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):  # it is not empty
            folder.rmdir()
            if not existed:
                runs.rmdir()


def write_output(folder: str | Path, name: str, write: Callable[..., Any]) -> Path:
    """Call `write(path=...)` with that name, or the next one that holds no file of the user's."""
    wanted = Path(folder, name).expanduser()
    for number in itertools.count():
        path = wanted.with_stem(f"{wanted.stem}-{number}") if number else wanted
        if not os.path.lexists(path):
            break
        if path.is_file() and not path.is_symlink() and (receipt := _receipt(path)).exists():
            receipt.unlink()
            break
    write(path=path)
    receipt = _receipt(path)
    receipt.unlink(missing_ok=True)  # it may be a link, whose target is not ours to create
    receipt.touch(exist_ok=False)
    return shown_path(path)


def _receipt(path: Path) -> Path:
    """An empty file, whose name says that rlkit wrote exactly these bytes."""
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return path.with_name(f".{path.name}.{digest[:16]}")
