"""A run at one update, to and from one file."""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rlkit import storage
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.algorithms.base import state_shapes
from rlkit.algorithms.state import WarmStart
from rlkit.errors import CheckpointError
from rlkit.storage.algorithms import older_scaling, with_scaling
from rlkit.storage.buffers import is_of_buffer, read_buffer
from rlkit.storage.migrations import migrate_arrays
from rlkit.storage.record import damage_named

Arrays = dict[str, np.ndarray]

# The files whose buffer is unread stay open, since a run that goes on deletes its old checkpoints.
_OPEN: weakref.WeakSet[storage.Archive] = weakref.WeakSet()
_MOST_OPEN = 100


@dataclasses.dataclass
class Checkpoint:
    """What a checkpoint holds. Its history and its ending need none of the user's code.

    Attributes:
        arrays: By today's names, without those of the replay buffer.
        identity: The run's, with its floats as they were then; None in format 1.
        is_pending: The last update's evaluation and callback are still to come.
        algo: Gives `state` and `best_state` their structure.
        archive: The file, from which the replay buffer is read.
    """

    arrays: Arrays
    history: Arrays
    stopped: str | None
    failure: str | None
    seconds: float
    identity: Any
    is_pending: bool
    algo: Any
    archive: storage.Archive

    @functools.cached_property
    def state_without_buffer(self) -> LearnerState:
        shapes = _saved_shapes(self.algo, self.arrays, "state").replace(buffer=None)
        return jax.device_put(storage.restore(shapes, self.arrays, "state"))

    @functools.cached_property
    def state(self) -> LearnerState:
        """The whole learner state. Only this reads the replay buffer."""
        learner = self.state_without_buffer
        shapes = state_shapes(self.algo).buffer
        if shapes is None and not any(map(is_of_buffer, self.archive.names)):
            return learner
        with contextlib.closing(self.archive.reopened()) as archive:
            buffer = read_buffer(shapes, archive)
        _OPEN.discard(self.archive)
        return learner.replace(buffer=buffer)

    @functools.cached_property
    def best_state(self) -> LearnerState | None:
        if not storage.subtree(self.arrays, "best"):
            return None
        shapes = _saved_shapes(self.algo, self.arrays, "best").for_acting()
        return jax.device_put(storage.restore(shapes, self.arrays, "best"))

    @property
    def changes(self) -> Arrays:
        """The floats that a callback has changed."""
        return storage.subtree(self.arrays, "changes")

    def snapshot(self, part: str = "") -> Arrays:
        return storage.subtree(self.arrays, f"driver/{part}".rstrip("/"))

    def fill(self, template: Any, part: str = "") -> Any:
        return storage.restore(template, self.arrays, f"driver/{part}".rstrip("/"))


def write_checkpoint(
    folder: storage.RunFolder,
    trees: Mapping[str, Any],
    history: Arrays,
    seconds: float,
    **header: Any,
) -> None:
    """Save the pytrees "state", "best", "driver" and "changes", with the history."""
    arrays = storage.flatten(list(history.values()), "history")
    for name, tree in trees.items():
        arrays |= storage.flatten(tree, name)
    header |= {"history": list(history), "comment": f"{seconds:.3f}"}
    folder.save(len(history["step"]), arrays, header)


def read_checkpoint(
    folder: storage.RunFolder,
    record: Mapping[str, Any],
    algo: Algorithm | None = None,
    resuming: bool = False,
) -> Checkpoint | None:
    """The newest whole checkpoint, or None without one. It must be of the run in `record`.

    For `resuming` it reads the replay buffer at once, so that damage there is found in time.
    """

    def read(path: Path) -> Checkpoint:
        archive = storage.Archive(path)
        if archive.header.get("id") != record.get("id"):
            raise CheckpointError(
                f"the newest checkpoint in {folder.path} is from another run than its run.json: "
                "move it out of the folder"
            )
        checkpoint = _checkpoint_in(archive, algo, path.parent)
        if resuming:
            _ = checkpoint.state
        return checkpoint

    return folder.load(read)


def _checkpoint_in(archive: storage.Archive, algo: Algorithm | None, place: Path) -> Checkpoint:
    header = archive.header
    arrays = {name: archive.read(name) for name in archive.names if not is_of_buffer(name)}
    if len(arrays) < len(archive.names) and len(_OPEN) < _MOST_OPEN:
        _OPEN.add(archive)
    else:
        archive.close()
    arrays = migrate_arrays(arrays, header["format"])
    with damage_named(place):
        history = {name: arrays[f"history/{i}"] for i, name in enumerate(header["history"])}
        rows = (len(history["step"]),)
        if any(x.shape != rows for x in (*history.values(), history["episode_return"])):
            raise TypeError("the columns of its history differ in length")
        if history["step"].dtype != np.int64 or not all(isinstance(n, str) for n in history):
            raise TypeError("its history needs text for names and int64 for steps")
    seconds = 0.0
    with contextlib.suppress(ValueError):  # format 1 has none
        seconds = float(header["comment"])
    return Checkpoint(
        arrays=arrays,
        history=history,
        stopped=header.get("stopped"),
        failure=header.get("failure"),
        seconds=seconds,
        identity=header.get("identity"),
        is_pending=bool(header.get("pending")),
        algo=algo,
        archive=archive,
    )


def require_checkpoint(
    folder: storage.RunFolder, record: Mapping[str, Any], algo: Algorithm | None = None
) -> Checkpoint:
    """Like `read_checkpoint`, but a folder without one is an error."""
    if (checkpoint := read_checkpoint(folder, record, algo)) is None:
        raise CheckpointError(f"{folder.path} has no checkpoint yet")
    return checkpoint


def read_agent(path: Path, algo: Algorithm, like: dict[str, Any]) -> tuple[Algorithm, Any]:
    """The algorithm that an `Agent`'s file belongs to, and its content, a dict like `like`."""
    arrays, header = storage.read_archive(path)
    arrays = migrate_arrays(arrays, header["format"])
    algo = with_scaling(algo, header.get("scaling") or older_scaling(algo, arrays))
    template = like | {"state": _saved_shapes(algo, arrays, "agent/state")}
    return algo, storage.restore(template, arrays, "agent")


def _saved_shapes(algo: Algorithm, arrays: Arrays, name: str) -> LearnerState:
    """The shapes of the learner state under `name`, which has a `start` if it began warm."""
    shapes = state_shapes(algo)
    if f"{name}/start/steps" not in arrays:
        return shapes
    policy = {network: shapes.params[network] for network in algo.model.policy_networks}
    steps: Any = jax.ShapeDtypeStruct((), np.float32)
    return shapes.replace(start=WarmStart(steps, policy))
