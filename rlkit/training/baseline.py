"""What chance alone gets on a task, to hold a trained policy's return against."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit import envs
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.algorithms.base import state_shapes
from rlkit.distributions import Distribution
from rlkit.networks.actions import bounded_components
from rlkit.training.api import evaluate
from rlkit.training.drivers.acting import with_zeros


class _Random(Algorithm):
    """With weights of 0, its choices are even and its Gaussian is the standard one."""

    def explore(self, state: LearnerState, policy: Distribution, key: Array) -> tuple[Array, Array]:
        action, log_prob = super().explore(state, policy, key)
        space: Any = self.model.action_space
        if self.model.is_continuous:
            uniform = jax.scipy.special.erf(action / np.float32(np.sqrt(2)))  # in [-1, 1]
            action = jnp.where(bounded_components(space).reshape(1, -1), uniform, action)
        return action, log_prob


def random_returns(env: Any, **options: Any) -> np.ndarray:
    """The returns `[episodes]` of actions that are drawn evenly from those that are allowed.

    A component without bounds is standard normal. The `options` are `episodes`, `seed`,
    `max_steps` and `num_envs`, as in `rlkit.evaluate`.
    """
    env = envs.make(env)
    algo = _Random.for_env(
        env,
        network="mlp",
        hidden=(),
        value_network="shared",
        normalize_observations=False,
        scale_rewards=False,
    )
    state = with_zeros(state_shapes(algo).for_acting())
    return evaluate(algo, state, env, deterministic=False, **options)
