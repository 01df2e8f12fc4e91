"""A run's folder while it trains: its lock, its record, its log and its checkpoints."""

import contextlib
import time
from collections.abc import Collection
from typing import Any

from rlkit.errors import InputError
from rlkit.storage import MetricsLog, RunFolder
from rlkit.storage.checkpoints import Checkpoint, read_checkpoint
from rlkit.storage.record import Record, flat_settings, write_record
from rlkit.training.identity import new_record, read_run_record, resumed_record
from rlkit.training.job import Job
from rlkit.training.run import Run, save_checkpoint

CHECKPOINT_SECONDS = 60.0
SAVING_SHARE = 0.02  # of the time: a large replay buffer is saved less often


class RunFiles:
    """Reads and writes a job's folder. For a job without one, it does nothing.

    Args:
        job: Names the folder.
        is_writer: False in all but one of the processes that share a run. They only read.
        stack: Unlocks the folder and closes the log.

    Attributes:
        folder: None if the run is not saved.
        saved_updates: How many updates the newest checkpoint holds; None before the first.
    """

    def __init__(self, job: Job, is_writer: bool, stack: contextlib.ExitStack) -> None:
        self._job = job
        self._stack = stack
        self.folder = None if job.out is None else RunFolder(job.out)
        self._writable = self.folder if is_writer else None
        self.saved_updates: int | None = None
        self._saved_at = time.monotonic()
        self._saving_seconds = 0.0
        if self._writable:  # a wide batch would run out of open files if it held each lock
            stack.enter_context(self._writable.lock(hold=job.batch_size == 1))

    def read(self) -> tuple[Record, Checkpoint | None]:
        """The run's record, and any checkpoint to resume from. Another run's folder is refused."""
        folder, job = self.folder, self._job
        if not (folder and job.resume and folder.record_path.exists()):
            if folder:
                folder.check_unused()
            return new_record(job.record), None

        algo = job.spec.algo
        before = read_run_record(folder)
        # Reading the state comes first, since it can say which weights another model lacks.
        saved = read_checkpoint(folder, before, algo, resuming=True)
        record = resumed_record(before, job.record, algo, folder.path, saved and saved.identity)
        if saved:
            updates = len(saved.history["step"])
            self.saved_updates = None if saved.is_pending else updates
            if updates > job.spec.options.updates:  # fewer steps do not shorten the saved run
                record["training"] = record["training"] | {"steps": before["training"]["steps"]}
        elif before.get("started_from") and not job.spec.source:
            raise InputError(
                f"cannot resume {folder.path}: it has no checkpoint, so pass its start_from again"
            )
        elif self._writable:
            folder.keep_rows()
        return record, saved

    def begin(self, run: Run, is_pending: bool) -> None:
        """Write the record and start the log. A last row that is pending is logged later."""
        if not self._writable:
            return
        write_record(self._writable, run.settings)
        logged = {name: x[:-1] if is_pending else x for name, x in run.history.items()}
        for_tensorboard = self._job.spec.options.tensorboard and flat_settings(run.settings)
        self._log = MetricsLog(self._writable.path, logged, for_tensorboard)
        self._stack.callback(self._log.close)

    def log(self, run: Run, amended: Collection[str] = ()) -> None:
        """Log the history's new rows, or its last row again if columns of it were `amended`."""
        if self._writable:
            self._writable.writer.check()
            self._log.append(run.history, run.seconds, amended)

    def save(self, run: Run, get_snapshot: Any, is_pending: bool) -> None:
        """Write a checkpoint. Every process must call it, since each adds to the snapshot."""
        began = time.monotonic()
        snapshot = get_snapshot()
        if self._writable:
            is_paused = bool(self._job.should_pause) and run.stopped == "interrupted"
            save_checkpoint(self._writable, run, snapshot, is_pending, needs_buffer=is_paused)
            self.log(run)
        self.saved_updates = len(run.history["step"])
        self._saved_at = began
        self._saving_seconds = time.monotonic() - began

    @property
    def is_overdue(self) -> bool:
        """Whether the clock asks for a checkpoint, as it does without `checkpoint_every`."""
        if self.folder is None or self._job.spec.options.checkpoint_every:
            return False
        period = max(CHECKPOINT_SECONDS, self._saving_seconds / SAVING_SHARE)
        return time.monotonic() - self._saved_at > period
