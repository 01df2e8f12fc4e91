"""Who may write to a folder: a lock against other processes, and a note that names its holder."""

import contextlib
import json
import os
import socket
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from rlkit.errors import InputError, TrainingError
from rlkit.storage.files import write_text


class Writer:
    """One process's claim on a folder.

    A lock alone does not notice that the folder was removed and made again, so every write also
    checks that the note is still this writer's.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = filelock.FileLock(folder / ".lock")
        self._note_path = folder / ".writer"
        self._note = ""  # this writer's, while it has the claim
        self._previous = ""  # the note that it replaced, until it has written anything

    @contextlib.contextmanager
    def claim(self, hold: bool) -> Iterator[None]:
        """Become the writer. Unless it is to `hold` the lock, a later claim takes over."""
        try:
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(
                f"{self._folder} is locked: another process is writing to it{self._holder()}. If "
                f"that one has ended, delete {self._folder / '.lock'} and try again"
            ) from None
        try:
            holder = {
                "host": socket.gethostname(),
                "process": os.getpid(),
                "claim": uuid.uuid4().hex,
            }
            self._previous = self._read()
            self._note = json.dumps(holder)
            write_text(self._note_path, self._note)
            if not hold:
                self._lock.release()
            yield
        finally:
            if self._read() == self._note:
                if self._previous:  # this claim wrote nothing, so the one before it still holds
                    write_text(self._note_path, self._previous)
                else:
                    self._note_path.unlink()
            self._note = ""
            self._lock.release()

    def check(self) -> None:
        """Before a write: raise if the folder was claimed, and is no longer this writer's."""
        self._previous = ""
        if self._note and self._read() != self._note:
            raise TrainingError(
                f"{self._folder} was removed, or taken over by another run{self._holder()}, so "
                "this one writes no more to it. In Python, error.run.save(folder) keeps it"
            )

    def _read(self) -> str:
        try:
            return self._note_path.read_text(errors="replace")
        except (FileNotFoundError, NotADirectoryError):
            return ""

    def _holder(self) -> str:
        with contextlib.suppress(LookupError, TypeError, ValueError):
            return " (process {process} on the host {host})".format_map(json.loads(self._read()))
        return ""
