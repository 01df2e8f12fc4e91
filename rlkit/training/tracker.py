"""One run's side of the loop: its folder, its history, its callback and its ending."""

import contextlib
import functools
import time
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rlkit import envs, storage
from rlkit.algorithms import LearnerState
from rlkit.envs.boundary import check_misfits
from rlkit.errors import InputError, ResumeWarning, TrainingError
from rlkit.runtime.interrupts import interruptible
from rlkit.storage import record as records
from rlkit.storage.changes import changed_floats, with_changes
from rlkit.storage.checkpoints import read_checkpoint, require_checkpoint
from rlkit.training.drivers.base import Driver, Saved, Task, is_donated
from rlkit.training.evaluation import Player, Results, first_nonfinite
from rlkit.training.job import Job, error_text
from rlkit.training.metrics import (
    CHECK,
    History,
    Rows,
    evaluation_columns,
)
from rlkit.training.options import check_fit
from rlkit.training.run import Run, save_checkpoint, saved_run
from rlkit.training.targets import has_reached_target, is_best_evaluation
from rlkit.training.warm import Beginning

CHECKPOINT_SECONDS = 60.0
SAVING_SHARE = 0.02  # of the time: a large replay buffer is saved less often
STARTING_SHARE = 0.1  # of a segment's time: one that is slow to start is longer
INEXACT_SEGMENT_SECONDS = 1800.0  # for a run whose episodes a pause would cut


