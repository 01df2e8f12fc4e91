"""Epsilon-greedy exploration, for the algorithms whose policy is their action values."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from rlkit.algorithms.base import Algorithm, LearnerState
from rlkit.distributions import Categorical
from rlkit.errors import InputError, InputTypeError
from rlkit.hyperparameters import setting
from rlkit.networks import Model, QModel, q_model
from rlkit.networks.torsos import options_of


class EpsilonGreedy(Algorithm):
    """Takes a random allowed action with a chance that falls with `state.extra["transitions"]`."""

    initial_epsilon: float = setting(
        default=1.0, at_least=0, at_most=1, help="chance of a random action at the start"
    )
    final_epsilon: float = setting(
        default=0.05, at_least=0, at_most=1, help="chance of a random action in the end"
    )
    exploration_steps: float = setting(
        default=20_000, at_least=0, help="transitions over which that chance falls"
    )

    @classmethod
    def build_model(cls, observation_space: Any, action_space: Any, **settings: Any) -> Model:
        cls._check_actions(action_space)
        # Without it, values fall towards the states not seen yet, and the policy avoids those.
        if "layer_norm" in options_of(settings.get("network", "mlp")):
            settings = {"layer_norm": True} | settings
        return q_model(observation_space, action_space, **settings)

    @classmethod
    def _check_actions(cls, space: Any) -> None:
        if not isinstance(space, spaces.Discrete):
            others = "SAC, TD3 or PPO" if isinstance(space, spaces.Box) else "PPO or TRPO"
            raise InputError(f"{cls.__name__} needs Discrete actions, got {space}: use {others}")

    def check(self) -> None:
        super().check()
        self._check_actions(self.model.action_space)
        if not isinstance(self.model, QModel):
            name = type(self).__name__
            raise InputTypeError(
                f"{name} needs a model with action values: use rlkit.{name}.for_env(env)"
            )

    def epsilon(self, state: LearnerState) -> Array:
        """The chance of a random action now."""
        seen = state.extra["transitions"].astype(jnp.float32)
        left = jnp.maximum(self.exploration_steps - seen, 0) / jnp.maximum(
            self.exploration_steps, 1
        )
        return jnp.float32(self.final_epsilon + (self.initial_epsilon - self.final_epsilon) * left)

    def explore(self, state: LearnerState, policy: Any, key: Array) -> tuple[Array, Array]:
        values, epsilon = policy.logits, self.epsilon(state)
        uniform = Categorical(jnp.zeros_like(values), mask=policy.mask).probs
        greedy = jax.nn.one_hot(policy.mode(), values.shape[-1], dtype=values.dtype)
        mixture = Categorical(jnp.log(epsilon * uniform + (1 - epsilon) * greedy))
        return mixture.sample_and_log_prob(key)
