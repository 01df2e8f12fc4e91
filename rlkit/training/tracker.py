"""One run's side of the loop: its history, its evaluations, its callback and its ending."""

import contextlib
import functools
import time
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rlkit import envs
from rlkit.algorithms import LearnerState
from rlkit.envs.boundary import check_misfits
from rlkit.errors import InputError, ResumeWarning, TrainingError
from rlkit.runtime.interrupts import interruptible
from rlkit.storage.changes import changed_floats, with_changes
from rlkit.training.drivers.base import Driver, Saved, is_donated
from rlkit.training.evaluation import Player, Results, first_nonfinite
from rlkit.training.fit import check_fit
from rlkit.training.job import Job
from rlkit.training.metrics import CHECK, Columns, History, evaluation_columns
from rlkit.training.run import Run, saved_run
from rlkit.training.run_files import RunFiles
from rlkit.training.spec import error_text
from rlkit.training.targets import has_reached_target, is_best_evaluation
from rlkit.training.warm import Beginning, inherit

INEXACT_SEGMENT_SECONDS = 1800.0  # for a run whose episodes a pause would cut


class Tracker:
    """Follows the run in one slot of a driver.

    Attributes:
        spec: The run, with the floats that its callback has set.
        run: From `open` on.
        running: It has updates left to make.
        is_pending: Its last update is recorded, and its callback has not been called yet.
        asked_to_stop: By its callback.
        error: What ended it, if anything did but a request to stop.
    """

    run: Run
    _driver: Driver  # from `begin` on

    def __init__(self, job: Job, slot: int, writes: bool) -> None:
        self._job = job
        self.spec = job.spec
        self.slot = slot
        self.files = RunFiles(job, writes)
        self.history = History()
        self.running = False
        self.is_pending = False
        self.asked_to_stop = False
        self.error: BaseException | None = None
        self._is_behind = False  # the environments have moved on from the last good update
        self._is_warm = False  # it begins with another run's weights
        self._is_exact = True  # it has the episodes that it was saved with
        self._own_columns = {"step", *evaluation_columns(job.spec.algo).values()}
        self._may_pause = job.is_segment
        self._began = time.monotonic()

    def open(self) -> Saved | None:
        """What the driver begins with: the checkpoint to resume from, a warm start, or nothing."""
        spec = self.spec
        record, checkpoint = self.files.open()
        directory = self.files.folder.path if self.files.folder else None
        if checkpoint:
            self.run = saved_run(checkpoint, spec.env, record, directory)
            self.run.stopped = self.run.failure = None
            self.history = History(checkpoint.history)
            self.spec = spec.replace(algo=self.run.algo, env=self.run.env)
            self.is_pending = checkpoint.is_pending
            self._began -= checkpoint.seconds
            return checkpoint
        on_demand: Any = self._state
        self.run = Run(spec.algo, spec.env, on_demand, self.history.columns, record, directory)
        if spec.source is None:
            return None
        self._is_warm = True
        taken = inherit(spec.source, spec.algo)
        return Beginning.of(spec.algo, taken, spec.options.seed, spec.options.steps)

    def begin(self, driver: Driver, is_exact: bool, stack: contextlib.ExitStack) -> None:
        """Start to follow `driver`, which `is_exact` if it has the episodes that were saved."""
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
        self.files.begin(self.run, self.is_pending, stack)
        self.running = True
        self._refresh_run()
        if self._is_warm:  # so that resuming never needs the source
            self._save()

    @property
    def updates(self) -> int:
        return self.history.length

    @property
    def is_saved(self) -> bool:
        """Whether its folder holds the last update."""
        return self.files.saved_updates == self.updates

    @property
    def is_done(self) -> bool:
        """Whether it has made all its updates, or has reached `stop_at`."""
        options = self.spec.options
        return self.updates >= options.updates or has_reached_target(self.history.columns, options)

    def updates_to_next_event(self) -> int:
        """How far the driver may go before this run needs the host."""
        options = self.spec.options
        watches_episodes = options.stop_at is not None and not options.evaluate_every
        if self._job.callback or watches_episodes:
            return 1
        periods = filter(None, (options.evaluate_every, options.checkpoint_every))
        events = [self._next_multiple(period, self.updates) for period in periods]
        return min([options.updates, *events]) - self.updates

    def record(self, rows: Columns) -> None:
        """Take the driver's new rows. A non-finite update ends the run."""
        self.files.note_update()
        check_names = [name for name in rows if name.startswith(CHECK)]
        checks = {name.removeprefix(CHECK): rows.pop(name) for name in check_names}
        self._own_columns |= rows.keys()
        failure = self.history.extend(rows)
        if self.spec.options.evaluate_every and self.updates and not failure:
            for name in evaluation_columns(self.spec.algo).values():
                self.history.set_last(name, np.float32(np.nan))
        self._refresh_run()
        self._is_behind = bool(failure)
        check_misfits(self.spec.env.observation_space, checks)
        if failure:
            self.run.stopped = "diverged"
            self.run.failure = str(failure)
            raise failure
        self.is_pending = True

    def player(self) -> Player | None:
        """What to evaluate, if an evaluation is due."""
        spec = self.spec
        if not self._is_due(spec.options.evaluate_every):
            return None
        env = spec.env if spec.evaluate_env is None else spec.evaluate_env
        return Player(spec.algo, self._state(buffer=False).for_acting(), env, spec.options.seed)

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
        run = self.run
        self.is_pending = False
        self.files.log(run)
        if self._job.callback is None:
            return
        shown_state = run.state_source
        run.logger = self._add_to_row
        try:
            with interruptible():
                answer = self._job.callback(run)
        finally:
            run.logger = None
            self._take_changes(None if run.state_source is shown_state else run.state)
        is_flag = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.dtype(bool)
        self.asked_to_stop = is_flag and bool(answer)

    def ends_segment(self) -> bool:
        """Whether to pause at a checkpoint that is due. That waits if it would change the run."""
        if not (self._may_pause and (self.files.is_overdue or self._is_checkpoint_due())):
            return False
        resumes_exactly = self._is_exact and jax.tree.leaves(self._driver.snapshot(self.slot))
        if not resumes_exactly and self.files.seconds_open < INEXACT_SEGMENT_SECONDS:
            return False
        self._may_pause = not self._driver.outlives_episodes()
        return self._may_pause

    def proceed(self, interrupted: bool, asked: bool, overdue: bool) -> None:
        """After an update: end the run, or save it if that is due."""
        if self.is_done:
            self.end(None if self.updates >= self.spec.options.updates else "stop_at")
        elif interrupted or asked:
            self.end("callback" if asked else "interrupted")
        elif overdue or self._is_checkpoint_due():
            self._save()

    def end(
        self, stopped: str | None = None, error: BaseException | None = None, save: bool = True
    ) -> None:
        """Leave the last good state in the run, and on disk."""
        run = self.run
        self.running = False
        self.error = error
        run.stopped = stopped or run.stopped
        if isinstance(error, Exception) and not run.stopped:
            run.stopped = "failed"
            run.failure = error_text(error, self.spec)
        self._refresh_run()
        run.state = self._state(buffer=True)  # its slot does not keep it
        try:
            if save:
                self._save()
        except Exception as failure:  # noqa: BLE001 (such as a full disk; `train` raises it)
            if error:
                error.add_note(f"The run could not be saved either: {failure!r}")
            self.error = error or failure
        if isinstance(self.error, TrainingError | OSError):
            self.error.run = run  # type: ignore[union-attr]

    def _state(self, buffer: bool) -> LearnerState:
        return self._driver.state(self.slot, buffer)

    def _refresh_run(self) -> None:
        self.run.state_source = functools.cache(self._state)
        self.run.history = self.history.columns
        self.run.seconds = time.monotonic() - self._began

    def _add_to_row(self, values: Mapping[str, Any]) -> None:
        numbers = {name: np.asarray(value) for name, value in values.items()}
        for name, number in numbers.items():
            if name in self._own_columns:
                raise InputError(
                    f"run.log cannot set {name}, which is one of the run's own columns"
                )
            if number.dtype.kind not in "biuf" or number.size != 1:
                raise InputError(f"run.log takes one number for {name}, got {values[name]!r}")
        for name, number in numbers.items():
            self.history.set_last(name, np.float64(number.item()))
        self.run.history = self.history.columns
        self.files.amend_log(self.run, numbers)

    def _take_changes(self, state: LearnerState | None) -> None:
        """Give the driver the floats and the `state` that the callback has put into the run."""
        run, spec = self.run, self.spec
        new_algo, new_env = run.algo, run.env
        if new_algo is spec.algo and new_env is spec.env and state is None:
            return
        run.algo, run.env = spec.algo, spec.env  # they stay so if a change is refused
        changes = changed_floats(spec.algo, new_algo, "algo")
        if new_env is not spec.env:
            new_env = envs.make(new_env) if envs.is_compiled(new_env) else new_env
            changes |= changed_floats(spec.env, new_env, "env")
            check_fit(spec.algo, new_env)
        run.algo = with_changes(spec.algo, changes, "algo")
        run.env = with_changes(spec.env, changes, "env")
        run.changes = run.changes | changes
        self.spec = spec.replace(algo=run.algo, env=run.env)
        self._driver.replace(self.slot, self.spec, state and self._shaped_like_own(state))

    def _shaped_like_own(self, state: LearnerState) -> LearnerState:
        """A callback's state in this run's structure, which the other runs of a batch share."""
        if is_donated(state.buffer):  # later updates wrote over it
            state = state.replace(buffer=self._state(buffer=True).buffer)
        own = self._state(buffer=False)
        keeps_start = own.start and state.start and state.start.params
        start = state.start if keeps_start else own.start
        return state.replace(start=start, description=own.description)

    def _save(self) -> None:
        has_news = self.run.stopped in ("diverged", "failed")
        if self.files.folder and (has_news or not self.is_saved):
            self.run.history = self.history.columns
            self.files.save(self.run, self._snapshot, self.is_pending)

    def _snapshot(self) -> Any:
        """The episodes under way at the last good update, if they can be had."""
        if not (self.is_saved and self.run.stopped == "failed"):
            return None if self._is_behind else self._driver.snapshot(self.slot)
        # The failure may have taken the episodes and the buffer, which that checkpoint has.
        saved = self.files.last_checkpoint(self.run)
        if self._driver.has_lost_buffers:
            self.run.state = saved.state
        return saved.snapshot()

    def _next_multiple(self, period: int, update: int) -> int:
        """The first update after `update` that reaches a multiple of a period in steps."""
        options = self.spec.options
        periods_done = update * options.steps_per_update // period
        return options.updates_for((periods_done + 1) * period)

    def _is_due(self, period: int | None) -> bool:
        return period is not None and self._next_multiple(period, self.updates - 1) == self.updates

    def _is_checkpoint_due(self) -> bool:
        return self._is_due(self.spec.options.checkpoint_every)
