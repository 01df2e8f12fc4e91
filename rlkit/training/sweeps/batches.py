"""Training a sweep's batches on this machine: in turn, on threads, or in worker processes."""

import collections
import concurrent.futures
import queue
import threading
import time
from collections.abc import Generator, Sequence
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
from rlkit.training.run import Run
from rlkit.training.spec import error_text
from rlkit.training.tracker import Tracker

POLL_SECONDS = 0.2
_SAVING_SECONDS = 30  # for a worker to save its run, once a request to stop is urgent

Place = tuple[int, int]  # in the configurations and in the seeds


class JobBatch(NamedTuple):
    """Jobs for one `vmap`. A slot whose place is None only keeps the batch at its size."""

    jobs: list[Job]
    places: list[Place | None]

    def failed(self, error: BaseException) -> list["Outcome"]:
        """The outcomes if `error` left none of its runs."""
        return [Outcome(place, None, error) for place in self.places if place]


class Outcome(NamedTuple):
    """How a run of the sweep ended.

    Attributes:
        run: None if it failed before it began, or its worker was lost.
        error: What made it fail.
        is_partial: `run` lacks its replay buffer, which its folder holds.
    """

    place: Place
    run: Run | None
    error: BaseException | None = None
    is_partial: bool = False

    def for_sending(self) -> "Outcome":
        """In a worker: without the algorithm and the environment, which its parent has."""
        if self.run:
            self.run.algo = self.run.env = None  # type: ignore[assignment]
        return self._replace(error=self.error and as_worker_error(self.error, "a worker"))

    def received(self, job: Job) -> "Outcome":
        """What `for_sending` gave, whole again."""
        if self.run:
            self.run.algo = with_changes(job.spec.algo, self.run.changes, "algo")
            self.run.env = with_changes(job.spec.env, self.run.changes, "env")
        return self


def train_here(
    batch: JobBatch, device: Any, stop: StopRequest, keeps_buffers: bool = False
) -> list[Outcome]:
    """Train a batch on the one loop, unless the sweep is stopping. The states end on the host.

    A replay buffer that is saved is dropped, unless it `keeps_buffers`.
    """
    if stop:
        return []
    idle = {slot for slot, place in enumerate(batch.places) if place is None}
    placement = Placement([device] if device else None)
    try:
        trackers = train_batch(batch.jobs, placement, stop, idle=idle)
    except Exception as error:  # noqa: BLE001 (a run that cannot begin costs the others nothing)
        return [] if stop else batch.failed(_without_frames(error, batch.jobs))
    places = filter(None, batch.places)
    return [
        _outcome(place, tracker, batch, keeps_buffers)
        for place, tracker in zip(places, trackers, strict=True)
    ]


def _outcome(place: Place, tracker: Tracker, batch: JobBatch, keeps_buffer: bool) -> Outcome:
    run = tracker.run
    is_partial = tracker.is_saved and not keeps_buffer and run.state.buffer is not None
    run.state = jax.device_get(run.state_without_buffer if is_partial else run.state)
    run.best_state = jax.device_get(run.best_state)
    run.history = {name: column.copy() for name, column in run.history.items()}
    if tracker.error is None or run.stopped == "diverged":
        return Outcome(place, run, None, is_partial)
    return Outcome(place, run, _without_frames(tracker.error, batch.jobs), is_partial)


def _without_frames(error: BaseException, jobs: Sequence[Job]) -> BaseException:
    """Turn an error's traceback into a note, since its frames hold the batch's replay buffers."""
    if error.__traceback__:
        error.add_note(error_text(error, *(job.spec for job in jobs)).rstrip())
    error.__traceback__ = error.__cause__ = error.__context__ = None
    return error


def train_in_turn(
    batches: Sequence[JobBatch], devices: list[Any], stop: StopRequest
) -> Generator[Outcome]:
    """Train each batch in this thread, on the devices in turn."""
    for index, batch in enumerate(batches):
        yield from train_here(batch, devices[index % len(devices)], stop)


def train_on_threads(
    batches: Sequence[JobBatch], devices: list[Any], stop: StopRequest
) -> Generator[Outcome]:
    """Train each batch on a free thread, with that thread's device. Compiled code frees the GIL."""
    free: queue.SimpleQueue = queue.SimpleQueue()
    for device in devices:
        free.put(device)
    settings = current_settings()
    lock = threading.Lock()

    def one_at_a_time(job: Job) -> Job:
        def call(run: Run) -> Any:
            with lock:
                return job.callback and job.callback(run)

        return job._replace(callback=call) if job.callback else job

    def work(batch: JobBatch) -> list[Outcome]:
        batch = batch._replace(jobs=list(map(one_at_a_time, batch.jobs)))
        device = free.get()
        try:
            with in_thread(settings):
                return train_here(batch, device, stop)
        finally:
            free.put(device)

    with concurrent.futures.ThreadPoolExecutor(len(devices)) as threads:
        try:
            futures = [threads.submit(work, batch) for batch in batches]
            for future in concurrent.futures.as_completed(futures):
                yield from future.result()
        except BaseException:
            stop.request()  # the other threads save their runs and end
            raise


def train_in_workers(
    batches: Sequence[JobBatch], devices: list[Any], stop: StopRequest
) -> Generator[Outcome]:
    """Start a process on each device, and give each free one the next batch.

    A request to stop is passed on, and waited for.
    """
    waiting = collections.deque(batches)
    workers = [Worker(number, device) for number, device in enumerate(devices[: len(batches)])]
    idle = list(range(len(workers)))
    busy: dict[concurrent.futures.Future, tuple[int, JobBatch]] = {}
    told_urgent: bool | None = None  # None until the workers have heard of the request
    deadline = float("inf")
    try:
        while (busy or (waiting and not stop)) and time.monotonic() < deadline:
            while waiting and idle and not stop:
                number = idle.pop()
                batch = waiting.popleft()
                busy[workers[number].run(_train_in_worker, batch)] = number, batch
            if stop and told_urgent != stop.urgent:
                told_urgent = stop.urgent
                for number, _ in busy.values():
                    workers[number].interrupt(stop)
                deadline = time.monotonic() + _SAVING_SECONDS if told_urgent else deadline
            for future in concurrent.futures.wait(busy, POLL_SECONDS, "FIRST_COMPLETED").done:
                number, batch = busy.pop(future)
                idle.append(number)
                try:
                    outcomes, caught = workers[number].result(future)
                except WorkerError as error:  # it died, or SIGTERM ended its call after the save
                    workers[number].kill()
                    workers[number] = Worker(number, devices[number])
                    yield from [] if stop else batch.failed(error)
                else:
                    show_warnings(caught)
                    yield from (outcome.received(batch.jobs[0]) for outcome in outcomes)
    finally:
        for worker in workers:
            worker.kill()


def _train_in_worker(batch: JobBatch) -> tuple[list[Outcome], list[Relayed]]:
    with StopRequest() as stop, recording_warnings() as caught:
        outcomes = train_here(batch, None, stop)
    return [outcome.for_sending() for outcome in outcomes], caught
