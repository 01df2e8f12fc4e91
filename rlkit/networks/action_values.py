"""The model of the algorithms that learn action values: DQN, PQN, SAC and TD3."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from rlkit.distributions import Categorical
from rlkit.errors import InputError
from rlkit.networks.actions import is_bounded
from rlkit.networks.isolation import is_built_in
from rlkit.networks.model import Model, Network, Prediction, at_action
from rlkit.networks.observations import Encoded
from rlkit.networks.part import Part

CRITICS = ("critic_1", "critic_2")


class QModel(Model):
    """A model made of the user's whole networks. `q_model` builds one from names.

    Args:
        observation_space: Of one environment.
        action_space: `Discrete`, or a bounded `Box`, onto which [-1, 1] is mapped.
        policy: Encoded observations -> a distribution. For `Discrete` actions it is a
            `Categorical` whose logits are the action values.
        critic: For a `Box`: (encoded observations, actions in [-1, 1]) -> `[T, B]` or
            `[T, B, 1]`. The model has two of it, "critic_1" and "critic_2".
        policy_inputs: The keys of a `Dict` observation that the policy reads; None for all.
        value_inputs: Those that the critics read; None for all.
        networks: More networks by name.
        **options: `features`, `normalize_observations` and `clip_observations`, as in `Model`.
    """

    _lenient = ("policy", *CRITICS)

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        policy: Any,
        critic: Any = None,
        *,
        policy_inputs: Sequence[str] | None = None,
        value_inputs: Sequence[str] | None = None,
        networks: Mapping[str, Network] | None = None,
        **options: Any,
    ) -> None:
        is_box = isinstance(action_space, spaces.Box)
        if not is_box and not isinstance(action_space, spaces.Discrete):
            raise InputError(f"action values need Discrete or Box actions, got {action_space}")
        if is_box and not is_bounded(action_space):
            raise InputError(f"action values need a Box with finite bounds, got {action_space}")
        if is_box == (critic is None):
            raise InputError("Box actions need a critic, and for Discrete ones the policy is that")
        for name in (name for name in networks or () if name in (*self._lenient, "shared")):
            raise InputError(f"networks cannot hold {name!r} in a model of action values")
        own = {"policy": Network(policy, policy_inputs)}
        own |= {name: Network(critic, value_inputs, action=True) for name in CRITICS if is_box}
        super().__init__(
            observation_space,
            action_space,
            {**own, **(networks or {})},
            **options,
        )
        if is_box:
            self._check_twins()
        self.is_own_critic = not is_box
        self._identity += ("action values",)

    def apply(self, params: Any, carry: Any, x: Encoded, first: Array) -> Prediction:
        """The policy, and the value of its mode: for a `Box`, by the lower of the two critics."""
        out = super().apply(params, carry, x, first)
        policy: Any = out.distribution
        if self.is_continuous:
            return out._replace(value=self.critics(params, x, policy.mode()).min(0))
        return out._replace(value=at_action(policy.logits, policy.mode()), q=policy.logits)

    def critic(self, params: Any, carry: Any, x: Encoded, first: Array, action: Array) -> Array:
        """`Prediction.fitted`."""
        return self.apply(params, carry, x, first).fitted(action)

    def q(self, name: str, params: Any, x: Encoded, action: Array) -> Array:
        """One critic's value of actions in [-1, 1], `[T, B]`."""
        first = jnp.ones(action.shape[:2], bool)
        return self.run(name, params, (), x, first, action).reshape(first.shape)

    def critics(self, params: Any, x: Encoded, action: Array) -> Array:
        """Both, `[2, T, B]`."""
        return jnp.stack([self.q(name, params, x, action) for name in CRITICS])

    def _check_twins(self) -> None:
        twin = self._parts[CRITICS[1]]
        if not is_built_in(twin.module) and not twin.has_random_weights():
            raise InputError(
                "the critic's initial weights ignore their key, so the two critics would be equal "
                "for ever: give it a random initialiser, or build it from the rngs that from_nnx "
                "passes"
            )

    def _check_output(self, name: str, output: Any) -> None:
        super()._check_output(name, output)
        if name == "policy" and not self.is_continuous and not isinstance(output, Categorical):
            raise ValueError(f"it must return Categorical(action values), got {output}")
        shapes = Part.EXAMPLE, (*Part.EXAMPLE, 1)
        if name in CRITICS and getattr(output, "shape", None) not in shapes:
            raise ValueError(f"it must return an array of shape {shapes[0]}, got {output}")