class Tracker:
    """Follows the run in one slot of a driver.

    Attributes:
        run: From `begin` on.
        running: It has updates left to make.
        is_pending: Its last update is recorded, and its callback has not been called yet.
        error: What ended it, if anything did but a request to stop.
    """

    run: Run

    def __init__(self, job: Job, slot: int, writes: bool) -> None:
        self.job, self.slot, self.plan = job, slot, job.options.plan
        self.total = job.options.updates
        self.running, self.asked_to_stop, self.is_pending = False, False, False
        self.error: BaseException | None = None
        self.task = Task(job.algo, job.env, job.options.seed, self.total)
        self._folder = None if job.out is None else storage.RunFolder(job.out)
        self._writer = self._folder if writes else None  # on several machines, one writes
        self._log: storage.MetricsLog | None = None
        self._is_behind = False  # the environments have moved on from the last good update
        self._began = self._saved_at = self._opened_at = time.monotonic()
        self._outlives_episodes = False  # its environments hold state that a pause would lose
        self._saving_seconds = 0.0
        self._starting_seconds = 0.0  # until its first update here was made

    def lock(self, hold: bool) -> contextlib.AbstractContextManager[None]:
        """Be the folder's only writer."""
        return self._writer.lock(hold) if self._writer else contextlib.nullcontext()

    def open(self) -> Saved | None:
        """What the driver begins with: the checkpoint to resume from, a warm start, or nothing."""
        job, folder, saved = self.job, self._folder, None
        record, directory = records.new_record(job.record), folder.path if folder else None
        if folder and job.resume and folder.record_path.exists():
            before = records.read_record(folder)
            # Reading the state comes first, since it can say which weights another model lacks.
            saved = read_checkpoint(folder, before, job.algo, resuming=True)
            now = saved and saved.identity
            record = records.resumed_record(before, job.record, job.algo, str(directory), now)
            if saved and len(saved.history["step"]) > self.total:
                record["training"] = record["training"] | {"steps": before["training"]["steps"]}
            if not saved and before.get("started_from") and not job.warm:
                raise InputError(
                    f"cannot resume {directory}: it has no checkpoint, so pass its start_from again"
                )
            if not saved and self._writer:
                folder.keep_rows()
        elif folder:
            folder.check_unused()
        if saved:
            self.run = saved_run(saved, job.env, record, directory)
            self.run.stopped = self.run.failure = None
            self._began -= saved.seconds
        else:
            on_demand: Any = self._state
            self.run = Run(job.algo, job.env, on_demand, History().columns, record, directory)
        self.history = History(self.run.history)
        self.is_pending = bool(saved and saved.is_pending)
        self._saved = self.history.length if saved and not self.is_pending else None
        self.task = self.task._replace(algo=self.run.algo, env=self.run.env)
        self._is_warm = saved is None and job.warm is not None
        if saved is None and job.warm is not None:
            return Beginning.of(job.algo, job.warm, job.options.seed, job.options.steps)
        return saved

    def begin(self, driver: Driver, is_exact: bool, stack: contextlib.ExitStack) -> None:
        """Write the run's settings and its log, which `stack` closes."""
        self._driver = driver
        self._is_exact = is_exact or not self.updates
        if not self._is_exact:
            warnings.warn(
                "the environments cannot be restored in mid-episode (asynchronous workers, a run "
                "that ended in an error, or an environment that does not replay), so the run "
                "resumes from fresh episodes",
                ResumeWarning,
                stacklevel=4,
            )
        if self._writer:
            records.write_record(self._writer, self.run.settings)
            whole = {name: x[: len(x) - self.is_pending] for name, x in self.run.history.items()}
            settings = self.job.options.tensorboard and records.flat_settings(self.run.settings)
            self._log = storage.MetricsLog(self._writer.path, whole, settings)
            stack.callback(self._log.close)
        self.running, self._columns = True, {"step", *evaluation_columns(self.task.algo).values()}
        self._show()
        if self._is_warm:  # so that resuming never needs the source
            self._save()

    @property
    def updates(self) -> int:
        return self.history.length

    @property
    def is_saved(self) -> bool:
        """Whether its folder holds the last update."""
        return self._saved == self.updates

    def updates_to_next_event(self) -> int:
        """How far the driver may go before this run needs the host."""
        periods = self.job.options.evaluate_every, self.job.options.checkpoint_every
        ends = [self.total, *(self._next(period, self.updates) for period in periods if period)]
        watched = self.job.options.stop_at is not None and not self.job.options.evaluate_every
        return 1 if self.job.callback or watched else min(ends) - self.updates

    def record(self, rows: Rows) -> None:
        """Take the driver's new rows. A non-finite update ends the run."""
        self._starting_seconds = self._starting_seconds or time.monotonic() - self._opened_at
        checks = {
            name.removeprefix(CHECK): rows.pop(name)
            for name in list(rows)
            if name.startswith(CHECK)
        }
        failure, self._columns = self.history.extend(rows), self._columns | rows.keys()
        if self.job.options.evaluate_every and self.updates and not failure:
            for name in evaluation_columns(self.task.algo).values():
                self.history.set_last(name, np.float32(np.nan))
        self._show()
        self._is_behind = bool(failure)
        check_misfits(self.task.env.observation_space, checks)
        if failure:
            self.run.stopped, self.run.failure = "diverged", str(failure)
            raise failure
        self.is_pending = True

    def player(self) -> Player | None:
        """What to evaluate, if an evaluation is due."""
        if not self._is_due(self.job.options.evaluate_every):
            return None
        env = self.task.env if self.job.evaluate_env is None else self.job.evaluate_env
        return Player(self.task.algo, self._state(buffer=False).for_acting(), env, self.task.seed)

    def score(self, player: Player, results: Results | Exception) -> None:
        """Take an evaluation, and keep its weights if they are the best so far."""
        if isinstance(results, Exception):
            raise results
        if error := first_nonfinite(results):
            warnings.warn(f"the periodic evaluation has no score: {error}", stacklevel=5)
            return
        if not results["ended"].all():
            warnings.warn(
                "an episode of the periodic evaluation did not end, and counts with its first "
                f"{results['length'].max():,} steps: give the environment a time limit",
                stacklevel=5,
            )
        for name, column in evaluation_columns(player.algo).items():
            self.history.set_last(column, np.float32(results[name].mean()))
        if is_best_evaluation(self.history.columns):
            self.run.best_state = player.state

    def call_back(self) -> None:
        """Log the new rows, call the callback, and take over what it changed."""
        run, self.is_pending = self.run, False
        if self._writer and self._log:
            self._writer.writer.check()
            self._log.append(self.history.columns, run.seconds)
        if self.job.callback is None:
            return
        shown, run._log = vars(run)["state"], self._add_to_row  # type: ignore[assignment]
        try:
            with interruptible():
                answer = self.job.callback(run)
        finally:
            run._log, state = None, vars(run)["state"]
            (algo, env), (run.algo, run.env) = (run.algo, run.env), self.task[:2]
            if algo is not run.algo or env is not run.env or state is not shown:
                self._replace(algo, env, None if state is shown else state)
        is_flag = isinstance(answer, bool | np.bool_ | np.ndarray | jax.Array)
        self.asked_to_stop = (
            is_flag and getattr(answer, "dtype", bool) == np.dtype(bool) and bool(answer)
        )

    @property
    def is_overdue(self) -> bool:
        """Whether the clock asks for a checkpoint."""
        by_clock = self.job.options.checkpoint_every is None
        period = max(CHECKPOINT_SECONDS, self._saving_seconds / SAVING_SHARE)
        if self.job.is_segment:
            period = max(period, self._starting_seconds / STARTING_SHARE)
        return by_clock and time.monotonic() - self._saved_at > period

    def ends_segment(self) -> bool:
        """Whether to pause at a checkpoint that is due. That waits if it would change the run."""
        is_due = self.is_overdue or self._is_due(self.job.options.checkpoint_every)
        if not (self.job.is_segment and is_due) or self._outlives_episodes:
            return False
        is_long = time.monotonic() - self._opened_at > INEXACT_SEGMENT_SECONDS
        if not (is_long or (self._is_exact and jax.tree.leaves(self._driver.snapshot(self.slot)))):
            return False
        self._outlives_episodes = self._driver.outlives_episodes()
        return not self._outlives_episodes

    def has_reached_target(self) -> bool:
        """Whether the last evaluation, or else episodes, reached `stop_at` within the limits."""
        return has_reached_target(self.history.columns, self.job.options)

    def proceed(self, interrupted: bool, asked: bool, overdue: bool) -> None:
        """After an update: end the run, or save it if that is due."""
        if self.updates >= self.total:
            self.end()
        elif self.has_reached_target():
            self.end("stop_at")
        elif interrupted or asked:
            self.end("callback" if asked else "interrupted")
        elif overdue or self._is_due(self.job.options.checkpoint_every):
            self._save()

    def end(
        self, stopped: str | None = None, error: BaseException | None = None, save: bool = True
    ) -> None:
        """Leave the last good state in the run, and on disk."""
        self.running, self.error = False, error
        self.run.stopped = stopped or self.run.stopped
        if isinstance(error, Exception) and not self.run.stopped:
            self.run.stopped = "failed"
            self.run.failure = error_text(error, self.job)
        self._show()
        self.run.state = self.run.state  # its slot does not keep it
        try:
            if save:
                self._save()
        except Exception as failure:  # such as a full disk
            if error:
                error.add_note(f"The run could not be saved either: {failure!r}")
            self.error = error or failure
        if isinstance(self.error, TrainingError | OSError):
            vars(self.error)["run"] = self.run

    def _state(self, buffer: bool) -> LearnerState:
        return self._driver.state(self.slot, buffer)

    def _show(self) -> None:
        """Bring `run` up to date."""
        on_demand: Any = functools.cache(self._state)
        self.run.state, self.run.history = on_demand, self.history.columns
        self.run.seconds = time.monotonic() - self._began

    def _add_to_row(self, values: Mapping[str, Any]) -> None:
        numbers = {name: np.asarray(value) for name, value in values.items()}
        for name, value in numbers.items():
            if name in self._columns:
                raise InputError(
                    f"run.log cannot set {name}, which is one of the run's own columns"
                )
            if value.dtype.kind not in "biuf" or value.size != 1:
                raise InputError(f"run.log takes one number for {name}, got {values[name]!r}")
        for name, value in numbers.items():
            self.history.set_last(name, np.float64(value.item()))
        self.run.history = self.history.columns
        if self._writer and self._log:
            self._writer.writer.check()
            self._log.amend(self.run.history, numbers)

    def _replace(self, algo: Any, env: Any, state: LearnerState | None) -> None:
        run, changes = self.run, dict[str, np.ndarray]()
        if algo is not run.algo:
            changes |= changed_floats(run.algo, algo, "algo")
        if env is not run.env:
            env = envs.make(env) if envs.is_compiled(env) else env
            changes |= changed_floats(run.env, env, "env")
            check_fit(run.algo, env)
        if state is not None and is_donated(state.buffer):  # later updates wrote over it
            state = state.replace(buffer=self._state(buffer=True).buffer)
        if state is not None:
            state = self._shaped_like_own(state)
        run.algo, run.env = (
            with_changes(run.algo, changes, "algo"),
            with_changes(run.env, changes, "env"),
        )
        run.changes = run.changes | changes
        self.task = self.task._replace(algo=run.algo, env=run.env)
        self._driver.replace(self.slot, self.task, state)

    def _shaped_like_own(self, state: LearnerState) -> LearnerState:
        """A callback's state in this run's structure, which the other runs of a batch share."""
        own = self._driver.state(self.slot, buffer=False)
        start = state.start if own.start and state.start and state.start.params else own.start
        return state.replace(start=start, description=own.description)

    def _save(self) -> None:
        self._saved_at, has_news = time.monotonic(), self.run.stopped in ("diverged", "failed")
        if self._folder is None or (self.is_saved and not has_news):
            return
        if self.is_saved and self.run.stopped == "failed":
            # The failure may have taken the episodes and the buffer, which that checkpoint has.
            saved = require_checkpoint(self._folder, self.run.settings, self.run.algo)
            snapshot: Any = saved.snapshot()
            if self._driver.has_lost_buffers:
                self.run.state = saved.state
        else:  # in every process
            snapshot = None if self._is_behind else self._driver.snapshot(self.slot)
        self.run.history = self.history.columns  # a callback may have added to it
        if self._writer and self._log:
            is_paused = self.job.is_segment and self.run.stopped == "interrupted"
            save_checkpoint(self._writer, self.run, snapshot, self.is_pending, is_paused)
            self._log.append(self.run.history, self.run.seconds)
        self._saved, self._saving_seconds = self.updates, time.monotonic() - self._saved_at

    def _next(self, period: int, update: int) -> int:
        """The first update after `update` that reaches a multiple of a period in steps."""
        return self.plan.updates_for((update * self.plan.steps_per_update // period + 1) * period)

    def _is_due(self, period: int | None) -> bool:
        return period is not None and self._next(period, self.updates - 1) == self.updates
