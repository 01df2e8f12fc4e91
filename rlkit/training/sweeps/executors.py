"""A sweep's batches on an executor, whose workers share no files with this process."""

import collections
import concurrent.futures
import contextlib
import uuid
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import cloudpickle

from rlkit import storage
from rlkit.errors import InputError, InputTypeError, import_extra
from rlkit.runtime.interrupts import StopRequest
from rlkit.runtime.ram import host_ram
from rlkit.runtime.relay import show_warnings
from rlkit.runtime.settings import current_settings
from rlkit.runtime.workers import as_worker_error
from rlkit.training.sweeps.batches import POLL_SECONDS, JobBatch, Outcome
from rlkit.training.sweeps.segments import (
    STOP_REQUESTS,
    Files,
    Segment,
    SegmentResult,
    train_segment,
)

_ATTEMPTS = 3  # of a segment whose worker was lost
_SENDING_SHARE = 0.25  # of the RAM, for the segments that are out
_CONNECTING_SECONDS = 5


@contextlib.contextmanager
def opened(executor: Any) -> Iterator[Any]:
    """An executor or None as it is, and one for a Dask client or a Dask scheduler's address."""
    with contextlib.ExitStack() as stack:
        if isinstance(executor, str):
            address = executor
            dask = import_extra("distributed", "dask")
            try:
                client = dask.Client(address, timeout=_CONNECTING_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(
                    f"no Dask scheduler answers at {address!r}, which should look like "
                    f"tcp://HOST:8786 ({error})"
                ) from error
            executor = stack.enter_context(contextlib.closing(client))
        if hasattr(executor, "get_executor"):
            executor = executor.get_executor()
        if not isinstance(executor, concurrent.futures.Executor | None):
            raise InputTypeError(
                "executor must be a concurrent.futures.Executor, a Dask client or a Dask "
                f"scheduler's address, got {executor!r}"
            )
        _check_does_not_fork(executor)
        yield executor


def _check_does_not_fork(executor: Any) -> None:
    context = getattr(executor, "_mp_context", None)  # a process pool tells it in no other way
    if context and context.get_start_method() == "fork":
        raise InputError(
            "the executor forks its workers, and JAX hangs in a forked process: build it with "
            'mp_context=multiprocessing.get_context("spawn"), or use loky.ProcessPoolExecutor'
        )


class _Remainder(NamedTuple):
    """What is left to do of a batch.

    Attributes:
        callback: Pickled.
        files: By slot, of the paused runs that have no folder.
        attempt: At its next segment.
    """

    batch: JobBatch
    callback: bytes
    files: dict[int, Files]
    attempt: int = 1


class _Dispatcher:
    """Sends batches out segment by segment, and writes the files that come back."""

    def __init__(self, executor: concurrent.futures.Executor, batches: Sequence[JobBatch]) -> None:
        self.name = uuid.uuid4().hex
        self.waiting = collections.deque(map(_whole, batches))
        self.out: dict[concurrent.futures.Future, _Remainder] = {}
        self._executor = executor
        self._sizes: dict[concurrent.futures.Future, int] = {}
        self._room = _SENDING_SHARE * host_ram()

    def send(self) -> None:
        """Submit what waits, as far as the RAM can hold it."""
        room = self._room - sum(self._sizes.values())
        while self.waiting and room > 0:
            remainder = self.waiting.popleft()
            parcel = cloudpickle.dumps(_next_segment(remainder))
            try:
                # Dask answers a call that it has seen from its memory, so each has a name.
                future = self._executor.submit(train_segment, parcel, self.name, uuid.uuid4().hex)
            except concurrent.futures.BrokenExecutor as error:
                future = concurrent.futures.Future()
                future.set_exception(error)
            self.out[future] = remainder
            self._sizes[future] = len(parcel)
            room -= len(parcel)

    def collect(self) -> Iterator[Outcome]:
        """Wait a moment, and take in the segments that are back."""
        for future in concurrent.futures.wait(self.out, POLL_SECONDS, "FIRST_COMPLETED").done:
            remainder = self.out.pop(future)
            del self._sizes[future]
            try:
                answer = future.result()
            except Exception as error:  # noqa: BLE001 (an executor may raise anything)
                yield from self._lost(remainder, error)
            else:
                yield from self._returned(remainder.batch, cloudpickle.loads(answer))

    def cancel(self) -> None:
        """Give up the segments that are neither back nor known to be running."""
        self.out = {future: x for future, x in self.out.items() if not future.cancel()}

    def _lost(self, remainder: _Remainder, error: Exception) -> list[Outcome]:
        if remainder.attempt < _ATTEMPTS:
            self.waiting.append(remainder._replace(attempt=remainder.attempt + 1))
            return []
        return remainder.batch.failed(as_worker_error(error, "the executor"))

    def _returned(self, batch: JobBatch, result: SegmentResult) -> list[Outcome]:
        folders = _folders(batch)
        for slot, folder in folders.items():
            folder.unpack(result.files[slot])
        if result.paused:
            places = [x if slot in result.paused else None for slot, x in enumerate(batch.places)]
            files = {} if folders else result.files
            self.waiting.appendleft(
                _Remainder(JobBatch(batch.jobs, places), result.callback, files)
            )
        show_warnings(result.warnings)
        outcomes = []
        for outcome in result.outcomes:
            slot = batch.places.index(outcome.place)
            if outcome.run:
                outcome.run.directory = folders[slot].path if folders else None
            outcomes.append(outcome.received(batch.jobs[slot]))
        return outcomes


def train_on_executor(
    batches: Sequence[JobBatch], executor: concurrent.futures.Executor, stop: StopRequest
) -> Generator[Outcome]:
    """Train the batches in segments, so that an interruption or a lost worker costs at most one."""
    dispatcher = _Dispatcher(executor, batches)
    STOP_REQUESTS[dispatcher.name] = stop
    try:
        while (dispatcher.waiting or dispatcher.out) and not stop:
            dispatcher.send()
            yield from dispatcher.collect()
        dispatcher.cancel()
        while dispatcher.out and not stop.urgent:
            yield from dispatcher.collect()
    except BaseException:
        stop.request()  # a pool's threads end too
        raise
    finally:
        dispatcher.cancel()
        del STOP_REQUESTS[dispatcher.name]


def _whole(batch: JobBatch) -> _Remainder:
    jobs = [job._replace(callback=None) for job in batch.jobs]
    return _Remainder(JobBatch(jobs, batch.places), cloudpickle.dumps(batch.jobs[0].callback), {})


def _next_segment(remainder: _Remainder) -> Segment:
    batch = remainder.batch
    files: dict[int, Files] = {slot: {} for slot, place in enumerate(batch.places) if place}
    files |= {slot: folder.pack() for slot, folder in _folders(batch).items()}
    return Segment(batch, files | remainder.files, remainder.callback, current_settings())


def _folders(batch: JobBatch) -> dict[int, storage.RunFolder]:
    """By slot, of the runs that have one."""
    pairs = enumerate(zip(batch.jobs, batch.places, strict=True))
    return {i: storage.RunFolder(job.out) for i, (job, place) in pairs if place and job.out}
