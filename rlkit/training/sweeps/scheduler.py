"""Where a sweep's batches run: in this thread, on several threads, or in worker processes."""

import collections
import concurrent.futures
import os
import queue
import threading
import time
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import jax

from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputError, WorkerError
from rlkit.hyperparameters import check_count
from rlkit.runtime.devices import Placement
from rlkit.runtime.interrupts import StopRequest
from rlkit.runtime.ram import check_ram, total_ram, working_ram
from rlkit.runtime.relay import Relayed, recording_warnings, show_warnings
from rlkit.runtime.settings import current_settings, in_thread
from rlkit.runtime.workers import Worker, as_worker_error
from rlkit.storage.changes import with_changes
from rlkit.training.job import Job, error_text
from rlkit.training.loop import train_batch
from rlkit.training.run import Run
from rlkit.training.sweeps.saved import keep_on_host

_CPU_BATCH = 1  # threads are faster there than a wide vmap
POLL_SECONDS = 0.2
_SAVING_SECONDS = 30  # for a worker to save its run, once a request to stop is urgent

Place = tuple[int, int]  # in the configurations and in the seeds


class Batch(NamedTuple):
    """Jobs for one `vmap`. A slot whose place is None only keeps the batch at its size."""

    jobs: list[Job]
    places: list[Place | None]


class Outcome(NamedTuple):
    """How a run of the sweep ended. One that failed has an `error`, and may have no `run`."""

    place: Place
    run: Run | None
    error: BaseException | None = None


def thread_devices(devices: list[Any] | None, threads: int | None, most: int | None) -> list[Any]:
    """A device for each thread. By default a CPU has one for each core, or `most`."""
    devices = devices or jax.local_devices()
    if any(device.process_index != jax.process_index() for device in devices):
        raise InputError("a sweep uses one machine's devices; give each machine seeds of its own")
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        threads = max(len(devices), (most or cores or 1) * (devices[0].platform == "cpu"))
    return [
        devices[i % len(devices)]
        for i in range(check_count("threads", threads, at_most=LIMITS["workers"]))
    ]


