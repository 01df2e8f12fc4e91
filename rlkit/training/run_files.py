"""A run's folder while it trains: its lock, its record, its log and its checkpoints."""

import contextlib
import time
from collections.abc import Iterable
from typing import Any

from rlkit import storage
from rlkit.errors import InputError
from rlkit.storage import record as records
from rlkit.storage.checkpoints import Checkpoint, read_checkpoint, require_checkpoint
from rlkit.storage.record import Record
from rlkit.training.identity import new_record, read_run_record, resumed_record
from rlkit.training.job import Job
from rlkit.training.run import Run, save_checkpoint

CHECKPOINT_SECONDS = 60.0
SAVING_SHARE = 0.02  # of the time: a large replay buffer is saved less often
STARTING_SHARE = 0.1  # of a segment's time: one that is slow to start is longer


class RunFiles:
    """Reads a job's folder, and writes it if this process is the writer. Without one it is idle.

    Attributes:
        folder: None if the run is not saved.
        saved_updates: How many updates the newest checkpoint holds; None before the first.
    """

    def __init__(self, job: Job, writes: bool) -> None:
        self._job = job
        self.folder = None if job.out is None else storage.RunFolder(job.out)
        self._writable = self.folder if writes else None  # on several machines, one writes
        self._log: storage.MetricsLog | None = None
        self.saved_updates: int | None = None
        self._opened_at = self._saved_at = time.monotonic()
        self._saving_seconds = 0.0
        self._starting_seconds = 0.0

    def lock(self, hold: bool) -> contextlib.AbstractContextManager[None]:
        """Be the folder's only writer."""
        return self._writable.lock(hold) if self._writable else contextlib.nullcontext()

    def open(self) -> tuple[Record, Checkpoint | None]:
        """Make the folder ready. Returns the run's record, and any checkpoint to resume from."""
        folder, spec = self.folder, self._job.spec
        if not (folder and self._job.resume and folder.record_path.exists()):
            if folder:
                folder.check_unused()
            return new_record(self._job.record), None
        before = read_run_record(folder)
        # Reading the state comes first, since it can say which weights another model lacks.
        saved = read_checkpoint(folder, before, spec.algo, resuming=True)
        changed = saved.identity if saved else None
        record = resumed_record(before, self._job.record, spec.algo, str(folder.path), changed)
        if saved is None:
            self._start_again(folder, before)
            return record, None
        updates = len(saved.history["step"])
        if updates > spec.options.updates:
            record["training"] = record["training"] | {"steps": before["training"]["steps"]}
        self.saved_updates = None if saved.is_pending else updates
        return record, saved

    def begin(self, run: Run, is_pending: bool, stack: contextlib.ExitStack) -> None:
        """Write the record and start the log, which `stack` closes."""
        if not self._writable:
            return
        records.write_record(self._writable, run.settings)
        logged = {name: x[:-1] if is_pending else x for name, x in run.history.items()}
        has_board = self._job.spec.options.tensorboard
        board_settings = records.flat_settings(run.settings) if has_board else None
        self._log = storage.MetricsLog(self._writable.path, logged, board_settings)
        stack.callback(self._log.close)

    def log(self, run: Run) -> None:
        """Add the history's new rows to the log."""
        if self._writable and self._log:
            self._writable.writer.check()
            self._log.append(run.history, run.seconds)

    def amend_log(self, run: Run, names: Iterable[str]) -> None:
        """Write the last row again, now that it has values under `names`."""
        if self._writable and self._log:
            self._writable.writer.check()
            self._log.amend(run.history, names)

    def last_checkpoint(self, run: Run) -> Checkpoint:
        """The newest one, which there must be."""
        assert self.folder is not None
        return require_checkpoint(self.folder, run.settings, run.algo)

    def save(self, run: Run, get_snapshot: Any, is_pending: bool) -> None:
        """Write a checkpoint. Every process must call it, since each adds to the snapshot."""
        began = time.monotonic()
        snapshot = get_snapshot()
        if self._writable:
            is_paused = self._job.is_segment and run.stopped == "interrupted"
            save_checkpoint(self._writable, run, snapshot, is_pending, needs_buffer=is_paused)
            self.log(run)
        self.saved_updates = len(run.history["step"])
        self._saved_at = began
        self._saving_seconds = time.monotonic() - began

    @property
    def seconds_open(self) -> float:
        return time.monotonic() - self._opened_at

    def note_update(self) -> None:
        """The time until the first one is what starting costs."""
        self._starting_seconds = self._starting_seconds or self.seconds_open

    @property
    def is_overdue(self) -> bool:
        """Whether the clock asks for a checkpoint."""
        if self.folder is None or self._job.spec.options.checkpoint_every:
            return False
        period = max(CHECKPOINT_SECONDS, self._saving_seconds / SAVING_SHARE)
        if self._job.is_segment:
            period = max(period, self._starting_seconds / STARTING_SHARE)
        return time.monotonic() - self._saved_at > period

    def _start_again(self, folder: storage.RunFolder, before: Record) -> None:
        """For a run that has a record but no checkpoint."""
        if before.get("started_from") and not self._job.spec.source:
            raise InputError(
                f"cannot resume {folder.path}: it has no checkpoint, so pass its start_from again"
            )
        if self._writable:
            folder.keep_rows()
