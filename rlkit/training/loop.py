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
from rlkit.training.evaluation import Player, Results, Rules, play_batch
from rlkit.training.options import Plan, check_divides
from rlkit.training.tracker import Job, Tracker

CHUNK_SECONDS = 0.25


def train_batch(
    jobs: Sequence[Job],
    place: Placement,
    stop: StopRequest,
    progress: bool | str = False,
    idle: Collection[int] = (),
) -> list[Tracker]:
    """Train runs that differ only in floats and seeds. Each ends saved, whatever happens.

    Args:
        jobs: Several only on a compiled environment.
        place: Their devices.
        stop: Ends them after the update under way.
        progress: Of the first run.
        idle: The slots that only keep the batch at its size.

    Returns:
        A tracker for each other slot, with its run and the error that ended it, if one did.
    """
    plan = jobs[0].options.plan
    open_driver = _driver_type(jobs[0].env, plan, place)
    slots = [Tracker(job, slot, writes=place.process == 0) for slot, job in enumerate(jobs)]
    trackers = [tracker for tracker in slots if tracker.slot not in idle]
    with place.as_default(), contextlib.ExitStack() as stack:
        for tracker in trackers:  # a wide batch would run out of open files if it held each lock
            stack.enter_context(tracker.lock(hold=len(jobs) == 1))
        opened = {tracker.slot: tracker.open() for tracker in trackers}
        # An idle slot copies another, since a warm start's state has more parts than a fresh one.
        saved = [opened.get(tracker.slot, opened[trackers[0].slot]) for tracker in slots]
        _check_all_read_alike(place, trackers[0].updates)
        driver: Driver = open_driver([tracker.task for tracker in slots], plan, place)
        stack.callback(driver.close)
        exact = driver.start(saved)
        del opened, saved  # a second copy of each replay buffer
        for tracker in trackers:
            tracker.begin(driver, exact[tracker.slot], stack)
        first, size = trackers[0], plan.steps_per_update
        done, mode = min(first.updates, first.total) * size, place.process == 0 and progress
        bar = report.Progress(first.total * size, initial=done, mode=mode)
        with bar, _ending(trackers, place, stop):
            _advance(trackers, driver, place, stop, bar)
        if first.run.stopped == "interrupted":
            bar.note(f"interrupted at step {first.history.step:,}")
        if first.error is None:
            place.from_all_processes(0)  # nobody proceeds, perhaps to resume, before the save
    return trackers


def _advance(
    trackers: list[Tracker],
    driver: Driver,
    place: Placement,
    stop: StopRequest,
    bar: report.Progress,
) -> None:
    def each() -> Iterator[Tracker]:
        return (tracker for tracker in trackers if tracker.running)

    for tracker in each():
        if not tracker.is_pending and (
            tracker.updates >= tracker.total or tracker.has_reached_target()
        ):
            tracker.proceed(interrupted=False, asked=False, overdue=False)
    chunk, first, size = 1, trackers[0], trackers[-1].slot + 1
    while live := list(each()):
        if not any(tracker.is_pending for tracker in live):  # as one that is resumed may be
            count, began = min(chunk, *(x.updates_to_next_event() for x in live)), time.monotonic()
            rows = driver.advance({tracker.slot: tracker.updates for tracker in live}, count)
            chunk = _next_chunk(len(rows[live[0].slot]["episodes"]), time.monotonic() - began)
            for tracker in live:
                with _ending([tracker], place, stop):
                    tracker.record(rows[tracker.slot])
        live = [tracker for tracker in each() if tracker.is_pending]
        for tracker, player, results in _evaluate(live, driver, size):
            with _ending([tracker], place, stop):
                tracker.score(player, results)
        bar.update(first.updates * first.plan.steps_per_update, lambda: first.history.columns)
        for tracker in (tracker for tracker in live if tracker.running):
            with _ending([tracker], place, stop):
                tracker.call_back()
        if not (live := [tracker for tracker in live if tracker.running]):
            continue
        # Processes that run one program must take every decision alike.
        wishes = [flag for tracker in live for flag in (tracker.asked_to_stop, tracker.is_overdue)]
        pauses = bool(stop) or any(tracker.ends_segment() for tracker in live)
        votes = place.from_all_processes(np.array([chunk, pauses, *wishes], np.int32))
        chunk, interrupted, *wishes = np.max(votes, 0).tolist()
        for tracker, asked, overdue in zip(live, wishes[::2], wishes[1::2], strict=True):
            with _ending([tracker], place, stop):
                tracker.proceed(interrupted, asked, overdue)


def _evaluate(
    trackers: list[Tracker], driver: Driver, size: int
) -> Iterator[tuple[Tracker, Player, Results | Exception]]:
    """Make the evaluations that are due, padded to `size` so that one program serves them all."""
    if due := [(tracker, player) for tracker in trackers if (player := tracker.player())]:
        players = [player for _, player in due]
        players += players[-1:] * (size - len(due)) * envs.is_compiled(players[0].env)
        options, update = due[0][0].job.options, due[0][0].updates
        rules = Rules(
            episodes=options.evaluate_episodes,
            deterministic=players[0].algo.takes_mode(None),
            signals=tuple(players[0].algo.signal_limits),
            plays_on=True,
            num_envs=options.num_envs if options.evaluate_exclusive else None,
        )
        room = driver.suspended(update) if options.evaluate_exclusive else contextlib.nullcontext()
        with interruptible(), room:
            results = play_batch(players, rules)
        for (tracker, player), own in zip(due, results, strict=False):
            yield tracker, player, own


@contextlib.contextmanager
def _ending(trackers: list[Tracker], place: Placement, stop: StopRequest) -> Iterator[None]:
    """Whatever is raised inside this ends these runs, and saves them."""
    try:
        yield
    except BaseException as error:
        # The signal that stops the run may have reached a worker too.
        interrupted = isinstance(error, KeyboardInterrupt) or (
            isinstance(error, WorkerError) and stop
        )
        if not isinstance(error, Exception):
            stop.request()
        # Saving takes every process, and only a non-finite update is sure to reach them all.
        save = place.processes == 1 or isinstance(error, KeyboardInterrupt | NonFiniteError)
        for tracker in (tracker for tracker in trackers if tracker.running):
            tracker.end(
                "interrupted" if interrupted else None, None if interrupted else error, save
            )


def _next_chunk(updates: int, seconds: float) -> int:
    """How many updates will take about `CHUNK_SECONDS`, given that `updates` took `seconds`."""
    return max(min(int(updates * CHUNK_SECONDS / max(seconds, 1e-6)), 8 * updates), 1)


def _driver_type(env: Any, plan: Plan, place: Placement) -> type[CompiledDriver | HostDriver]:
    check_divides(plan.num_envs, place.count, "devices")
    if envs.is_compiled(env):
        return CompiledDriver
    if plan.asynchronous and place.mesh:
        raise InputError(
            "asynchronous workers compute their gradients on the CPU, so there is no batch to "
            "share among devices; leave devices out"
        )
    if place.processes > 1:
        check_divides(plan.num_envs, plan.workers * place.processes, "workers on all machines")
        if env.num_envs is not None:
            raise InputError(
                "on several machines, pass an id or a function, not a vector environment"
            )
    return AsynchronousDriver if plan.asynchronous else HostDriver


def _check_all_read_alike(place: Placement, updates: int) -> None:
    """Also a barrier, so that nobody writes before everybody has read."""
    if len(found := sorted(set(map(int, place.from_all_processes(updates))))) > 1:
        raise InputError(
            f"the processes found checkpoints of the updates {found}: out must be one folder "
            "that every machine shares"
        )
