"""Soft actor-critic (Haarnoja et al., 2018), with a learned or a fixed temperature."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.common.sample import Sample
from rlkit.algorithms.common.sgd import apply_gradient
from rlkit.algorithms.common.twin_critics import TwinCritics
from rlkit.algorithms.common.validation import refuse_idle
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.state import LearnerState
from rlkit.distributions import Distribution, SquashedGaussian
from rlkit.hyperparameters import setting
from rlkit.pytrees import Params
from rlkit.trajectory import Trajectory

_EDGE = 1 - 1e-6


class SAC(TwinCritics):
    """SAC for a bounded `Box` of actions. Entropies are those of actions scaled to [-1, 1].

    Example:
        >>> SAC.for_env("Pendulum-v1", hidden=(64, 64)).model.scale_actions
        True
    """

    model_defaults: ClassVar = {
        "hidden": (256, 256),
        "activation": "relu",
        "head": "squashed_state_dependent_std",
    }
    default_layer_norm = True
    distribution = SquashedGaussian
    kept_extra: ClassVar = {"transitions": None, "log_temperature": "temperature"}

    batch_size: int = 128
    n_step: int | None = None
    tau: float = 0.02
    temperature: float = setting(
        default=0.02, above=0, help="weight of the entropy; where it starts, if it is learned"
    )
    learn_temperature: bool = setting(
        default=True, help="adjust the temperature so that the entropy nears its target"
    )
    target_entropy: float | None = setting(
        default=None, help="entropy to keep; none for minus the count of an action's numbers"
    )

    def check(self) -> None:
        super().check()
        if not self.learn_temperature:
            refuse_idle(self, "target_entropy", "with learn_temperature=False")

    def init_optimizer(self, params: Params) -> Any:
        temperature = self.optimizer_at(jnp.int32(0)).init(jnp.float32(0))
        return super().init_optimizer(params) | {"temperature": temperature}

    def init_extra(self, params: Params) -> dict[str, Any]:
        return {"log_temperature": jnp.log(jnp.float32(self.temperature))}

    def target_networks(self) -> list[str]:
        return self.optimizer_groups()["critics"]

    def explore(self, state: LearnerState, policy: Distribution, key: Array) -> tuple[Array, Array]:
        policy_key, uniform_key = jax.random.split(key)
        action = policy.sample(policy_key)
        squashed = jax.random.uniform(uniform_key, action.shape, action.dtype, -_EDGE, _EDGE)
        uniform = jnp.arctanh(squashed)
        density = jnp.log((1 - jnp.tanh(uniform) ** 2) / 2).sum(-1)
        is_random = self.is_warming_up(state)
        log_prob = jnp.where(is_random, density, policy.log_prob(action))
        return jnp.where(is_random, uniform, action), log_prob

    def alpha(self, state: LearnerState) -> Array:
        """The temperature now."""
        learned = jnp.exp(state.extra["log_temperature"])
        return learned if self.learn_temperature else jnp.float32(self.temperature)

    def diagnostics(self, state: LearnerState) -> Parts:
        return {"temperature": self.alpha(state)}

    def critic_loss(
        self, params: Params, state: LearnerState, sample: Sample, key: Array
    ) -> tuple[Array, Parts]:
        """The squared errors against r + discount * (min Q'(s', a') - alpha log pi(a'))."""
        after = sample.next_observation
        action, log_prob = sample.policy(state.params, after).sample_and_log_prob(key)
        value = self.lowest(sample.critics(self.target_params(state), after, action), key)
        soft_value = value - self.alpha(state) * log_prob
        q = sample.critics(params, sample.observation, jnp.tanh(sample.action))
        return sample.critic_error(q, soft_value)

    def policy_loss(
        self, params: Params, state: LearnerState, sample: Sample, key: Array
    ) -> tuple[Array, Parts]:
        """alpha log pi(a) - min Q(s, a), with `a` drawn from the policy."""
        action, log_prob = sample.policy(params, sample.observation).sample_and_log_prob(key)
        value = self.lowest(sample.critics(state.params, sample.observation, action), key)
        loss = sample.mean(self.alpha(state) * log_prob - value)
        parts = {"policy_loss": loss, "entropy": -sample.mean(log_prob)}
        return loss + self.departure(params, state, sample), parts

    def gradient_step(
        self, state: LearnerState, sample: Sample, key: Array
    ) -> tuple[LearnerState, Parts]:
        critic_key, policy_key = jax.random.split(key)
        state, critic = self.descend("critics", self.critic_loss, state, sample, critic_key)
        state, actor = self.delayed_step(self.policy_loss, state, sample, policy_key)
        if self.learn_temperature:
            state = self._adjust_temperature(state, actor["entropy"])
        return state, Info.of(critic, actor)

    def _adjust_temperature(self, state: LearnerState, entropy: Array) -> LearnerState:
        """Descend log(alpha) * (entropy - target)."""
        target = self.target_entropy
        if target is None:
            target = -math.prod(self.model.action_shape)
        log_temperature, opt_state = apply_gradient(
            self.optimizer_at(state.updates),
            entropy - target,
            state.extra["log_temperature"],
            state.opt_state["temperature"],
        )
        return state.replace(
            opt_state=state.opt_state | {"temperature": opt_state},
            extra=state.extra | {"log_temperature": log_temperature},
        )


def sac_update(
    sac: SAC, state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, Info]:
    """Store the trajectory, and make `SAC.gradient_step` on each replayed minibatch."""
    return TwinCritics.update(sac, state, trajectory, key)
