"""CrossQ (Bhatt et al., 2024): SAC with batch normalisation in place of target networks."""

from typing import Any

import jax.numpy as jnp
from gymnasium.spaces import Space
from jax import Array

from rlkit.algorithms.base import adam_low_momentum
from rlkit.algorithms.common.sample import Sample
from rlkit.algorithms.common.validation import refuse_idle
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.sac import SAC
from rlkit.algorithms.state import LearnerState
from rlkit.errors import InputError
from rlkit.hyperparameters import setting
from rlkit.networks import Critics, Model
from rlkit.networks.builder import with_critic_options
from rlkit.pytrees import Params
from rlkit.trajectory import Trajectory


class CrossQ(SAC):
    """CrossQ for a bounded `Box` of actions.

    Example:
        >>> CrossQ.for_env("Pendulum-v1", value_hidden=(512, 512)).model.recipe["value_batch_norm"]
        True
    """

    # Values are near 1 in the learner's units. Without a target network to smooth them, steps of
    # the usual size would shake them by more than actions differ.
    default_critics = Critics(count=2, action=True, gain=0.01)

    optimizer: Any = setting(default=adam_low_momentum)
    policy_delay: int = setting(default=3, help="steps of the critics for each one of the policy")

    @classmethod
    def build_model(cls, observation_space: Space, action_space: Space, **settings: Any) -> Model:
        settings = with_critic_options(settings, batch_norm=True, layer_norm=False)
        return super().build_model(observation_space, action_space, **settings)

    def check(self) -> None:
        super().check()
        refuse_idle(self, "tau", "in CrossQ, which has no target networks")
        if not all(map(self.model.has_statistics, self.model.ensemble)):
            raise InputError(
                "CrossQ's critics need batch normalisation, which takes the place of target "
                "networks: add it to their torso, or use SAC"
            )

    def target_networks(self) -> list[str]:
        return []

    def critic_loss(
        self, params: Params, state: LearnerState, sample: Sample, key: Array
    ) -> tuple[Array, Parts]:
        """The squared errors against r + discount * (min Q(s', a') - alpha log pi(a')).

        The critics read (s, a) and (s', a') as one batch, so both are normalised alike.
        """
        after = sample.next_observation
        next_action, log_prob = sample.policy(state.params, after).sample_and_log_prob(key)
        actions = jnp.concatenate([jnp.tanh(sample.action), next_action], axis=1)
        values = sample.critics(params, sample.observation.beside(after), actions)
        q, next_values = jnp.split(values, 2, axis=-1)
        soft_value = self.lowest(next_values, key) - self.alpha(state) * log_prob
        return sample.critic_error(q, soft_value)


def crossq_update(
    crossq: CrossQ, state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, Info]:
    """Store the trajectory, and make SAC's gradient step with `CrossQ.critic_loss`."""
    return SAC.update(crossq, state, trajectory, key)
