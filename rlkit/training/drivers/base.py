"""What the loop asks of a driver, and what all drivers share."""

import abc
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import jax
import numpy as np
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.runtime.devices import Placement
from rlkit.runtime.xla import outer_jit
from rlkit.training.drivers.batching import put_run, stack_runs, take_run
from rlkit.training.drivers.donation import is_donated
from rlkit.training.keys import seed_key, start_keys
from rlkit.training.metrics import Columns
from rlkit.training.spec import RunSpec


@outer_jit
def _first_state(algo: Algorithm, key: Array) -> LearnerState:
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


class Driver(abc.ABC):
    """Holds the learner states and the environments of a batch of runs, each in its slot.

    The runs differ only in floats and seeds.
    """

    _state: LearnerState  # of the whole batch, from `start` on

    def __init__(self, specs: Sequence[RunSpec], placement: Placement) -> None:
        self._specs = list(specs)
        self._size = len(specs)
        self._options = specs[0].options
        self._rollouts = self._options.rollouts
        self._placement = placement
        self._key = seed_key(stack_runs([spec.options.seed for spec in specs]))
        self._logs = placement.replicate(specs[0].logs)  # one copy for all the runs
        self._placed: Any = None

    def start(self, saved: Sequence[Saved | None]) -> list[bool]:
        """Begin or resume each run. False for one that has to resume from fresh episodes.

        By default there is one run, which has nothing but its learner state.
        """
        (one,) = saved
        state = one.state if one else _first_state(self._specs[0].algo, self._key)
        self._state = self._placement.replicate(state)
        return [True]

    @abc.abstractmethod
    def advance(self, updates: Mapping[int, int], count: int) -> dict[int, Columns]:
        """Make at least one update and at most `count`, and return each run's new rows.

        `updates` says how many each slot has made. What a slot that it omits holds is lost.
        It returns as soon as an update is not finite. If it raises, the states are as they were,
        but the failed update may have used up their replay buffers.
        """

    def state(self, slot: int, buffer: bool = True) -> LearnerState:
        """A run's learner state. Its replay buffer is valid until the next `advance`."""
        state = self._state
        if not buffer:
            state = state.replace(buffer=None)
        elif self.has_lost_buffers():  # the zeros stay on the host, where they take no RAM yet
            empty = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), state.buffer)
            state = state.replace(buffer=empty)
        return take_run(self._placement.local(state), slot, self._size)

    def has_lost_buffers(self) -> bool:
        """Whether a failed update has used up the replay buffers. `state` then gives empty ones."""
        return is_donated(self._state.buffer)

    def replace(self, slot: int, spec: RunSpec, state: LearnerState | None) -> None:
        """Give a run other floats, and perhaps another state, from its next update on."""
        self._specs[slot] = spec
        self._placed = None
        if state is not None:
            self._state = put_run(self._state, slot, self._size, self._placement.replicate(state))

    def snapshot(self, slot: int) -> Any:
        """A pytree that `start` can resume a run's episodes from, or None."""
        return None

    def outlives_episodes(self) -> bool:
        """Whether the environments hold state that resuming from a snapshot would lose."""
        return False

    def suspended(self, update: int) -> contextlib.AbstractContextManager[None]:
        """Inside this no instance of a host environment is open. They resume as from a snapshot."""
        return contextlib.nullcontext()

    def close(self) -> None:  # noqa: B027 (most drivers have none)
        """Close the environments and end the workers."""

    @abc.abstractmethod
    def _inputs(self) -> tuple[Any, ...]:
        """The arguments of an update that only `replace` changes."""

    def _placed_inputs(self) -> tuple[Any, ...]:
        """`_inputs` on the devices, where they stay until then."""
        self._placed = self._placed or self._placement.replicate(jax.device_put(self._inputs()))
        return self._placed
