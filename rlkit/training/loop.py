"""The one training loop. It advances a batch of runs, of which `train` has one."""

import contextlib
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from rlkit import envs, report
from rlkit.errors import InputError, NonFiniteError, WorkerError
from rlkit.runtime.devices import Placement
from rlkit.runtime.interrupts import StopRequest, interruptible
from rlkit.training.drivers.base import Driver
from rlkit.training.drivers.compiled import CompiledDriver
from rlkit.training.drivers.host import AsynchronousDriver, HostDriver
from rlkit.training.evaluation import Rules, play_batch
from rlkit.training.fit import check_divides, is_vector
from rlkit.training.job import Job
from rlkit.training.spec import RunSpec
from rlkit.training.tracker import Tracker

CHUNK_SECONDS = 0.25


def train_batch(
    jobs: Sequence[Job],
    placement: Placement,
    stop: StopRequest,
    progress: bool | str = False,
    idle: Collection[int] = (),
) -> list[Tracker]:
    """Train runs that differ only in floats and seeds. Each ends saved, whatever happens.

    Args:
        jobs: Several only on a compiled environment.
        placement: Their devices.
        stop: Ends them after the update under way.
        progress: Of the first run.
        idle: The slots that only keep the batch at its size.

    Returns:
        A tracker for each other slot, with its run and the error that ended it, if one did.
    """
    is_writer = placement.process == 0
    slots = [Tracker(job, slot, is_writer) for slot, job in enumerate(jobs)]
    trackers = [tracker for tracker in slots if tracker.slot not in idle]
    first = trackers[0]
    with placement.as_default(), contextlib.ExitStack() as stack:
        driver = _start(slots, trackers, placement, stack)
        options = first.spec.options
        with report.Progress(
            options.updates * options.steps_per_update,
            initial=min(first.updates, options.updates) * options.steps_per_update,
            mode=is_writer and progress,
        ) as bar:
            _Loop(trackers, driver, placement, stop, len(slots)).run(bar)
        if first.run.stopped == "interrupted":
            bar.note(f"interrupted at step {first.history.step:,}")
        if first.error is None:
            placement.from_all_processes(0)  # nobody proceeds, perhaps to resume, before the save
    return trackers


def _start(
    slots: list[Tracker], trackers: list[Tracker], placement: Placement, stack: contextlib.ExitStack
) -> Driver:
    """Open the runs' folders, and a driver that holds them. `stack` closes both."""
    driver_type = _driver_type(slots[0].spec, placement)
    for tracker in trackers:  # a wide batch would run out of open files if it held each lock
        stack.enter_context(tracker.files.lock(hold=len(slots) == 1))
    opened = {tracker.slot: tracker.open() for tracker in trackers}
    _check_all_read_alike(placement, trackers[0].updates)
    driver = driver_type([tracker.spec for tracker in slots], placement)
    stack.callback(driver.close)
    # An idle slot copies another, since a warm start's state has more parts than a fresh one.
    stand_in = opened[trackers[0].slot]
    is_exact = driver.start([opened.get(tracker.slot, stand_in) for tracker in slots])
    for tracker in trackers:
        tracker.begin(driver, is_exact[tracker.slot], stack)
    return driver


