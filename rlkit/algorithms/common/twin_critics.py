"""What SAC and TD3 share: a policy over a bounded `Box` of actions, and an ensemble of critics."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from gymnasium.spaces import Space
from jax import Array

from rlkit.algorithms.common.off_policy import OffPolicyAlgorithm
from rlkit.algorithms.common.sample import Sample
from rlkit.algorithms.info import Parts
from rlkit.algorithms.state import LearnerState
from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputError
from rlkit.hyperparameters import setting
from rlkit.networks import Model
from rlkit.pytrees import Params

_RECURRENT_HIDDEN = (64, 64)  # a wide cell, unrolled in every network, is many times as slow


class TwinCritics(OffPolicyAlgorithm):
    """A policy over a bounded `Box` of actions, and critics that take the action.

    Attributes:
        distribution: The class of what any head must return.
    """

    distribution: ClassVar[type]

    policy_delay: int = setting(
        default=2,
        at_least=1,
        at_most=LIMITS["iterations"],
        help="gradient steps of the critics for each one of the policy and the targets",
    )

    @classmethod
    def build_model(cls, observation_space: Space, action_space: Space, **settings: Any) -> Model:
        if settings.get("network") in ("gru", "lstm") and settings.get("hidden") is None:
            settings["hidden"] = _RECURRENT_HIDDEN
        return super().build_model(observation_space, action_space, **settings)

    def check(self) -> None:
        self.default_critics.check_actions(self.model.action_space, type(self).__name__)
        super().check()
        given = self.model.distribution_type
        if not issubclass(given, self.distribution):
            raise InputError(
                f"{type(self).__name__} needs a {self.distribution.__name__} policy, got "
                f"{given.__name__}: use head={self.model_defaults['head']!r}"
            )

    def lowest(self, values: Array, key: Array) -> Array:
        """The lower of two critics' values; of a random two if there are more (Chen et al., 2021).

        The lowest of them all would fall further with each critic that is added.
        """
        if len(values) > 2:
            values = jax.random.choice(jax.random.fold_in(key, 1), values, (2,), replace=False)
        return values.min(0)

    def delayed_step(
        self, loss: Callable[..., tuple[Array, Parts]], state: LearnerState, *rest: Any
    ) -> tuple[LearnerState, Parts]:
        """At every `policy_delay`th gradient step, descend the policy and move the targets."""

        def move(state: LearnerState) -> tuple[LearnerState, Parts]:
            state, parts = self.descend("policy", loss, state, *rest)
            return self.follow(state), parts

        def measure(state: LearnerState) -> tuple[LearnerState, Parts]:
            """The info's means span every gradient step. Without parts this compiles to nothing."""
            _, parts = loss(state.params, state, *rest)
            return state, parts

        return jax.lax.cond(self.is_due(state, self.policy_delay), move, measure, state)

    def departure(self, params: Params, state: LearnerState, sample: Sample) -> Any:
        """A loss that holds a warm-started policy near its source, and fades with the warm-up.

        A critic knows little of actions that the source never took, and a policy that is free to
        follow it there at once gets worse.
        """
        if state.start is None:
            return 0.0
        action = sample.policy(params, sample.observation).mode()
        source = sample.policy(state.start.params, sample.observation).mode()
        distance = sample.mean(jnp.square(action - source).sum(-1))
        return self.warmup_pull(state) * distance
