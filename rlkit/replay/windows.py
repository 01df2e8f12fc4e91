"""What a learner computes from the windows that `Replay.sample` draws."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rlkit.trajectory import Trajectory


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
