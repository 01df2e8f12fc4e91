"""Implicit Q-learning (Kostrikov et al., 2022), which values no action but the logged ones."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from gymnasium.spaces import Space
from jax import Array

from rlkit.algorithms.common.off_policy import OffPolicyAlgorithm
from rlkit.algorithms.common.sample import Replayed, Sample
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.state import LearnerState
from rlkit.distributions import Distribution, Gaussian
from rlkit.distributions.product import pairs_of
from rlkit.errors import InputError
from rlkit.hyperparameters import setting
from rlkit.networks import Critics, Model
from rlkit.networks.actions import bounded_components, is_bounded
from rlkit.pytrees import Params
from rlkit.replay import Logs

_LARGEST_WEIGHT = 100.0
_TOLERANCE = 0.1  # of an action in [-1, 1]
_FARTHEST = 2.5  # a raw sample, before tanh, that counts in the policy's spread


class IQL(OffPolicyAlgorithm):
    """IQL for any actions. Its policy copies the logged ones, weighted by their advantages.

    Example:
        >>> sorted(IQL.for_env("CartPole-v1").model.networks)
        ['critic_1', 'critic_2', 'policy', 'value']
    """

    default_critics = Critics(count=2, action=True, of_states=True, is_followed=False)
    model_defaults: ClassVar = {"hidden": (128, 128), "activation": "relu"}
    default_layer_norm = True
    default_steps = 20_000
    learns_from_logs = True

    schedule: Any = "cosine"
    learning_starts: int = 0
    tau: float = 0.02
    expectile: float = setting(
        default=0.7, above=0, below=1, help="expectile of the logged actions' values to aim at"
    )
    selectivity: float = setting(
        default=1.0,
        at_least=0,
        help="how much the policy prefers the better actions, per mean size of an advantage",
    )

    @classmethod
    def build_model(cls, observation_space: Space, action_space: Space, **settings: Any) -> Model:
        if is_bounded(action_space) and settings.get("head") is None:
            settings["head"] = "squashed_state_dependent_std"  # from which SAC can go on
        return super().build_model(observation_space, action_space, **settings)

    def check(self) -> None:
        super().check()
        if "value" not in self.model.networks:
            raise InputError('IQL needs a network "value" of the states: use IQL.for_env(env)')
        if not self.model.distribution_type.has_density:
            raise InputError("IQL needs a policy with a density: leave head as it is")

    def optimizer_groups(self) -> dict[str, list[str]]:
        groups = super().optimizer_groups()
        groups["critics"].remove("value")
        return groups | {"value": ["value"]}

    def target_networks(self) -> tuple[str, ...]:
        return self.model.ensemble

    def value_loss(
        self, params: Params, state: LearnerState, sample: Sample
    ) -> tuple[Array, Parts]:
        """The expectile regression of V(s) on min Q'(s, a), with the advantage Q' - V."""
        q = sample.critics(self.target_params(state), sample.observation, self._action(sample))
        advantage = q.min(0) - _value(params, sample, sample.observation)
        weight = jnp.where(advantage > 0, self.expectile, 1 - self.expectile)
        loss = sample.mean(weight * jnp.square(advantage))
        return loss, {"expectile_loss": loss, "advantage": advantage}

    def critic_loss(
        self, params: Params, state: LearnerState, sample: Sample
    ) -> tuple[Array, Parts]:
        """Each critic's squared error against r + discount * V(s')."""
        next_value = _value(state.params, sample, sample.next_observation)
        q = sample.critics(params, sample.observation, self._action(sample))
        return sample.critic_error(q, next_value)

    def policy_loss(
        self, params: Params, state: LearnerState, sample: Sample, advantage: Array
    ) -> tuple[Array, Parts]:
        """The loss of copying each action, times exp(selectivity * A / mean |A|)."""
        size = sample.mean(jnp.abs(advantage))
        exponent = self.selectivity * advantage / jnp.where(size > 0, size, 1)
        weight = jnp.exp(jnp.minimum(exponent, jnp.log(_LARGEST_WEIGHT)))
        parts = pairs_of(sample.policy(params, sample.observation), sample.action)
        misfit = sum(_misfit(policy, action) for policy, action in parts)
        loss = sample.mean(weight * misfit) / sample.mean(weight)
        return loss, {"policy_loss": loss}

    def gradient_step(
        self, state: LearnerState, sample: Sample, key: Array
    ) -> tuple[LearnerState, Parts]:
        state, value = self.descend("value", self.value_loss, state, sample)
        advantage = value.pop("advantage")
        state, actor = self.descend("policy", self.policy_loss, state, sample, advantage)
        state, critic = self.descend("critics", self.critic_loss, state, sample)
        return self.follow(state), Info.of(value, actor, critic)

    def _action(self, sample: Sample) -> Array:
        """As the critics read it."""
        if not self.model.is_squashed:
            return sample.action
        is_squashed = bounded_components(self.model.action_space)[None, None]
        return jnp.where(is_squashed, jnp.tanh(sample.action), sample.action)


def _value(params: Params, sample: Sample, x: Replayed) -> Array:
    return sample.run("value", params, x).reshape(x.first.shape)


def _misfit(policy: Distribution, action: Array) -> Array:
    """How badly one part of a policy fits its raw samples, `[T, n]`.

    A squashed Gaussian's mode is fitted after tanh, where an action on a bound is as finite as any
    other. Only its spread follows the likelihood.
    """
    base = policy.unsquashed
    if base is policy or not isinstance(base, Gaussian):
        return -policy.log_prob(action)
    distance = jnp.square((policy.mode() - jnp.tanh(action)) / _TOLERANCE).sum(-1) / 2
    center = jax.lax.stop_gradient(base.mean).clip(-_FARTHEST, _FARTHEST)
    spread = Gaussian(center, base.log_std.clip(min=jnp.log(_TOLERANCE)))
    return distance - spread.log_prob(action.clip(-_FARTHEST, _FARTHEST))


def iql_update(
    iql: IQL, state: LearnerState, logs: Logs, key: Array, steps: int
) -> tuple[LearnerState, Info]:
    """Make `IQL.gradient_step` on so many minibatches of the logs."""
    return OffPolicyAlgorithm.update_on_logs(iql, state, logs, key, steps)
