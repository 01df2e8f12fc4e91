"""What SAC and TD3 share: a policy over a bounded `Box` of actions, and two critics."""

from typing import Any, ClassVar

import jax.numpy as jnp

from rlkit.algorithms.common.off_policy import OffPolicyAlgorithm, Sample
from rlkit.algorithms.common.validation import require_bounded_actions, require_policy
from rlkit.algorithms.state import LearnerState
from rlkit.networks import Model, q_model

_FADE = 0.05  # what is left of the pull towards a warm start's source after `warmup_steps`


class TwinCritics(OffPolicyAlgorithm):
    """A policy over a bounded `Box` of actions, and two critics.

    Attributes:
        default_head: The name of the policy's head, unless `for_env` is given one.
        distribution: The class of what any head must return.
    """

    default_head: ClassVar[str]
    distribution: ClassVar[type]

    @classmethod
    def build_model(cls, observation_space: Any, action_space: Any, **settings: Any) -> Model:
        require_bounded_actions(cls, action_space)
        head = settings.pop("head", None) or cls.default_head
        return q_model(observation_space, action_space, head=head, **settings)

    def check(self) -> None:
        require_bounded_actions(type(self), getattr(self.model, "action_space", None))
        super().check()
        require_policy(self, self.distribution, self.default_head)

    def departure(self, params: Any, state: LearnerState, sample: Sample) -> Any:
        """A loss that holds a warm-started policy near its source, and fades with the warm-up.

        A critic knows little of actions that the source never took, and a policy that is free to
        follow it there at once gets worse.
        """
        if state.start is None or self.warmup_steps is None:
            return 0.0
        action = sample.policy(params, sample.observation).mode()
        source = sample.policy(state.start.params, sample.observation).mode()
        distance = jnp.square(action - source).sum(-1).mean()
        warmups = jnp.maximum(state.start.steps / jnp.float32(self.warmup_steps), 0)
        return _FADE**warmups * distance
