"""Training a sweep's batches on this machine: in this thread, on several, or in processes."""

import concurrent.futures
import functools
import queue
import threading
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, NamedTuple

import jax

from rlkit.errors import WorkerError
from rlkit.runtime.devices import Placement
from rlkit.runtime.interrupts import StopRequest
from rlkit.runtime.relay import Relayed, recording_warnings, show_warnings
from rlkit.runtime.settings import current_settings, in_thread
from rlkit.runtime.workers import Worker, as_worker_error
from rlkit.storage.changes import with_changes
from rlkit.training.job import Job
from rlkit.training.loop import train_batch
from rlkit.training.run import Run, load
from rlkit.training.spec import error_text
from rlkit.training.sweeps.result import Member
from rlkit.training.tracker import Tracker

Place = tuple[int, int]  # in the configurations and in the seeds
Jobs = list[Job]  # of one batch


class Outcome(NamedTuple):
    """How a job ended. One that was interrupted or paused has no outcome.

    Attributes:
        run: None if it failed before it began, or its worker was lost.
        error: What made it fail.
        is_partial: `run` lacks its replay buffer, which its folder holds.
    """

    place: Place
    run: Run | None = None
    error: BaseException | None = None
    is_partial: bool = False

    def for_sending(self) -> "Outcome":
        """In a worker: without the algorithm and the environment, which its parent has."""
        if self.run:
            self.run.algo = self.run.env = None  # type: ignore[assignment]
        return self._replace(error=self.error and as_worker_error(self.error, "a worker"))

    def as_member(self, job: Job) -> Member:
        """What the sweep keeps of this outcome of `job`."""
        spec = job.spec
        member = Member()
        if run := self.run:
            if run.algo is None:  # it comes from a worker
                run.algo = with_changes(spec.algo, run.changes, "algo")
                run.env = with_changes(spec.env, run.changes, "env")
                run.directory = Path(job.out) if job.out else None
            ending = "diverged" if run.stopped == "diverged" else "finished"
            member = Member(run.history, ending, run)
            if job.out and self.is_partial:
                member = member._replace(run=functools.partial(load, job.out, spec.algo, spec.env))
        if self.error:
            return member._replace(ending="failed", failure=error_text(self.error, spec))
        return member


def failures(jobs: Jobs, error: BaseException) -> list[Outcome]:
    """The outcomes if `error` left none of these runs."""
    return [Outcome(job.place, error=error) for job in jobs]


def train_here(
    jobs: Jobs, stop: StopRequest, device: Any = None, keeps_buffers: bool = False
) -> list[Outcome]:
    """Train a batch in this thread, unless the sweep is stopping. The states end on the host.

    A replay buffer that is saved is dropped, unless it `keeps_buffers`.
    """
    if stop:
        return []
    try:
        trackers = train_batch(jobs, Placement(device and [device]), stop)
    except Exception as error:  # noqa: BLE001 (a run that cannot begin costs the others nothing)
        return [] if stop else failures(jobs, _without_frames(error, jobs))
    ended = [x for x in trackers if x.error or x.run.stopped != "interrupted"]
    return [_outcome(tracker, jobs, keeps_buffers) for tracker in ended]


def _outcome(tracker: Tracker, jobs: Jobs, keeps_buffer: bool) -> Outcome:
    run, error = tracker.run, tracker.error
    is_partial = tracker.is_saved and not keeps_buffer and run.state.buffer is not None
    run.state = jax.device_get(run.state_without_buffer if is_partial else run.state)
    run.best_state = jax.device_get(run.best_state)
    run.history = {name: column.copy() for name, column in run.history.items()}
    error = _without_frames(error, jobs) if error and run.stopped != "diverged" else None
    return Outcome(tracker.job.place, run, error, is_partial)


def _without_frames(error: BaseException, jobs: Jobs) -> BaseException:
    """Turn an error's traceback into a note, since its frames hold the batch's replay buffers."""
    if error.__traceback__:
        error.add_note(error_text(error, *(job.spec for job in jobs)).rstrip())
    error.__traceback__ = error.__cause__ = error.__context__ = None
    return error


def train_on_threads(
    batches: list[Jobs], devices: list[Any], stop: StopRequest
) -> Generator[Outcome]:
    """Train as many batches at once as there are devices. Compiled code frees the GIL."""
    lock = threading.Lock()

    def train(jobs: Jobs, thread: int) -> list[Outcome]:
        callback = jobs[0].callback
        if callback:

            def one_at_a_time(run: Run) -> Any:
                with lock:
                    return callback(run)

            jobs = [job._replace(callback=one_at_a_time) for job in jobs]
        return train_here(jobs, stop, devices[thread])

    return _side_by_side(train, batches, len(devices), stop)


def train_in_workers(
    batches: list[Jobs], devices: list[Any], stop: StopRequest
) -> Generator[Outcome]:
    """Train the batches in a process on each device, for which a thread waits."""
    workers: dict[int, Worker] = {}

    def train(jobs: Jobs, thread: int) -> list[Outcome]:
        if stop:
            return []
        if thread not in workers:
            workers[thread] = Worker(thread, devices[thread])
        try:
            outcomes, caught = workers[thread].run_until(stop, _train_in_worker, jobs)
        except WorkerError as error:  # it died, or SIGTERM ended its call after the save
            workers.pop(thread).kill()
            return [] if stop else failures(jobs, error)
        show_warnings(caught)
        return outcomes

    try:
        yield from _side_by_side(train, batches, len(devices), stop)
    finally:
        for worker in workers.values():
            worker.kill()


def _train_in_worker(jobs: Jobs) -> tuple[list[Outcome], list[Relayed]]:
    with StopRequest() as stop, recording_warnings() as caught:
        outcomes = train_here(jobs, stop)
    return [outcome.for_sending() for outcome in outcomes], caught


def _side_by_side(
    train: Callable[[Jobs, int], list[Outcome]], batches: list[Jobs], count: int, stop: StopRequest
) -> Generator[Outcome]:
    """Call `train(jobs, thread)` for each batch, on whichever of `count` threads is free."""
    free: queue.SimpleQueue = queue.SimpleQueue()
    for thread in range(count):
        free.put(thread)
    settings = current_settings()

    def work(jobs: Jobs) -> list[Outcome]:
        thread = free.get()
        try:
            with in_thread(settings):
                return train(jobs, thread)
        finally:
            free.put(thread)

    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        try:
            futures = [pool.submit(work, jobs) for jobs in batches]
            for future in concurrent.futures.as_completed(futures):
                yield from future.result()
        except BaseException:
            stop.request()  # the other threads save their runs and end
            raise
