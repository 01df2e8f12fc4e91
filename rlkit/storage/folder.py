"""A run's folder: its lock, and its two newest checkpoints."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rlkit.errors import CheckpointError, InputError, InputTypeError, ResumeWarning
from rlkit.storage.archive import Arrays, DamagedError, read_archive, write_archive
from rlkit.storage.files import free_name, replacing
from rlkit.storage.writer import Writer

_OURS = (
    "run.json",
    "sweep.json",
    "settings.toml",
    "metrics.csv",
    "checkpoints",
    "members",
    "start.npz",
    "tune.json",
    "trials",
    "best.toml",
)
_SUBFOLDERS = ("checkpoints", "tensorboard", "members", "members/*", "trials", "trials/*")
_PACKED = ("run.json", "settings.toml", "checkpoints/*.npz", "metrics.csv", "tensorboard/*")


class RunFolder:
    """The folder of a run. A sweep's or a search's has another `record`, which says what it is."""

    def __init__(self, path: str | os.PathLike[str], record: str = "run.json") -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputTypeError(f"a run's folder must be a path, got {path!r}")
        self.path = Path(path).expanduser().absolute()  # the working directory may change
        self.record_path = self.path / record
        self.writer = Writer(self.path)
        self._last_good: Path | None = None

    def lock(self, hold: bool = True) -> contextlib.AbstractContextManager[None]:
        """Create the folder and be its only writer. The system frees the lock of a dead process."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"out must be a folder, but {self.path} is a file")
        root = self.path.resolve()
        for link in itertools.chain.from_iterable(map(self.path.glob, _SUBFOLDERS)):
            if not link.resolve().is_relative_to(root):
                raise InputError(
                    f"{link} is a link to {link.resolve()}, and rlkit writes nothing outside a "
                    "run's folder: move that inside, or link the whole folder instead"
                )
        self.path.mkdir(parents=True, exist_ok=True)
        return self.writer.claim(hold)

    def check_unused(self) -> None:
        """Raise if writing here could replace anything."""
        if found := [name for name in _OURS if (self.path / name).exists()]:
            raise InputError(
                f"{self.path} already holds a run ({found[0]} exists) and is never overwritten: "
                "choose another folder, or resume it with resume=True or --resume"
            )

    def keep_rows(self) -> None:
        """Before a run starts again for want of a checkpoint: set its logged rows aside."""
        log = self.path / "metrics.csv"
        if log.is_file() and log.read_bytes().strip().count(b"\n"):
            kept = free_name(log)
            os.replace(log, kept)
            warnings.warn(
                f"{self.path} has no checkpoint, so the run starts again; the rows that it had "
                f"logged are kept in {kept.name}",
                ResumeWarning,
                stacklevel=2,
            )

    def pack(self) -> dict[str, bytes]:
        """A run's files by their names, to take it to a machine that does not see this folder."""
        paths = (path for pattern in _PACKED for path in sorted(self.path.glob(pattern)))
        return {x.relative_to(self.path).as_posix(): x.read_bytes() for x in paths if x.is_file()}

    def unpack(self, files: Mapping[str, bytes]) -> None:
        """Write what `pack` gave, and only then delete the files of its kinds that it lacks."""
        with self.lock():
            for name, content in files.items():
                (self.path / name).parent.mkdir(exist_ok=True)
                with replacing(self.path / name) as file:
                    file.write(content)
            for path in (*self.checkpoints(), *self.path.glob("tensorboard/*tfevents*")):
                if path.relative_to(self.path).as_posix() not in files:
                    path.unlink()

    def checkpoints(self) -> list[Path]:
        """The checkpoint files, oldest first."""
        return sorted((self.path / "checkpoints").glob("[0-9]" * 12 + ".npz"))

    def save(self, update: int, arrays: Arrays, header: Mapping[str, Any]) -> None:
        """Write a checkpoint, and only then delete all but the good one before it."""
        self.writer.check()
        path = self.path / "checkpoints" / f"{update:012d}.npz"
        path.parent.mkdir(exist_ok=True)
        for partial in path.parent.glob(".*.npz.partial"):  # left by a process that was killed
            partial.unlink()
        write_archive(path, arrays, header)
        self.writer.check()
        if path != self._last_good:
            for other in self.checkpoints():
                if other not in (path, self._last_good):
                    with contextlib.suppress(PermissionError):  # on Windows, while it is open
                        other.unlink()
        self._last_good = path

    def load(self, read: Callable[[Path], Any] = read_archive) -> Any:
        """What `read` gives for the newest checkpoint that is whole, or None if there is none.

        It warns of each newer one that is damaged.
        """
        damaged = []
        for path in reversed(self.checkpoints()):
            try:
                content = read(path)
            except DamagedError as error:
                damaged.append(str(error))
                continue
            except FileNotFoundError:  # a live run replaced it after it was listed
                if path.is_symlink():
                    raise
                return self.load(read)
            for reason in damaged:
                warnings.warn(f"{reason}; using {path.name} instead", ResumeWarning, stacklevel=2)
            self._last_good = path
            return content
        if damaged:
            raise CheckpointError(f"no checkpoint can be read: {'; '.join(damaged)}")
        return None
