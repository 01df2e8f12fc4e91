"""The one training loop. It advances a batch of runs, of which `train` has one.

A `Driver` holds the weights and the environments of the whole batch, and makes the updates. Each
run has a `Tracker`, which keeps its history and its files, and says when it ends.
"""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence

from rlkit import envs, report
from rlkit.errors import InputError, NonFiniteError, WorkerError
from rlkit.logs import Dataset
from rlkit.runtime.devices import Placement
from rlkit.runtime.interrupts import StopRequest, interruptible
from rlkit.training.drivers.base import Driver
from rlkit.training.drivers.compiled import CompiledDriver
from rlkit.training.drivers.host import AsynchronousDriver, HostDriver
from rlkit.training.drivers.logs import LogsDriver
from rlkit.training.evaluation import Rules, play_batch
from rlkit.training.fit import check_divides, is_vector
from rlkit.training.job import Job
from rlkit.training.run_files import RunFiles
from rlkit.training.spec import RunSpec
from rlkit.training.tracker import Tracker

CHUNK_SECONDS = 0.25  # a chunk is the updates that the driver makes without returning to the loop


def train_batch(
    jobs: Sequence[Job], placement: Placement, stop: StopRequest, progress: bool | str = False
) -> list[Tracker]:
    """Train runs that differ only in floats and seeds. Each ends saved, whatever happens.

    Args:
        jobs: Several only on a compiled environment.
        placement: Their devices.
        stop: Ends them after the update under way.
        progress: Whether and how to show the first run's progress.

    Returns:
        A tracker for each job, with its run and the error that ended it, if one did.
    """
    driver_type = _driver_type(jobs[0].spec, placement)
    is_writer = placement.process == 0  # of the processes that share a run, on several machines
    with placement.as_default(), contextlib.ExitStack() as stack:
        trackers = [Tracker(job, RunFiles(job, is_writer, stack)) for job in jobs]
        driver = _start(driver_type, trackers, placement, stack)
        _Loop(trackers, driver, placement, stop).run(is_writer and progress)
        if trackers[0].error is None:
            placement.from_all_processes(0)  # so that none goes on before the writer has saved
    return trackers


def _start(
    driver_type: type[Driver],
    trackers: list[Tracker],
    placement: Placement,
    stack: contextlib.ExitStack,
) -> Driver:
    """A driver that holds the runs, ready for their next update. `stack` closes it."""
    first = trackers[0]
    beginnings = {tracker: tracker.open() for tracker in trackers}
    _check_all_read_alike(placement, first.updates)
    slots = [first] * first.job.batch_size  # one that has no run of its own copies the first
    for tracker in trackers:
        slots[tracker.slot] = tracker
    driver = driver_type([tracker.spec for tracker in slots], placement)
    stack.callback(driver.close)
    has_saved_episodes = driver.start([beginnings[tracker] for tracker in slots])
    for tracker in trackers:
        tracker.begin(driver, has_saved_episodes[tracker.slot])
    return driver


