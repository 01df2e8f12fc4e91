"""What a learner computes from the windows that `Replay.sample` draws."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rlkit.pytrees import take
from rlkit.trajectory import Trajectory

_STEP = ("action", "log_prob", "reward", "terminated")


def n_step_returns(window: Trajectory, gamma: ArrayLike) -> tuple[Array, Array]:
    """The two terms of the target `reward + discount * V(window.observation[-1])`, each `[B]`.

    For a window with k valid steps, `reward` is r_0 + gamma r_1 + ... + gamma^(k-1) r_(k-1), and
    `discount` is gamma^k, or 0 after a termination.
    """
    gamma = jnp.float32(gamma)
    valid = window.valid
    delays = jnp.arange(len(valid), dtype=jnp.float32)[:, None]
    reward = jnp.sum(gamma**delays * jnp.where(valid, window.reward, 0), 0)
    length = valid.sum(0, dtype=jnp.float32)
    return reward, jnp.where(window.terminated.any(0), 0, gamma**length)


def steps_from(window: Trajectory, start: Any, length: int, count: Any = None) -> Trajectory:
    """Each window's steps from `start` on, or `count` of them, padded or cut to `length`."""
    steps = len(window.reward)
    end = steps if count is None else jnp.minimum(start + count, steps)
    times = start + jnp.arange(length + 1)
    rows = jnp.minimum(times, end)
    is_past_end = (times > end)[:, None]
    own = take({name: getattr(window, name) for name in _STEP}, jnp.minimum(rows[:-1], steps - 1))
    own["terminated"] &= ~is_past_end[1:]
    observation = take(window.observation, rows)
    return Trajectory(observation, first=window.first[rows] | is_past_end, **own)
