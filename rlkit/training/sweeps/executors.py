"""A sweep's batches on an executor, whose workers share no files with this process."""

import collections
import concurrent.futures
import contextlib
import uuid
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, Future
from typing import Any

import cloudpickle

from rlkit.errors import InputError, InputTypeError, import_extra
from rlkit.runtime.interrupts import StopRequest
from rlkit.runtime.ram import host_ram
from rlkit.runtime.relay import show_warnings
from rlkit.runtime.settings import current_settings
from rlkit.runtime.workers import POLL_SECONDS, as_worker_error
from rlkit.training.sweeps.batches import Jobs, Outcome, failures
from rlkit.training.sweeps.segments import (
    STOP_REQUESTS,
    Segment,
    pack_folders,
    train_segment,
    unpack_folders,
)

_ATTEMPTS = 3  # of a segment whose worker was lost
_SENDING_SHARE = 0.25  # of the RAM, for the segments that are out
_CONNECTING_SECONDS = 5


def open_executor(executor: Any, stack: contextlib.ExitStack) -> Executor | None:
    """An executor or None as it is, and one for a Dask client or a Dask scheduler's address."""
    if isinstance(executor, str):
        dask = import_extra("distributed", "dask")
        try:
            executor = dask.Client(executor, timeout=_CONNECTING_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"no Dask scheduler answers at {executor!r}, which should look like "
                f"tcp://HOST:8786 ({error})"
            ) from error
        stack.callback(executor.close)
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor()
    if not isinstance(executor, Executor | None):
        raise InputTypeError(
            "executor must be a concurrent.futures.Executor, a Dask client or a Dask "
            f"scheduler's address, got {executor!r}"
        )
    context = getattr(executor, "_mp_context", None)  # a process pool tells it in no other way
    if context and context.get_start_method() == "fork":
        raise InputError(
            "the executor forks its workers, and JAX hangs in a forked process: build it with "
            'mp_context=multiprocessing.get_context("spawn"), or use loky.ProcessPoolExecutor'
        )
    return executor


def train_on_executor(
    batches: list[Jobs], executor: Executor, stop: StopRequest
) -> Generator[Outcome]:
    """Train the batches in segments, so that an interruption or a lost worker costs at most one."""
    name = uuid.uuid4().hex
    STOP_REQUESTS[name] = stop
    waiting = collections.deque(map(_first_segment, batches))
    sent: dict[Future, tuple[Segment, int]] = {}  # each with its bytes
    room = _SENDING_SHARE * host_ram()
    try:
        while (sent or (waiting and not stop)) and not stop.urgent:
            while waiting and room > 0 and not stop:
                segment = waiting.popleft()
                files = segment.files | pack_folders(segment.jobs)
                parcel = cloudpickle.dumps(segment._replace(files=files))
                sent[_submit(executor, parcel, name)] = segment, len(parcel)
                room -= len(parcel)
            if stop:  # wait only for the segments that are known to be running
                sent = {future: x for future, x in sent.items() if not future.cancel()}
            for future in concurrent.futures.wait(sent, POLL_SECONDS, "FIRST_COMPLETED").done:
                segment, size = sent.pop(future)
                room += size
                yield from _take_in(segment, future, waiting)
    except BaseException:
        stop.request()  # a pool's threads end too
        raise
    finally:
        for future in sent:
            future.cancel()


def _first_segment(jobs: Jobs) -> Segment:
    callback = cloudpickle.dumps(jobs[0].callback)
    return Segment([job._replace(callback=None) for job in jobs], {}, callback, current_settings())


def _submit(executor: Executor, parcel: bytes, sweep_name: str) -> Future:
    try:
        # Dask answers a call that it has seen from its memory, so each has a name.
        return executor.submit(train_segment, parcel, sweep_name, uuid.uuid4().hex)
    except concurrent.futures.BrokenExecutor as error:
        future: Future = Future()
        future.set_exception(error)
        return future


def _take_in(segment: Segment, future: Future, waiting: collections.deque) -> Iterator[Outcome]:
    """Write the files of a segment that is back, and add what is left of it to `waiting`."""
    try:
        answer = future.result()
    except Exception as error:  # noqa: BLE001 (an executor may raise anything)
        if segment.attempt < _ATTEMPTS:
            waiting.append(segment._replace(attempt=segment.attempt + 1))
        else:
            yield from failures(segment.jobs, as_worker_error(error, "the executor"))
        return
    result = cloudpickle.loads(answer)
    unpack_folders(segment.jobs, result.files)
    yield from result.outcomes
    ended = {outcome.place for outcome in result.outcomes}
    paused = [job for job in segment.jobs if job.place not in ended]
    if paused and not result.was_stopped:
        waiting.appendleft(Segment(paused, result.files, result.callback, segment.settings))
    show_warnings(result.warnings)
