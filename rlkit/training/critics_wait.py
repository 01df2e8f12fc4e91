"""The time in which a warm start's policy waits for its critics, spent on logs before the run."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array

from rlkit.algorithms import LearnerState
from rlkit.replay import Logs
from rlkit.runtime.interrupts import interruptible
from rlkit.runtime.xla import outer_jit
from rlkit.training.metrics import info_fields, nonfinite_error

_BLOCK = 64  # gradient steps, after which the policy is put back


def after_wait(algo: Any, state: LearnerState, logs: Logs, key: Array) -> LearnerState:
    """The state once its critics have made the wait's gradient steps, so that its policy is free.

    The run itself has not begun: its first update measures the logs' rewards, and counts as such.
    """
    if state.start is None:
        return state
    total = math.ceil(-jax.device_get(state.start.steps) * algo.replay_ratio)
    steady = jax.device_put(algo.replace(schedule_updates=None))
    learner = state
    with interruptible():
        for done in range(0, total, _BLOCK):
            span = jax.device_put((np.int32(done), np.int32(min(total - done, _BLOCK))))
            learner, info = _learn(steady, learner.replace(start=state.start), logs, key, *span)
            if error := nonfinite_error(info_fields(jax.device_get(info)), 0):
                raise error
    learnt = {name: getattr(learner, name) for name in ("params", "opt_state", "extra")}
    return state.replace(start=state.start._replace(steps=jax.device_put(np.float32(0))), **learnt)


@outer_jit
def _learn(
    algo: Any, state: LearnerState, logs: Logs, key: Array, done: Array, steps: Array
) -> tuple[LearnerState, Any]:
    return algo.update_on_logs(state, logs, jax.random.fold_in(key, done), steps)
