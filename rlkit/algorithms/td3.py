"""Twin delayed deterministic policy gradients (Fujimoto et al., 2018)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.common.sample import Sample
from rlkit.algorithms.common.twin_critics import TwinCritics
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.state import LearnerState
from rlkit.distributions import Deterministic, Distribution
from rlkit.hyperparameters import setting
from rlkit.pytrees import Params
from rlkit.trajectory import Trajectory

_WARM_NOISE = 0.5
_SATURATED = 2.0  # before tanh, which makes it 96% of the way to a bound
_BELOW_ONE = 1 - 1e-7


class TD3(TwinCritics):
    """TD3 for a bounded `Box` of actions. Noise is in the units of actions scaled to [-1, 1].

    Example:
        >>> TD3.for_env("Pendulum-v1", hidden=(64, 64)).policy_delay
        2
    """

    model_defaults: ClassVar = {"hidden": (256, 256), "activation": "relu", "head": "deterministic"}
    distribution = Deterministic

    exploration_noise: float = setting(
        default=0.1, at_least=0, help="standard deviation of the noise on the actions taken"
    )
    target_noise: float = setting(
        default=0.2, at_least=0, help="standard deviation of the noise on the target's actions"
    )
    target_noise_clip: float = setting(
        default=0.5, at_least=0, help="largest noise on the target's actions"
    )
    saturation_penalty: float = setting(
        default=0.01,
        at_least=0,
        help="weight of a loss that keeps actions from sticking at a bound",
    )

    def explore(self, state: LearnerState, policy: Distribution, key: Array) -> tuple[Array, Array]:
        action = policy.mode()
        noise_key, uniform_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, action.shape, action.dtype)
        uniform = jax.random.uniform(uniform_key, action.shape, action.dtype, -1, 1)
        # The critics of a warm start can learn what other actions do only if some are taken.
        size = jnp.maximum(self.exploration_noise, _WARM_NOISE * (1 - self.warmup_progress(state)))
        noisy = jnp.clip(action + jnp.float32(size) * noise, -1, 1)
        return jnp.where(self.is_warming_up(state), uniform, noisy), jnp.zeros_like(action[..., 0])

    def critic_loss(
        self, params: Params, state: LearnerState, sample: Sample, key: Array
    ) -> tuple[Array, Parts]:
        """Each critic's squared error against r + discount * min Q'(s', pi'(s') + noise)."""
        weights = self.target_params(state)
        after = sample.next_observation
        action = sample.policy(weights, after).mode()
        bound = jnp.float32(self.target_noise_clip)
        noise = jnp.float32(self.target_noise) * jax.random.normal(key, action.shape, action.dtype)
        action = jnp.clip(action + noise.clip(-bound, bound), -1, 1)
        next_value = self.lowest(sample.critics(weights, after, action), key)
        q = sample.critics(params, sample.observation, sample.action)
        return sample.critic_error(q, next_value)

    def policy_loss(
        self, params: Params, state: LearnerState, sample: Sample
    ) -> tuple[Array, Parts]:
        """-Q(s, pi(s)), by the first critic."""
        action = sample.policy(params, sample.observation).mode()
        value = sample.mean(sample.critics(state.params, sample.observation, action)[0])
        # Near a bound tanh passes almost no gradient, so an action that got there could not return.
        before_tanh = jnp.arctanh(jnp.abs(action).clip(0, _BELOW_ONE))
        saturation = sample.mean(jnp.square(jnp.maximum(before_tanh - _SATURATED, 0)).sum(-1))
        penalty = self.saturation_penalty * saturation + self.departure(params, state, sample)
        return penalty - value, {}

    def gradient_step(
        self, state: LearnerState, sample: Sample, key: Array
    ) -> tuple[LearnerState, Parts]:
        state, critic = self.descend("critics", self.critic_loss, state, sample, key)
        state, actor = self.delayed_step(self.policy_loss, state, sample)
        return state, Info.of(critic, actor)


def td3_update(
    td3: TD3, state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, Info]:
    """Store the trajectory, and make `TD3.gradient_step` on each replayed minibatch."""
    return TwinCritics.update(td3, state, trajectory, key)
