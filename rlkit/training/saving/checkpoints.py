"""A run at one update, to and from one file."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rlkit import storage
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.algorithms.state import WarmStart
from rlkit.errors import CheckpointError
from rlkit.training.runtime.ram import state_shapes
from rlkit.training.saving.algorithms import older_scaling, with_scaling
from rlkit.training.saving.buffers import padded
from rlkit.training.saving.migrations import migrate_arrays
from rlkit.training.saving.record import damage_named

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass
class Checkpoint:
    """What a checkpoint holds. Its history and its ending need none of the user's code.

    Attributes:
        arrays: By today's names.
        identity: The run's, with its floats as they were then; None in format 1.
        is_pending: The last update's evaluation and callback are still to come.
        algo: Gives `state` and `best_state` their structure.
    """

    arrays: Arrays
    history: Arrays
    stopped: str | None
    failure: str | None
    seconds: float
    identity: Any
    is_pending: bool
    algo: Any = None

    @functools.cached_property
    def state(self) -> LearnerState:
        shapes = _saved_shapes(self.algo, self.arrays, "state")
        return jax.device_put(storage.restore(shapes, padded(shapes, self.arrays), "state"))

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
    folder: storage.RunFolder, record: Mapping[str, Any], algo: Algorithm | None = None
) -> Checkpoint | None:
    """The newest whole checkpoint, or None without one. It must be of the run in `record`."""
    if (content := folder.load()) is None:
        return None
    arrays, header, seconds = migrate_arrays(content[0], content[1]["format"]), content[1], 0.0
    if header.get("id") != record.get("id"):
        raise CheckpointError(
            f"the newest checkpoint in {folder.path} is from another run than its run.json: "
            "move it out of the folder"
        )
    with damage_named(folder.path / "checkpoints"):
        history = {name: arrays[f"history/{i}"] for i, name in enumerate(header["history"])}
        rows = (len(history["step"]),)
        if any(x.shape != rows for x in (*history.values(), history["episode_return"])):
            raise TypeError("the columns of its history differ in length")
        if history["step"].dtype != np.int64 or not all(isinstance(n, str) for n in history):
            raise TypeError("its history needs text for names and int64 for steps")
    with contextlib.suppress(ValueError):  # format 1 has none
        seconds = float(header["comment"])
    ending = header.get("stopped"), header.get("failure")
    return Checkpoint(
        arrays, history, *ending, seconds, header.get("identity"), bool(header.get("pending")), algo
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
