"""A run at one update, to and from one file."""

import contextlib
import functools
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.algorithms.base import state_shapes
from rlkit.algorithms.state import WarmStart
from rlkit.errors import CheckpointError
from rlkit.storage.algorithms import older_scaling, with_scaling
from rlkit.storage.archive import Archive, Arrays, damage_named, read_archive
from rlkit.storage.buffers import is_of_buffer, read_buffer
from rlkit.storage.folder import RunFolder
from rlkit.storage.migrations import migrate_arrays
from rlkit.storage.record import Record
from rlkit.storage.trees import flatten, restore, subtree

# The files whose buffer is unread stay open, since a run that goes on deletes its old checkpoints.
_OPEN: weakref.WeakSet[Archive] = weakref.WeakSet()
_MOST_OPEN = 100


class Checkpoint:
    """What a checkpoint holds. Its history and its ending need none of the user's code.

    Attributes:
        algo: Gives `state` and `best_state` their structure.
        arrays: By today's names, without those of the replay buffer.
        changes: The floats that a callback has changed.
        identity: The run's, with its floats as they were then; None in format 1.
        is_pending: The last update's evaluation and callback are still to come.
    """

    def __init__(self, archive: Archive, algo: Any) -> None:
        arrays = {name: archive.read(name) for name in archive.names if not is_of_buffer(name)}
        self._archive = archive
        self._has_buffer = len(arrays) < len(archive.names)
        if self._has_buffer and len(_OPEN) < _MOST_OPEN:
            _OPEN.add(archive)
        else:
            archive.close()

        header = archive.header
        self.algo = algo
        self.arrays = migrate_arrays(arrays, header["format"])
        self.history = _history(header["history"], self.arrays)
        self.changes = subtree(self.arrays, "changes")
        self.stopped = header.get("stopped")
        self.failure = header.get("failure")
        self.identity = header.get("identity")
        self.is_pending = bool(header.get("pending"))
        self.seconds = 0.0
        with contextlib.suppress(ValueError):  # format 1 has none
            self.seconds = float(header["comment"])

    @functools.cached_property
    def state_without_buffer(self) -> LearnerState:
        shapes = _saved_shapes(self.algo, self.arrays, "state").replace(buffer=None)
        return jax.device_put(restore(shapes, self.arrays, "state"))

    @functools.cached_property
    def state(self) -> LearnerState:
        """The whole learner state. Only this reads the replay buffer."""
        learner = self.state_without_buffer
        shapes = state_shapes(self.algo).buffer
        if shapes is None and not self._has_buffer:
            return learner
        with contextlib.closing(self._archive.reopened()) as archive:
            buffer = read_buffer(shapes, archive)
        _OPEN.discard(self._archive)
        return learner.replace(buffer=buffer)

    @functools.cached_property
    def best_state(self) -> LearnerState | None:
        if not subtree(self.arrays, "best"):
            return None
        shapes = _saved_shapes(self.algo, self.arrays, "best").for_acting()
        return jax.device_put(restore(shapes, self.arrays, "best"))

    def snapshot(self, part: str = "") -> Arrays:
        return subtree(self.arrays, f"driver/{part}".rstrip("/"))

    def fill(self, template: Any, part: str = "") -> Any:
        return restore(template, self.arrays, f"driver/{part}".rstrip("/"))


def _history(names: list[str], arrays: Arrays) -> Arrays:
    history = {name: arrays[f"history/{i}"] for i, name in enumerate(names)}
    rows = (len(history["step"]),)
    if any(x.shape != rows for x in (*history.values(), history["episode_return"])):
        raise TypeError("the columns of its history differ in length")
    if history["step"].dtype != np.int64 or not all(isinstance(name, str) for name in names):
        raise TypeError("its history needs text for names and int64 for steps")
    return history


def write_checkpoint(
    folder: RunFolder, trees: Mapping[str, Any], history: Arrays, seconds: float, **header: Any
) -> None:
    """Save the pytrees "state", "best", "driver" and "changes", with the history."""
    arrays = flatten(list(history.values()), "history")
    for name, tree in trees.items():
        arrays |= flatten(tree, name)
    header |= {"history": list(history), "comment": f"{seconds:.3f}"}
    folder.save(len(history["step"]), arrays, header)


def read_checkpoint(
    folder: RunFolder, record: Record, algo: Algorithm | None = None, resuming: bool = False
) -> Checkpoint | None:
    """The newest whole checkpoint, or None without one. It must be of the run in `record`.

    For `resuming` it reads the replay buffer at once, so that damage there is found in time.
    """

    def read(path: Path) -> Checkpoint:
        archive = Archive(path)
        if archive.header.get("id") != record.get("id"):
            raise CheckpointError(
                f"the newest checkpoint in {folder.path} is from another run than its run.json: "
                "move it out of the folder"
            )
        with damage_named(path):
            checkpoint = Checkpoint(archive, algo)
        if resuming:
            _ = checkpoint.state
        return checkpoint

    return folder.load(read)


def require_checkpoint(
    folder: RunFolder, record: Record, algo: Algorithm | None = None
) -> Checkpoint:
    """Like `read_checkpoint`, but a folder without one is an error."""
    if checkpoint := read_checkpoint(folder, record, algo):
        return checkpoint
    raise CheckpointError(f"{folder.path} has no checkpoint yet")


def read_agent(path: Path, algo: Algorithm, like: dict[str, Any]) -> tuple[Algorithm, Any]:
    """The algorithm that an `Agent`'s file belongs to, and its content, a dict like `like`."""
    arrays, header = read_archive(path)
    arrays = migrate_arrays(arrays, header["format"])
    algo = with_scaling(algo, header.get("scaling") or older_scaling(algo, arrays))
    template = like | {"state": _saved_shapes(algo, arrays, "agent/state")}
    return algo, restore(template, arrays, "agent")


def _saved_shapes(algo: Algorithm, arrays: Arrays, name: str) -> LearnerState:
    """The shapes of the learner state under `name`, which has a `start` if it began warm."""
    shapes = state_shapes(algo)
    if f"{name}/start/steps" not in arrays:
        return shapes
    policy = {network: shapes.params[network] for network in algo.model.policy_networks}
    steps: Any = jax.ShapeDtypeStruct((), np.float32)
    return shapes.replace(start=WarmStart(steps, policy))
