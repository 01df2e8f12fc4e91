"""The model of the actor-critic algorithms: a policy and a state's value."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from rlkit.errors import InputError
from rlkit.networks import actions
from rlkit.networks.model import Model, Network, Prediction, at_action, input_keys
from rlkit.networks.observations import Encoded
from rlkit.networks.part import Part

COST_CRITIC = "cost_value"
VALUES = ("value", COST_CRITIC)  # the networks that value a state


class ActorCritic(Model):
    """A model made of the user's whole networks. `actor_critic` builds one from names.

    Each network is a sequence module or a feed-forward module on `[T, B, ...]`.

    Args:
        observation_space: Of one environment.
        action_space: Of one environment.
        policy: Encoded observations -> a distribution over raw actions.
        value: Encoded observations -> `[T, B]` or `[T, B, 1]`, or `[T, B, actions]` for Q.
        shared: A torso whose output both networks read in place of the observations.
        features: A pure function of one observation, applied first.
        normalize_observations: Whether numbers are standardised by running statistics.
        clip_observations: Standardise as `VecNormalize` does, which depends on the units.
        estimate_q: The critic gives a value per action, and a state's is the policy's mean of them.
        policy_inputs: The keys of a `Dict` observation that the policy reads; None for all.
        value_inputs: Those that the critic reads; None for all.
        scale_actions: Map raw actions in [-1, 1] onto each bounded component of a `Box`.
        networks: More networks by name.
    """

    _lenient = ("shared", "policy", *VALUES)

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        policy: Any,
        value: Any,
        *,
        shared: Any = None,
        features: Callable[[Any], Any] | None = None,
        normalize_observations: bool = True,
        clip_observations: bool = False,
        estimate_q: bool = False,
        policy_inputs: Sequence[str] | None = None,
        value_inputs: Sequence[str] | None = None,
        scale_actions: bool = True,
        networks: Mapping[str, Network] | None = None,
    ) -> None:
        self.estimate_q = estimate_q
        if estimate_q and not isinstance(action_space, spaces.Discrete):
            raise InputError(f"estimate_q needs Discrete actions, got {action_space}")
        for name in (name for name in networks or () if name in ("shared", "policy", "value")):
            raise InputError(f"networks cannot hold {name!r}, which is an argument of its own")
        if shared is None:
            own = {"policy": Network(policy, policy_inputs), "value": Network(value, value_inputs)}
        elif input_keys("policy_inputs", policy_inputs) == input_keys("value_inputs", value_inputs):
            own = {"shared": Network(shared, policy_inputs)}
            own |= {"policy": Network(policy, torso=True), "value": Network(value, torso=True)}
        else:
            raise InputError("with a shared torso, policy_inputs and value_inputs must be the same")
        super().__init__(
            observation_space,
            action_space,
            {**own, **(networks or {})},
            features=features,
            normalize_observations=normalize_observations,
            clip_observations=clip_observations,
            scale_actions=scale_actions,
        )
        self._identity += (bool(estimate_q),)

    def apply(self, params: Any, carry: Any, x: Encoded, first: Array) -> Prediction:
        """The policy and the critic on encoded observations `[T, B, ...]`, and the next carry."""
        carry, outputs = self._run(["policy", "value", *self._recurrent], params, carry, x, first)
        policy, value = outputs["policy"], outputs["value"]
        if not self.estimate_q:
            return Prediction(policy, value.reshape(first.shape), None, carry)
        return Prediction(policy, jnp.sum(policy.probs * value, axis=-1), value, carry)

    def critic(self, params: Any, carry: Any, x: Encoded, first: Array, action: Array) -> Array:
        """`Prediction.fitted` alone, which needs no weights of the policy."""
        output = self.run("value", params, carry, x, first)
        return at_action(output, action) if self.estimate_q else output.reshape(first.shape)

    def _check_output(self, name: str, output: Any) -> None:
        super()._check_output(name, output)
        count = actions.choice_count(self.action_space)
        shapes = [(*Part.EXAMPLE, count)] if self.estimate_q else [Part.EXAMPLE, (*Part.EXAMPLE, 1)]
        if name in VALUES and getattr(output, "shape", None) not in shapes:
            wanted = " or ".join(map(str, shapes))
            raise ValueError(f"it must return an array of shape {wanted}, got {output}")
