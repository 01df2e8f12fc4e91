"""A sweep's batches on an executor, whose workers share no files with this process."""

import concurrent.futures
import contextlib
import tempfile
import uuid
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from rlkit import storage
from rlkit.errors import InputError, InputTypeError, import_extra
from rlkit.training.runtime.interrupts import StopRequest
from rlkit.training.runtime.settings import current_settings, in_thread
from rlkit.training.runtime.workers import as_worker_error
from rlkit.training.sweeps.scheduler import POLL_SECONDS, Batch, Outcome, received, run_elsewhere

_ATTEMPTS = 3  # of a batch whose worker was lost
_CONNECTING_SECONDS = 5


@contextlib.contextmanager
def opened(executor: Any) -> Iterator[Any]:
    """An executor or None as it is, and one for a Dask client or a Dask scheduler's address."""
    with contextlib.ExitStack() as stack:
        if isinstance(address := executor, str):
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
        yield executor


def run_on_executor(
    batches: Sequence[Batch], executor: concurrent.futures.Executor, stop: StopRequest
) -> Generator[Outcome]:
    """Submit each batch with its runs' files, and write those that come back.

    A request to stop cancels the batches under way, whose runs keep the files that they had.
    """
    busy: dict[concurrent.futures.Future, tuple[Batch, int]] = {}

    def submit(batch: Batch, attempt: int) -> None:
        files = {i: folder.pack() for i, folder in _folders(batch).items()}
        parcel = cloudpickle.dumps((batch, files, current_settings()))
        try:
            # Dask answers a call that it has seen from its memory, even with a failure.
            future = executor.submit(_work, parcel, uuid.uuid4().hex)
        except concurrent.futures.BrokenExecutor as error:
            (future := concurrent.futures.Future()).set_exception(error)
        busy[future] = batch, attempt

    try:
        for batch in batches:
            submit(batch, 1)
        while busy and not stop:
            for future in concurrent.futures.wait(busy, POLL_SECONDS, "FIRST_COMPLETED").done:
                batch, attempt = busy.pop(future)
                try:
                    answer = future.result()
                except Exception as error:  # a run's own error is no exception, but an outcome
                    if attempt < _ATTEMPTS:
                        submit(batch, attempt + 1)
                    else:
                        lost = as_worker_error(error, "the executor")
                        yield from (Outcome(place, None, lost) for place in batch.places if place)
                else:
                    yield from _unpacked(batch, *cloudpickle.loads(answer))
    finally:
        for future in busy:
            future.cancel()


def _folders(batch: Batch) -> dict[int, storage.RunFolder]:
    """By slot, of the runs that have one."""
    pairs = enumerate(zip(batch.jobs, batch.places, strict=True))
    return {i: storage.RunFolder(job.out) for i, (job, place) in pairs if place and job.out}


def _work(parcel: bytes, name: str) -> bytes:
    """In a worker: train the batch in folders of this machine."""
    batch, files, settings = cloudpickle.loads(parcel)
    with tempfile.TemporaryDirectory(prefix=f"rlkit-{name}-") as root, in_thread(settings):
        jobs = [x._replace(out=x.out and Path(root, str(i))) for i, x in enumerate(batch.jobs)]
        folders = _folders(batch := batch._replace(jobs=jobs))
        for slot, folder in folders.items():
            folder.unpack(files[slot])
        outcomes = run_elsewhere(batch)
        return cloudpickle.dumps((outcomes, {i: folder.pack() for i, folder in folders.items()}))


def _unpacked(batch: Batch, outcomes: list[Outcome], files: dict[int, Any]) -> Iterator[Outcome]:
    folders = _folders(batch)
    for outcome in outcomes:
        if folder := folders.get(slot := batch.places.index(outcome.place)):
            folder.unpack(files[slot])
        if outcome.run:
            outcome.run.directory = folder.path if folder else None
        yield received(batch.jobs[slot], outcome)