@dataclasses.dataclass
class _Loop:
    """Update, evaluate, call back, and end or save, until every run has ended."""

    trackers: list[Tracker]
    driver: Driver
    placement: Placement
    stop: StopRequest
    chunk_size: int = 1

    def run(self, progress: bool | str) -> None:
        first = self.trackers[0]
        options = first.spec.options
        total = options.updates * options.steps_per_update
        with (
            report.Progress(total, initial=min(first.steps, total), mode=progress) as bar,
            self._ending_on_error(self.trackers),
        ):
            for tracker in self.trackers:  # a resumed run may have nothing left to do
                if tracker.is_done and not tracker.is_pending:
                    tracker.end_or_save()
            while running := _running(self.trackers):
                # A resumed run may still owe the evaluation and the callback of its last update.
                if not any(tracker.is_pending for tracker in running):
                    self._update(running)
                updated = [tracker for tracker in _running(running) if tracker.is_pending]
                self._evaluate([tracker for tracker in updated if tracker.is_evaluation_due])
                bar.update(first.steps, lambda: first.history.columns)
                for tracker in _running(updated):
                    with self._ending_on_error([tracker]):
                        tracker.call_back()
                self._end_or_save(_running(updated))
        if first.run.stopped == "interrupted":
            bar.note(f"interrupted at step {first.history.step:,}")

    def _update(self, trackers: list[Tracker]) -> None:
        """Make a chunk of updates, and size the next chunk by the time that this one took."""
        count = min(self.chunk_size, *(tracker.updates_to_next_event() for tracker in trackers))
        began = time.monotonic()
        rows = self.driver.advance({tracker.slot: tracker.updates for tracker in trackers}, count)
        seconds = max(time.monotonic() - began, 1e-6)
        made = len(rows[trackers[0].slot]["episodes"])  # it may be fewer than `count`
        self.chunk_size = max(int(made * min(CHUNK_SECONDS / seconds, 8)), 1)
        for tracker in trackers:
            with self._ending_on_error([tracker]):
                tracker.record(rows[tracker.slot])

    def _evaluate(self, trackers: list[Tracker]) -> None:
        """Play these runs' policies, under one `vmap` if the environment is compiled."""
        if not trackers:
            return
        first = trackers[0]
        algo, options = first.spec.algo, first.spec.options
        players = [tracker.player() for tracker in trackers]
        if envs.is_compiled(players[0].env):  # pad, so that one program serves every number of them
            players += [players[0]] * (first.job.batch_size - len(players))
        rules = Rules(
            episodes=options.evaluate_episodes,
            deterministic=algo.takes_mode(None),
            signals=tuple(algo.signal_limits),
            num_envs=options.num_envs if options.evaluate_exclusive else None,
            plays_on=True,
        )
        with interruptible(), contextlib.ExitStack() as stack:
            if options.evaluate_exclusive:
                stack.enter_context(self.driver.suspended(first.updates))
            results = play_batch(players, rules)
        for tracker, player, own in zip(trackers, players, results, strict=False):
            with self._ending_on_error([tracker]):
                tracker.score(player, own)

    def _end_or_save(self, trackers: list[Tracker]) -> None:
        interrupted = bool(self.stop) or any(tracker.should_pause() for tracker in trackers)
        for tracker in trackers:
            # Processes that share a run must take every decision alike.
            own = self.chunk_size, interrupted, tracker.asked_to_stop, tracker.files.is_overdue
            self.chunk_size, *reasons = self.placement.highest_of_all_processes(own)
            with self._ending_on_error([tracker]):
                tracker.end_or_save(*reasons)

    @contextlib.contextmanager
    def _ending_on_error(self, trackers: list[Tracker]) -> Iterator[None]:
        """Whatever is raised inside this ends these runs and saves them, and goes no further."""
        try:
            yield
        except BaseException as error:  # noqa: BLE001 (each tracker keeps it, for its caller)
            # The signal that stops the run may have reached a worker too.
            stopped_worker = isinstance(error, WorkerError) and self.stop
            interrupted = isinstance(error, KeyboardInterrupt) or stopped_worker
            if not isinstance(error, Exception):  # Ctrl-C or sys.exit(), which end every run
                self.stop.request()
            # Saving takes every process, and only these two are sure to reach them all.
            reaches_all = isinstance(error, KeyboardInterrupt | NonFiniteError)
            save = self.placement.processes == 1 or reaches_all
            for tracker in _running(trackers):
                if interrupted:
                    tracker.end("interrupted", save=save)
                else:
                    tracker.end(error=error, save=save)


def _running(trackers: list[Tracker]) -> list[Tracker]:
    return [tracker for tracker in trackers if tracker.is_running]


def _driver_type(spec: RunSpec, placement: Placement) -> type[Driver]:
    """The driver for this run. It raises if the run cannot be shared among these devices."""
    options = spec.options
    check_divides(options.num_envs, placement.count, "devices")
    if envs.is_compiled(spec.env):
        return CompiledDriver
    if isinstance(spec.env, Dataset):
        return LogsDriver
    if options.asynchronous and placement.mesh:
        raise InputError(
            "asynchronous workers compute their gradients on the CPU, so there is no batch to "
            "share among devices; leave devices out"
        )
    if placement.processes > 1:
        workers = options.workers * placement.processes
        check_divides(options.num_envs, workers, "workers on all machines")
        if is_vector(spec.env):
            raise InputError(
                "on several machines, pass an id or a function, not a vector environment"
            )
    return AsynchronousDriver if options.asynchronous else HostDriver


def _check_all_read_alike(placement: Placement, updates: int) -> None:
    """Raise unless all processes resume from one update. None writes until all have come here."""
    found = sorted(set(map(int, placement.from_all_processes(updates))))
    if len(found) > 1:
        raise InputError(
            f"the processes found checkpoints of the updates {found}: out must be one folder "
            "that every machine shares"
        )
