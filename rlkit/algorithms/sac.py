"""Soft actor-critic (Haarnoja et al., 2018), with a learned or a fixed temperature."""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rlkit.algorithms.common.commit import join_parts
from rlkit.algorithms.common.off_policy import Parts, Sample
from rlkit.algorithms.common.twin_critics import TwinCritics
from rlkit.algorithms.common.validation import refuse_idle
from rlkit.algorithms.state import LearnerState
from rlkit.distributions import Distribution, SquashedGaussian
from rlkit.hyperparameters import setting
from rlkit.trajectory import Trajectory

_EDGE = 1 - 1e-6


class SACInfo(NamedTuple):
    """One update's diagnostics. The first four are means over its gradient steps, or 0."""

    policy_loss: Array
    value_loss: Array
    q_mean: Array
    entropy: Array
    temperature: Array
    gradient_steps: Array
    value_mean: Array
    explained_variance: Array
    finite: Array
    nonfinite: Array


class SAC(TwinCritics):
    """SAC for a bounded `Box` of actions. Entropies are those of actions scaled to [-1, 1].

    Example:
        >>> SAC.for_env("Pendulum-v1", hidden=(64, 64)).model.scale_actions
        True
    """

    info = SACInfo
    model_defaults: ClassVar = {
        "hidden": (256, 256),
        "activation": "relu",
        "head": "squashed_state_dependent_std",
    }
    distribution = SquashedGaussian
    kept_extra: ClassVar = {"transitions": None, "log_temperature": "temperature"}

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

    def init_optimizer(self, params: Any) -> Any:
        temperature = self.optimizer_at(jnp.int32(0)).init(jnp.float32(0))
        return super().init_optimizer(params) | {"temperature": temperature}

    def init_extra(self, params: Any) -> dict[str, Any]:
        critics = {name: params[name] for name in self.optimizer_groups()["critics"]}
        start = jnp.log(jnp.float32(self.temperature))
        return super().init_extra(critics) | {"log_temperature": start}

    def explore(self, state: LearnerState, policy: Distribution, key: Array) -> tuple[Array, Array]:
        keys = jax.random.split(key)
        action = policy.sample(keys[0])
        uniform = jnp.arctanh(
            jax.random.uniform(keys[1], action.shape, action.dtype, -_EDGE, _EDGE)
        )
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
        self, params: Any, state: LearnerState, sample: Sample, key: Array
    ) -> tuple[Array, Parts]:
        """The squared errors against r + discount * (min Q'(s', a') - alpha log pi(a'))."""
        after = sample.next_observation
        action, log_prob = sample.policy(state.params, after).sample_and_log_prob(key)
        value = sample.critics(state.extra["target"], after, action).min(0)
        target = sample.target(value - self.alpha(state) * log_prob)
        q = sample.critics(params, sample.observation, jnp.tanh(sample.action))
        error = jnp.square(q - target[None]).mean()
        return error, {"value_loss": error, "q_mean": q.mean()}

    def policy_loss(
        self, params: Any, state: LearnerState, sample: Sample, key: Array
    ) -> tuple[Array, Parts]:
        """alpha log pi(a) - min Q(s, a), with `a` drawn from the policy."""
        action, log_prob = sample.policy(params, sample.observation).sample_and_log_prob(key)
        value = sample.critics(state.params, sample.observation, action).min(0)
        loss = jnp.mean(self.alpha(state) * log_prob - value)
        parts = {"policy_loss": loss, "entropy": -log_prob.mean()}
        return loss + self.departure(params, state, sample), parts

    def gradient_step(
        self, state: LearnerState, sample: Sample, key: Array
    ) -> tuple[LearnerState, Parts]:
        keys = jax.random.split(key)
        state, critic = self.descend("critics", self.critic_loss, state, sample, keys[0])
        state, actor = self.descend("policy", self.policy_loss, state, sample, keys[1])
        if self.learn_temperature:
            state = self._adjust_temperature(state, actor["entropy"])
        return self.follow(state), join_parts(critic, actor)

    def _adjust_temperature(self, state: LearnerState, entropy: Array) -> LearnerState:
        """Descend log(alpha) * (entropy - target)."""
        target = self.target_entropy
        gradient = entropy - (-math.prod(self.model.action_shape) if target is None else target)
        old, optimizer = state.extra["log_temperature"], self.optimizer_at(state.updates)
        step, opt_state = optimizer.update(gradient, state.opt_state["temperature"], old)
        return state.replace(
            opt_state=state.opt_state | {"temperature": opt_state},
            extra=state.extra | {"log_temperature": optax.apply_updates(old, step)},
        )


def sac_update(
    sac: SAC, state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, SACInfo]:
    """Store the trajectory, and make `SAC.gradient_step` on each replayed minibatch."""
    return TwinCritics.update(sac, state, trajectory, key)
