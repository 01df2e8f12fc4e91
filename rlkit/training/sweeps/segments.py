"""In an executor's worker: one segment of a batch, which ends at its runs' next checkpoint."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from rlkit import storage
from rlkit.runtime.interrupts import StopRequest
from rlkit.runtime.relay import Relayed, recording_warnings
from rlkit.runtime.settings import in_thread
from rlkit.training.sweeps.batches import JobBatch, Outcome, train_here

Files = dict[str, bytes]

# Of the sweeps that this process has started, by their names. A pool's threads find theirs here.
STOP_REQUESTS: dict[str, StopRequest] = {}


class Segment(NamedTuple):
    """What a worker is sent.

    Attributes:
        batch: Its jobs have no callback.
        files: By slot, the content of each run's folder.
        callback: Pickled, as the last segment left it.
        settings: Of JAX.
    """

    batch: JobBatch
    files: dict[int, Files]
    callback: bytes
    settings: dict[str, Any]


class SegmentResult(NamedTuple):
    """What it sends back. The runs in the slots `paused` have no outcome yet."""

    outcomes: list[Outcome]
    paused: list[int]
    files: dict[int, Files]
    callback: bytes
    warnings: list[Relayed]


def train_segment(parcel: bytes, sweep_name: str, call_name: str) -> bytes:
    """From a pickled `Segment` to a pickled `SegmentResult`, in folders of this machine."""
    with (
        _surroundings(sweep_name) as (stop, caught),
        tempfile.TemporaryDirectory(prefix=f"rlkit-{call_name}-") as root,
    ):
        segment = cloudpickle.loads(parcel)
        with in_thread(segment.settings):
            result = _train(segment, Path(root), stop)
    return cloudpickle.dumps(result._replace(warnings=caught))


@contextlib.contextmanager
def _surroundings(sweep_name: str) -> Iterator[tuple[StopRequest, list[Relayed]]]:
    """The request to stop, and the list for the warnings that the sweep's caller cannot see."""
    if sweep_name in STOP_REQUESTS:
        yield STOP_REQUESTS[sweep_name], []
        return
    # Other workers may share this one's GPU, most of whose RAM JAX would take as it starts.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with StopRequest() as stop, recording_warnings() as caught:
        yield stop, caught


def _train(segment: Segment, root: Path, stop: StopRequest) -> SegmentResult:
    callback = cloudpickle.loads(segment.callback)
    jobs = [
        job._replace(out=root / str(slot), resume=True, callback=callback, is_segment=True)
        for slot, job in enumerate(segment.batch.jobs)
    ]
    folders = {slot: storage.RunFolder(root / str(slot)) for slot in segment.files}
    for slot, folder in folders.items():
        folder.unpack(segment.files[slot])
    is_saved = segment.batch.jobs[0].out is not None
    ended, paused = [], []
    for outcome in train_here(segment.batch._replace(jobs=jobs), None, stop, not is_saved):
        if outcome.run and outcome.run.stopped == "interrupted" and not (stop or outcome.error):
            paused.append(segment.batch.places.index(outcome.place))
        else:
            ended.append(outcome.for_sending())
    files = {slot: x.pack() for slot, x in folders.items() if is_saved or slot in paused}
    pickled = segment.callback
    with contextlib.suppress(Exception):  # it may have opened something that cannot travel
        pickled = cloudpickle.dumps(callback)
    return SegmentResult(ended, paused, files, pickled, warnings=[])
