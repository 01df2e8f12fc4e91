"""One run's side of the loop: its history, its evaluations, its callback and its ending."""

import functools
import time
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlkit import envs
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.envs.boundary import check_misfits
from rlkit.errors import InputError, NonFiniteError, ResumeWarning, TrainingError
from rlkit.logs import Dataset
from rlkit.runtime.interrupts import interruptible
from rlkit.storage.changes import changed_floats, with_changes
from rlkit.storage.checkpoints import require_checkpoint
from rlkit.training.drivers.base import Driver, Saved
from rlkit.training.drivers.donation import is_donated
from rlkit.training.evaluation import Player, Results
from rlkit.training.fit import check_fit
from rlkit.training.job import Job
from rlkit.training.metrics import CHECKS, History, evaluation_columns
from rlkit.training.run import Run, saved_run
from rlkit.training.run_files import RunFiles
from rlkit.training.spec import error_text
from rlkit.training.targets import has_reached_target, is_best_evaluation
from rlkit.training.warm import Beginning, inherit


class Tracker:
    """Follows the run in one slot of a driver.

    The loop calls `open` and `begin` once. After each chunk of updates it calls `record`, then
    `player` and `score` if an evaluation is due, `call_back`, and `end_or_save`.

    Attributes:
        spec: The run's description, with the floats that its callback has set.
        run: What the callback is shown and `train` returns. It is there from `open` on.
        driver: Holds its state. It is there from `begin` on.
        is_exact: It is as it would be had it never been resumed. Likewise.
        is_running: It has not ended.
        is_pending: Its last update is recorded, and has yet to be evaluated and called back.
        asked_to_stop: Its callback returned True.
        error: What ended it, unless that was a request to stop.
    """

    def __init__(self, job: Job, files: RunFiles) -> None:
        self.job = job
        self.spec = job.spec
        self.slot = job.slot
        self.files = files
        self.history = History()
        self.is_running = True
        self.is_pending = False
        self.asked_to_stop = False
        self.error: BaseException | None = None
        self._evaluation_columns = evaluation_columns(job.spec.algo)
        self._own_columns = {"step", *self._evaluation_columns.values()}  # not for `run.log`
        self._has_bad_update = False  # so the environments have moved on from the last good one
        self._began = time.monotonic()

    def open(self) -> Saved | None:
        """Make `run`. Returns the checkpoint or the warm start that it begins with, if any."""
        spec = self.spec
        record, checkpoint = self.files.read()
        directory = self.files.folder.path if self.files.folder else None
        if checkpoint:
            self.run = saved_run(checkpoint, spec.env, record, directory)
            self.run.stopped = self.run.failure = None
            self.history = History(checkpoint.history)
            self._go_on_with(self.run.algo, self.run.env)
            self.is_pending = checkpoint.is_pending
            self._began -= checkpoint.seconds
            return checkpoint
        get_state: Any = self._state  # a `Run` takes a function in place of its state
        self.run = Run(spec.algo, spec.env, get_state, self.history.columns, record, directory)
        if spec.source is None:
            return None
        taken = inherit(spec.source, spec.algo)
        return Beginning.of(spec.algo, taken, spec.options.seed, spec.options.steps, **spec.logs)

    def begin(self, driver: Driver, has_saved_episodes: bool) -> None:
        """Start to follow a driver that holds what `open` returned, and start the run's files."""
        self.driver = driver
        self.is_exact = has_saved_episodes or not self.updates
        if not self.is_exact:
            warnings.warn(
                "the environments cannot be restored in mid-episode (asynchronous workers, a run "
                "that ended in an error, or an environment that does not replay), so the run "
                "resumes from fresh episodes",
                ResumeWarning,
                stacklevel=4,
            )
        self.files.begin(self.run, self.is_pending)
        self._refresh_run()
        if self.spec.source and not self.updates:  # so that resuming never needs the source
            self._save()

    @property
    def updates(self) -> int:
        """How many it has made."""
        return self.history.length

    @property
    def steps(self) -> int:
        """How many those updates took, with their padding steps."""
        return self.updates * self.spec.options.steps_per_update

    @property
    def is_saved(self) -> bool:
        """Whether its folder holds the last update."""
        return self.files.saved_updates == self.updates

    @property
    def is_done(self) -> bool:
        """Whether it has made all its updates, or has reached `stop_at`."""
        options = self.spec.options
        return self.updates >= options.updates or has_reached_target(self.history.columns, options)

    @property
    def is_evaluation_due(self) -> bool:
        return self._has_reached_multiple(self.spec.options.evaluate_every)

    @property
    def is_checkpoint_due(self) -> bool:
        return self._has_reached_multiple(self.spec.options.checkpoint_every)

    def updates_to_next_event(self) -> int:
        """How many the driver may make before this run must be evaluated, saved or looked at."""
        options = self.spec.options
        watches_episodes = options.stop_at is not None and not options.evaluate_every
        if self.job.callback or watches_episodes:
            return 1
        periods = filter(None, (options.steps, options.evaluate_every, options.checkpoint_every))
        return options.updates_for(min(period - self.steps % period for period in periods))

    def record(self, rows: dict[str, Any]) -> None:
        """Add the driver's new rows to the history. It raises if an update was not finite."""
        checks = rows.pop(CHECKS)
        self._own_columns |= rows.keys()
        failure = self.history.extend(rows)
        self._has_bad_update = bool(failure)
        if self.spec.options.evaluate_every and not failure:  # so that they exist from the start
            unscored = dict.fromkeys(self._evaluation_columns.values(), np.float32(np.nan))
            self.history.set_last(unscored)
        self._refresh_run()
        check_misfits(self.spec.env.observation_space, checks)
        if failure:
            self.run.stopped = "diverged"
            self.run.failure = str(failure)
            raise failure
        self.is_pending = True

    def player(self) -> Player:
        """The policy to evaluate, with its environment."""
        spec = self.spec
        env = spec.env if spec.evaluate_env is None else spec.evaluate_env
        return Player(spec.algo, self._state(buffer=False).for_acting(), env, spec.options.seed)

    def score(self, player: Player, results: Results | Exception) -> None:
        """Add an evaluation to the history, and keep its weights if they are the best so far."""
        if isinstance(results, NonFiniteError):
            warnings.warn(f"the periodic evaluation has no score: {results}", stacklevel=5)
            return
        if isinstance(results, Exception):
            raise results
        if not results["ended"].all():
            warnings.warn(
                "an episode of the periodic evaluation did not end, and counts with its first "
                f"{results['length'].max():,} steps: give the environment a time limit",
                stacklevel=5,
            )
        means: dict[str, np.number] = {name: np.float32(x.mean()) for name, x in results.items()}
        row = {column: means[name] for name, column in self._evaluation_columns.items()}
        if isinstance(self.spec.env, Dataset):  # these are the only episodes that it has
            row["episode_return"] = means["return"]
            row["episode_length"] = means["length"]
            row["episodes"] = np.int32(len(results["return"]))
        self.history.set_last(row)
        if is_best_evaluation(self.history.columns):
            self.run.best_state = player.state

    def call_back(self) -> None:
        """Log the new rows, call the callback, and take over what it changed."""
        run = self.run
        self.is_pending = False
        self.files.log(run)
        if self.job.callback is None:
            return
        shown_state = run.state_source
        run.logger = self._add_to_row
        try:
            with interruptible():
                answer = self.job.callback(run)
        finally:
            run.logger = None
            self._take_changes(None if run.state_source is shown_state else run.state)
        is_flag = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.dtype(bool)
        self.asked_to_stop = is_flag and bool(answer)

    def should_pause(self) -> bool:
        """Whether its job ends here, and leaves the rest of the run to another."""
        return self.job.should_pause is not None and self.job.should_pause(self)

    def end_or_save(
        self, interrupted: bool = False, asked_to_stop: bool = False, is_overdue: bool = False
    ) -> None:
        """End the run if there is a reason to, or else write a checkpoint if one is due."""
        if self.is_done:
            self.end(None if self.updates >= self.spec.options.updates else "stop_at")
        elif interrupted or asked_to_stop:
            self.end("callback" if asked_to_stop else "interrupted")
        elif is_overdue or self.is_checkpoint_due:
            self._save()

    def end(
        self, stopped: str | None = None, error: BaseException | None = None, save: bool = True
    ) -> None:
        """Leave the last good state in the run, and on disk."""
        run = self.run
        self.is_running = False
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
        return self.driver.state(self.slot, buffer)

    def _refresh_run(self) -> None:
        """Bring `run` up to date. Its state is taken from the driver only if it is read."""
        self.run.state_source = functools.cache(self._state)
        self.run.history = self.history.columns
        self.run.seconds = time.monotonic() - self._began

    def _has_reached_multiple(self, period: int | None) -> bool:
        """Whether the last update took the steps to a multiple of `period`, or past one."""
        return period is not None and self.steps % period < self.spec.options.steps_per_update

    def _add_to_row(self, values: Mapping[str, Any]) -> None:
        """What `run.log` does."""
        numbers = {}
        for name, value in values.items():
            if name in self._own_columns:
                raise InputError(
                    f"run.log cannot set {name}, which is one of the run's own columns"
                )
            number = np.asarray(value)
            if number.dtype.kind not in "biuf" or number.size != 1:
                raise InputError(f"run.log takes one number for {name}, got {value!r}")
            numbers[name] = np.float64(number.item())
        self.history.set_last(numbers)
        self.run.history = self.history.columns
        self.files.log(self.run, amended=numbers)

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
        self._go_on_with(
            with_changes(spec.algo, changes, "algo"), with_changes(spec.env, changes, "env")
        )
        run.changes = run.changes | changes
        self.driver.replace(self.slot, self.spec, state and self._shaped_like_own(state))
        self._refresh_run()  # a checkpoint must hold the state as the driver took it

    def _go_on_with(self, algo: Algorithm, env: Any) -> None:
        """Make these the run's, in place of ones with other floats."""
        self.spec = self.spec.replace(algo=algo, env=env)
        self.run.algo = self.spec.algo  # which knows the goals of that environment
        self.run.env = env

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
        run, folder = self.run, self.files.folder
        if not (folder and self.is_saved and run.stopped == "failed"):
            return None if self._has_bad_update else self.driver.snapshot(self.slot)
        # The failure may have taken the episodes and the buffer, which the last checkpoint has.
        saved = require_checkpoint(folder, run.settings, run.algo)
        if self.driver.has_lost_buffers():
            run.state = saved.state
        return saved.snapshot()
