"""In an executor's worker: one segment of a batch, which ends at its runs' next checkpoint."""

import contextlib
import os
import tempfile
import time
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import jax

from rlkit.runtime.interrupts import StopRequest
from rlkit.runtime.relay import Relayed, recording_warnings
from rlkit.runtime.settings import in_thread
from rlkit.storage import RunFolder
from rlkit.training.sweeps.batches import Jobs, Outcome, train_here
from rlkit.training.tracker import Tracker

STARTING_SHARE = 0.1  # of a segment's time: one that is slow to start is longer
INEXACT_SECONDS = 1800.0  # the length of a segment whose end cuts episodes short

Files = dict[int, dict[str, bytes]]  # the content of each run's folder, by its slot

# Of the sweeps under way in this process, by their names. A pool's threads find theirs here.
STOP_REQUESTS: Any = weakref.WeakValueDictionary()


class Segment(NamedTuple):
    """What a worker is sent.

    Attributes:
        jobs: Without their callback.
        files: Of the runs that have begun.
        callback: Pickled, as the last segment left it.
        settings: Of JAX.
        attempt: It rises each time that the worker is lost.
    """

    jobs: Jobs
    files: Files
    callback: bytes
    settings: dict[str, Any]
    attempt: int = 1


class SegmentResult(NamedTuple):
    """What it sends back. The runs without an outcome are paused, unless it `was_stopped`."""

    outcomes: list[Outcome]
    files: Files
    callback: bytes
    warnings: list[Relayed]
    was_stopped: bool


def train_segment(parcel: bytes, sweep_name: str, call_name: str) -> bytes:
    """From a pickled `Segment` to a pickled `SegmentResult`, in folders of this machine."""
    with contextlib.ExitStack() as stack:
        stop = STOP_REQUESTS.get(sweep_name)
        caught = []
        if stop is None:  # the sweep is another process's
            # Other workers may share this one's GPU, most of whose RAM JAX would take as it starts.
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
            stop = stack.enter_context(StopRequest())
            caught = stack.enter_context(recording_warnings())
        root = stack.enter_context(tempfile.TemporaryDirectory(prefix=f"rlkit-{call_name}-"))
        segment = cloudpickle.loads(parcel)
        callback = cloudpickle.loads(segment.callback)
        with in_thread(segment.settings):
            outcomes, files = _train(segment, callback, root, stop)
    pickled = segment.callback
    with contextlib.suppress(Exception):  # it may have opened something that cannot travel
        pickled = cloudpickle.dumps(callback)
    return cloudpickle.dumps(SegmentResult(outcomes, files, pickled, caught, bool(stop)))


def pack_folders(jobs: Jobs) -> Files:
    """The content of the folder of each job that has one."""
    return {job.slot: RunFolder(job.out).pack() for job in jobs if job.out}


def unpack_folders(jobs: Jobs, files: Files) -> None:
    """Move its entry of `files` into the folder of each job that has one."""
    for job in jobs:
        if job.out:
            RunFolder(job.out).unpack(files.pop(job.slot, {}))


def _train(
    segment: Segment, callback: Any, root: str, stop: StopRequest
) -> tuple[list[Outcome], Files]:
    """Resume the runs in folders under `root`. Returns the files too, if they are needed."""
    jobs = []
    for job in segment.jobs:
        out = Path(root, str(job.slot))
        jobs.append(job._replace(out=out, resume=True, callback=callback, should_pause=_Pauses()))
    unpack_folders(jobs, segment.files)
    is_saved = segment.jobs[0].out is not None
    outcomes = [x.for_sending() for x in train_here(jobs, stop, keeps_buffers=not is_saved)]
    has_paused = len(outcomes) < len(jobs)
    return outcomes, pack_folders(jobs) if is_saved or has_paused else {}


class _Pauses:
    """Says whether a run pauses: at a checkpoint that is due, unless that would change the run."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._starting_seconds = 0.0  # until its first update
        self._is_possible = True

    def __call__(self, tracker: Tracker) -> bool:
        seconds = time.monotonic() - self._began
        self._starting_seconds = self._starting_seconds or seconds
        is_time = tracker.files.is_overdue and seconds > self._starting_seconds / STARTING_SHARE
        if not (self._is_possible and (is_time or tracker.is_checkpoint_due)):
            return False
        driver = tracker.driver
        resumes_exactly = tracker.is_exact and jax.tree.leaves(driver.snapshot(tracker.slot))
        if not resumes_exactly and seconds < INEXACT_SECONDS:
            return False
        self._is_possible = not driver.outlives_episodes()
        return self._is_possible