def batch_size(
    job: Job, count: int, devices: list[Any], size: int | None, limit: int | None
) -> tuple[int, int]:
    """For `count` runs like `job`: the runs in a batch, and how many batches fit in RAM at once."""
    each, room = working_ram(job.algo, job.env, job.options.plan), limit or total_ram(devices) // 2
    if size is None:
        most = _CPU_BATCH if devices[0].platform == "cpu" else count
        most = max(min(most, room // each // len(devices)), 1)
        rounds = -(-count // (most * len(devices)))
        size = -(-count // (rounds * len(devices)))  # even batches, with little padding
    size = min(size, count)
    if limit or size > 1:  # the estimate is too generous to refuse a lone run unasked
        setting = "members_per_batch" if size > 1 else "num_envs or rollout_length"
        check_ram(
            {f"{setting}, or raise memory_limit": each * size},
            limit or total_ram(devices[:1]),
            "one batch",
        )
    return size, max(room // (each * size), 1)


def run_batch(
    batch: Batch, device: Any, stop: StopRequest, keeps_buffers: bool = False
) -> list[Outcome]:
    """Train a batch on the one loop, unless the sweep is stopping. The states end on the host.

    A replay buffer that is saved is dropped, unless it `keeps_buffers`.
    """
    if stop:
        return []
    idle = {slot for slot, place in enumerate(batch.places) if place is None}
    places = [place for place in batch.places if place]
    try:
        trackers = train_batch(batch.jobs, Placement(device and [device]), stop, idle=idle)
    except Exception as error:  # before the first update
        _drop_frames(error, batch.jobs)
        return [] if stop else [Outcome(place, None, error) for place in places]
    for tracker in trackers:
        keep_on_host(run := tracker.run, tracker.is_saved and not keeps_buffers)
        run.history = {name: column.copy() for name, column in run.history.items()}
    errors = [None if x.run.stopped == "diverged" else x.error for x in trackers]
    for failure in filter(None, errors):
        _drop_frames(failure, batch.jobs)
    return list(map(Outcome, places, [tracker.run for tracker in trackers], errors))


def _drop_frames(error: BaseException, jobs: Sequence[Job]) -> None:
    """Turn an error's traceback into a note, since its frames hold the batch's replay buffers."""
    if error.__traceback__:
        error.add_note(error_text(error, *jobs).rstrip())
    error.__traceback__ = error.__cause__ = error.__context__ = None


def run_in_turn(
    batches: Sequence[Batch], devices: list[Any], stop: StopRequest
) -> Generator[Outcome]:
    """Run each batch in this thread, on the devices in turn."""
    for index, batch in enumerate(batches):
        yield from run_batch(batch, devices[index % len(devices)], stop)


def run_on_threads(
    batches: Sequence[Batch], devices: list[Any], stop: StopRequest
) -> Generator[Outcome]:
    """Run each batch on a free thread, with that thread's device. Compiled code frees the GIL."""
    free: queue.SimpleQueue = queue.SimpleQueue()
    for device in devices:
        free.put(device)
    settings, lock = current_settings(), threading.Lock()

    def one_at_a_time(job: Job) -> Job:
        def call(run: Run) -> Any:
            with lock:
                return job.callback and job.callback(run)

        return job._replace(callback=call) if job.callback else job

    def work(batch: Batch) -> list[Outcome]:
        device, batch = free.get(), batch._replace(jobs=list(map(one_at_a_time, batch.jobs)))
        try:
            with in_thread(settings):
                return run_batch(batch, device, stop)
        finally:
            free.put(device)

    with concurrent.futures.ThreadPoolExecutor(len(devices)) as threads:
        try:
            for future in concurrent.futures.as_completed(
                [threads.submit(work, x) for x in batches]
            ):
                yield from future.result()
        except BaseException:
            stop.request()  # the other threads save their runs and end
            raise


def run_in_workers(
    batches: Sequence[Batch], devices: list[Any], stop: StopRequest
) -> Generator[Outcome]:
    """Start a process on each device, and give each free one the next batch.

    A request to stop is passed on, and waited for.
    """
    waiting = collections.deque(batches)
    workers = [Worker(number, device) for number, device in enumerate(devices[: len(batches)])]
    busy: dict[concurrent.futures.Future, tuple[Worker, Batch]] = {}
    idle, told, deadline = list(workers), None, float("inf")
    try:
        while (busy or (waiting and not stop)) and time.monotonic() < deadline:
            while waiting and idle and not stop:
                worker, batch = idle.pop(), waiting.popleft()
                busy[worker.run(_run_in_worker, batch)] = worker, batch
            if stop and told != (told := stop.urgent):
                for worker, _ in busy.values():
                    worker.interrupt(stop)
                deadline = time.monotonic() + _SAVING_SECONDS if told else deadline
            for future in concurrent.futures.wait(busy, POLL_SECONDS, "FIRST_COMPLETED").done:
                worker, batch = busy.pop(future)
                try:
                    sent, caught = worker.result(future)
                    show_warnings(caught)
                    outcomes = [received(batch.jobs[0], outcome) for outcome in sent]
                except WorkerError as error:  # it died, or SIGTERM ended its call after the save
                    outcomes = [
                        Outcome(place, None, error) for place in batch.places if place and not stop
                    ]
                    worker.kill()
                    workers[worker.number] = worker = Worker(worker.number, devices[worker.number])
                idle.append(worker)
                yield from outcomes
    finally:
        for worker in workers:
            worker.kill()


def _run_in_worker(batch: Batch) -> tuple[list[Outcome], list[Relayed]]:
    with StopRequest() as stop, recording_warnings() as caught:
        outcomes = run_batch(batch, None, stop)
    return list(map(for_sending, outcomes)), caught


def for_sending(outcome: Outcome) -> Outcome:
    """A worker's outcome without the algorithm and the environment, which its parent has."""
    if outcome.run:
        outcome.run.algo = outcome.run.env = None  # type: ignore[assignment]
    return outcome._replace(error=outcome.error and as_worker_error(outcome.error, "a worker"))


def received(job: Job, outcome: Outcome) -> Outcome:
    """What `for_sending` gave, whole again."""
    if run := outcome.run:
        run.algo, run.env = (
            with_changes(job.algo, run.changes, "algo"),
            with_changes(job.env, run.changes, "env"),
        )
    return outcome
