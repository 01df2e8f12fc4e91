"""Training on a dataset: updates without rollouts."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.pytrees import take
from rlkit.replay import Logs
from rlkit.runtime.devices import WHOLE, constrain
from rlkit.runtime.interrupts import interruptible
from rlkit.runtime.xla import outer_jit
from rlkit.training.drivers.base import Driver
from rlkit.training.episodes import Totals
from rlkit.training.keys import update_keys
from rlkit.training.metrics import Columns, history_row


@outer_jit
def _update(
    state: LearnerState, algo: Algorithm, logs: Logs, key: Array, steps: Array, index: Array
) -> tuple[LearnerState, dict[str, Array]]:
    rate = algo.learning_rate_at(state.updates)
    key, _ = update_keys(key, index, 1)
    state, info = algo.update_on_logs(state, logs, key, steps)
    nothing = jnp.float32(0)
    totals = Totals(steps, jnp.int32(0), nothing, nothing, signals={})
    return constrain((state, history_row(algo, totals, info, rate)), WHOLE)


class LogsDriver(Driver):
    """One run, whose steps are gradient steps. A replay buffer stays empty, and is set aside."""

    def advance(self, updates: Mapping[int, int], count: int) -> dict[int, Columns]:
        placement = self._placement
        inputs = self._placed_inputs()
        index = placement.replicate(np.uint32(updates[0]))
        with placement.context(), interruptible():
            state, row = _update(self._state.replace(buffer=None), *inputs, index)
            row = jax.device_get(placement.local(row))
        self._state = state.replace(buffer=self._state.buffer)
        return {0: take(row, None)}

    def _inputs(self) -> tuple[Any, ...]:
        (spec,) = self._specs
        return spec.algo, spec.env.logs, self._key, np.int32(spec.options.steps_per_update)
