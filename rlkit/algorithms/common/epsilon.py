"""Epsilon-greedy exploration, for the algorithms whose policy is their action values."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.common.validation import require_action_values
from rlkit.algorithms.state import LearnerState
from rlkit.distributions import Categorical
from rlkit.hyperparameters import setting
from rlkit.networks import Critics
from rlkit.networks.model import at_action

_MARGIN = 0.1  # in the learner's units


class EpsilonGreedy(Algorithm):
    """Takes a random allowed action with a chance that falls with the transitions seen."""

    default_critics = Critics(count=0)
    # Without layer normalisation, values fall towards unseen states, which the policy avoids.
    default_layer_norm = True
    kept_extra: ClassVar[Mapping[str, str | None]] = {"transitions": "initial_epsilon"}

    initial_epsilon: float = setting(
        default=1.0, at_least=0, at_most=1, help="chance of a random action at the start"
    )
    final_epsilon: float = setting(
        default=0.05, at_least=0, at_most=1, help="chance of a random action in the end"
    )
    exploration_steps: float = setting(
        default=20_000, at_least=0, help="transitions over which that chance falls"
    )

    def check(self) -> None:
        super().check()
        self.default_critics.check_actions(self.model.action_space, type(self).__name__)
        require_action_values(self)

    def warm_start(
        self, state: LearnerState, has_new_critic: bool, kept: Mapping[str, Any]
    ) -> LearnerState:
        """Epsilon goes on from the source's. A policy without one is not made to act at random."""
        skipped = jnp.where(self.initial_epsilon < 1, 0, self.exploration_steps)
        explored = jnp.int32(jnp.minimum(skipped, 2**30))
        return super().warm_start(state, has_new_critic, {"transitions": explored, **kept})

    def critic_steps(self, has_new_critic: bool) -> Any:
        """The policy is the critic, and what it holds may be any logits."""
        return super().critic_steps(has_new_critic=True)

    def departure(self, state: LearnerState, policy: Any, source: Any) -> Array:
        """A loss for each step that keeps the action of a warm start's source the greedy one.

        It is the large-margin loss of Hester et al. (2018), and fades with the warm-up.
        """
        chosen = source.mode()
        margins = _MARGIN * (1 - jax.nn.one_hot(chosen, policy.logits.shape[-1], dtype=jnp.float32))
        rival = jnp.max(policy.logits + margins, -1, where=policy.mask, initial=-jnp.inf)
        return self.warmup_pull(state) * (rival - at_action(policy.logits, chosen))

    def epsilon(self, state: LearnerState) -> Array:
        """The chance of a random action now."""
        seen = state.extra["transitions"].astype(jnp.float32)
        steps_left = jnp.maximum(self.exploration_steps - seen, 0)
        left = steps_left / jnp.maximum(self.exploration_steps, 1)
        return jnp.float32(self.final_epsilon + (self.initial_epsilon - self.final_epsilon) * left)

    def explore(self, state: LearnerState, policy: Any, key: Array) -> tuple[Array, Array]:
        values = policy.logits
        epsilon = self.epsilon(state)
        uniform = Categorical(jnp.zeros_like(values), mask=policy.mask).probs
        greedy = jax.nn.one_hot(policy.mode(), values.shape[-1], dtype=values.dtype)
        mixture = Categorical(jnp.log(epsilon * uniform + (1 - epsilon) * greedy))
        return mixture.sample_and_log_prob(key)