class _Loop:
    """Update, evaluate, call back and decide, until every run has ended."""

    def __init__(
        self,
        trackers: list[Tracker],
        driver: Driver,
        placement: Placement,
        stop: StopRequest,
        width: int,
    ) -> None:
        self._trackers = trackers
        self._driver = driver
        self._placement = placement
        self._stop = stop
        self._width = width  # of the batch, with its idle slots
        self._chunk = 1  # the updates to ask for at once

    def run(self, bar: report.Progress) -> None:
        first = self._trackers[0]
        with self._ending(self._trackers):
            for tracker in self._trackers:
                if tracker.is_done and not tracker.is_pending:
                    tracker.proceed(interrupted=False, asked=False, overdue=False)
            while running := _running(self._trackers):
                # A run that is resumed may still owe its evaluation and its callback.
                if not any(tracker.is_pending for tracker in running):
                    self._update(running)
                pending = [tracker for tracker in _running(running) if tracker.is_pending]
                self._evaluate(pending)
                steps = first.updates * first.spec.options.steps_per_update
                bar.update(steps, lambda: first.history.columns)
                for tracker in _running(pending):
                    with self._ending([tracker]):
                        tracker.call_back()
                self._decide(_running(pending))

    def _update(self, trackers: list[Tracker]) -> None:
        count = min(self._chunk, *(tracker.updates_to_next_event() for tracker in trackers))
        began = time.monotonic()
        rows = self._driver.advance({tracker.slot: tracker.updates for tracker in trackers}, count)
        made = len(rows[trackers[0].slot]["episodes"])
        self._chunk = _next_chunk(made, time.monotonic() - began)
        for tracker in trackers:
            with self._ending([tracker]):
                tracker.record(rows[tracker.slot])

    def _evaluate(self, trackers: list[Tracker]) -> None:
        """Make the evaluations that are due."""
        asked = {tracker: tracker.player() for tracker in trackers}
        due = {tracker: player for tracker, player in asked.items() if player}
        if not due:
            return
        first = next(iter(due))
        algo, options = first.spec.algo, first.spec.options
        players = list(due.values())
        if envs.is_compiled(players[0].env):  # pad, so that one program serves every size
            players += [players[-1]] * (self._width - len(due))
        rules = Rules(
            episodes=options.evaluate_episodes,
            deterministic=algo.takes_mode(None),
            signals=tuple(algo.signal_limits),
            num_envs=options.num_envs if options.evaluate_exclusive else None,
            plays_on=True,
        )
        room: Any = contextlib.nullcontext()
        if options.evaluate_exclusive:
            room = self._driver.suspended(first.updates)
        with interruptible(), room:
            results = play_batch(players, rules)
        for (tracker, player), own in zip(due.items(), results, strict=False):
            with self._ending([tracker]):
                tracker.score(player, own)

    def _decide(self, trackers: list[Tracker]) -> None:
        """End or save each run. Processes that run one program must take every decision alike."""
        if not trackers:
            return
        own_votes = {
            "chunk": self._chunk,
            "interrupted": bool(self._stop) or any(tracker.ends_segment() for tracker in trackers),
            "asked": [tracker.asked_to_stop for tracker in trackers],
            "overdue": [tracker.files.is_overdue for tracker in trackers],
        }
        votes = self._placement.highest_of_all_processes(own_votes)
        self._chunk = votes["chunk"]
        for tracker, asked, overdue in zip(trackers, votes["asked"], votes["overdue"], strict=True):
            with self._ending([tracker]):
                tracker.proceed(votes["interrupted"], asked, overdue)

    @contextlib.contextmanager
    def _ending(self, trackers: list[Tracker]) -> Iterator[None]:
        """Whatever is raised inside this ends these runs, and saves them."""
        try:
            yield
        except BaseException as error:  # noqa: BLE001 (each tracker keeps it, for its caller)
            # The signal that stops the run may have reached a worker too.
            stopped_worker = isinstance(error, WorkerError) and bool(self._stop)
            interrupted = isinstance(error, KeyboardInterrupt) or stopped_worker
            if not isinstance(error, Exception):
                self._stop.request()
            # Saving takes every process, and only these two are sure to reach them all.
            reaches_all = isinstance(error, KeyboardInterrupt | NonFiniteError)
            save = self._placement.processes == 1 or reaches_all
            for tracker in _running(trackers):
                if interrupted:
                    tracker.end("interrupted", save=save)
                else:
                    tracker.end(error=error, save=save)


def _running(trackers: list[Tracker]) -> list[Tracker]:
    return [tracker for tracker in trackers if tracker.running]


def _next_chunk(updates: int, seconds: float) -> int:
    """How many updates will take about `CHUNK_SECONDS`, given that `updates` took `seconds`."""
    fitting = int(updates * CHUNK_SECONDS / max(seconds, 1e-6))
    return int(np.clip(fitting, 1, 8 * updates))


def _driver_type(spec: RunSpec, placement: Placement) -> type[CompiledDriver | HostDriver]:
    options = spec.options
    check_divides(options.num_envs, placement.count, "devices")
    if envs.is_compiled(spec.env):
        return CompiledDriver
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
    """Also a barrier, so that nobody writes before everybody has read."""
    found = sorted(set(map(int, placement.from_all_processes(updates))))
    if len(found) > 1:
        raise InputError(
            f"the processes found checkpoints of the updates {found}: out must be one folder "
            "that every machine shares"
        )
