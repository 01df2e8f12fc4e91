"""Training on a dataset: updates without rollouts."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.replay import Logs
from rlkit.runtime.devices import Placement, constrain
from rlkit.runtime.interrupts import interruptible
from rlkit.runtime.xla import outer_jit
from rlkit.training.drivers.base import Driver, Saved, first_state
from rlkit.training.episodes import Totals
from rlkit.training.keys import seed_key, update_keys
from rlkit.training.metrics import Columns, history_row
from rlkit.training.spec import RunSpec


@outer_jit
def _update(
    state: LearnerState, algo: Algorithm, logs: Logs, key: Array, steps: Array, index: Array
) -> tuple[LearnerState, dict[str, Array]]:
    rate = algo.learning_rate_at(state.updates)
    key, _ = update_keys(key, index, 1)
    state, info = algo.update_on_logs(state, logs, key, steps)
    nothing = jnp.float32(0)
    totals = Totals(steps, jnp.int32(0), nothing, nothing, signals={}, finals={})
    return constrain((state, history_row(algo, totals, info, rate)), split=False)


class LogsDriver(Driver):
    """One run, whose steps are gradient steps. A replay buffer stays empty, and is set aside."""

    _state: LearnerState
    _buffer: Any

    def __init__(self, specs: Sequence[RunSpec], placement: Placement) -> None:
        (self._spec,) = specs
        self._placement = placement
        self._key = seed_key(self._spec.options.seed)

    def start(self, saved: Sequence[Saved | None]) -> list[bool]:
        (one,) = saved
        self.replace(0, self._spec, one.state if one else first_state(self._spec.algo, self._key))
        return [True]

    def advance(self, updates: Mapping[int, int], count: int) -> dict[int, Columns]:
        placement = self._placement
        index = placement.replicate(np.uint32(updates[0]))
        with placement.context(), interruptible():
            state, row = _update(self._state, *self._fixed, index)
            row = jax.device_get(placement.local(row))
        self._state = state
        return {0: {name: x[None] for name, x in row.items()}}

    def state(self, slot: int, buffer: bool = True) -> LearnerState:
        return self._placement.local(self._state).replace(buffer=self._buffer)

    def has_lost_buffers(self) -> bool:
        return False

    def replace(self, slot: int, spec: RunSpec, state: LearnerState | None) -> None:
        steps = np.int32(spec.options.steps_per_update)
        fixed = spec.algo, spec.env.logs, self._key, steps
        self._fixed = self._placement.replicate(jax.device_put(fixed))
        if state is not None:
            self._buffer = state.buffer
            self._state = self._placement.replicate(state.replace(buffer=None))

    def snapshot(self, slot: int) -> None:
        """There are no episodes under way."""
