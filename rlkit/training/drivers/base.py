"""What the loop asks of a driver."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.runtime.xla import outer_jit
from rlkit.training.keys import start_keys
from rlkit.training.metrics import Columns
from rlkit.training.spec import RunSpec


@outer_jit
def first_state(algo: Algorithm, key: Array) -> LearnerState:
    """The learner state of the run whose key this is, before its first update."""
    weights_key, _ = start_keys(key)
    return algo.init(weights_key)


class Saved(Protocol):
    """A run to resume: its state, its history, and the arrays of its driver's `snapshot`."""

    @property
    def state(self) -> LearnerState: ...

    @property
    def history(self) -> Mapping[str, np.ndarray]: ...

    def snapshot(self, part: str = "") -> dict[str, np.ndarray]:
        """The arrays of the snapshot, or of one part of it; none if it was not saved."""

    def fill(self, template: Any, part: str = "") -> Any:
        """That part as a pytree, which must have the shapes and dtypes of `template`."""


class Driver(Protocol):
    """Holds the learner states and the environments of a batch of runs, each in its slot.

    The runs differ only in floats and seeds.
    """

    def start(self, saved: Sequence[Saved | None]) -> list[bool]:
        """Begin or resume each run. False for one that has to resume from fresh episodes."""

    def advance(self, updates: Mapping[int, int], count: int) -> dict[int, Columns]:
        """Make at least one update and at most `count`, and return each run's new rows.

        `updates` says how many each slot has made. What a slot that it omits holds is lost.
        It returns as soon as an update is not finite. If it raises, the states are as they were,
        but the failed update may have used up their replay buffers.
        """

    def state(self, slot: int, buffer: bool = True) -> LearnerState:
        """A run's learner state. Its replay buffer is valid until the next `advance`."""

    def has_lost_buffers(self) -> bool:
        """Whether a failed update has used up the replay buffers. `state` then gives empty ones."""

    def replace(self, slot: int, spec: RunSpec, state: LearnerState | None) -> None:
        """Give a run other floats, and perhaps another state, from its next update on."""

    def snapshot(self, slot: int) -> Any:
        """A pytree that `start` can resume a run's episodes from, or None."""

    def outlives_episodes(self) -> bool:
        """Whether the environments hold state that resuming from a snapshot would lose."""
        return False

    def suspended(self, update: int) -> contextlib.AbstractContextManager[None]:
        """Inside this no instance of a host environment is open. They resume as from a snapshot."""
        return contextlib.nullcontext()

    def close(self) -> None:
        """Close the environments and end the workers."""
