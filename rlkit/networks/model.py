"""A set of named networks, together with the two spaces that they serve."""

import copy
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from rlkit.descriptions.spaces import describe_space
from rlkit.descriptions.values import fingerprint
from rlkit.distributions import Distribution, SquashedGaussian
from rlkit.distributions.product import factors_of
from rlkit.errors import InputError, suggest
from rlkit.hyperparameters import check_flag
from rlkit.networks import actions, model_checks
from rlkit.networks.carries import check_carry
from rlkit.networks.containers import as_arguments, initial_carry_of, is_empty_carry
from rlkit.networks.masks import MASK
from rlkit.networks.network import Network
from rlkit.networks.observations import Encoded, Encoder
from rlkit.networks.part import EXAMPLE, Part
from rlkit.networks.training_mode import STATE, held
from rlkit.pytrees import Carry, Observation, Params

COST_CRITIC = "cost_value"  # the network with which a constrained algorithm values costs


class Prediction(NamedTuple):
    """A model's outputs over `[T, B]`.

    `q` is `[T, B, actions]` if the model has a value for each discrete action, and else None.
    """

    distribution: Distribution
    value: Array
    q: Array | None
    carry: Carry

    def fitted(self, action: Array) -> Array:
        """What the critic is fitted at, `[T, B]`: the value, or Q of the action taken."""
        return self.value if self.q is None else at_action(self.q, action)


class Model:
    """Named networks. It holds no weights, and equal models share their compilations.

    Args:
        observation_space: Of one environment.
        action_space: Of one environment.
        networks: By name. "policy" returns a distribution over raw actions. "shared", if there
            is one, is the policy's torso.
        ensemble: The names of the networks that estimate the return. That is `("value",)` for a
            critic of states, `("policy",)` if the policy's logits are action values, or any
            number of critics that take the action, whose lowest estimate counts.
        estimate_q: The critic of states gives a value for each discrete action.
        features: A pure function of one observation, applied first.
        normalize_observations: Whether numbers are standardised by running statistics.
        clip_observations: Standardise as `VecNormalize` does, which depends on the units.
        scale_actions: Map raw actions in [-1, 1] onto each bounded component of a `Box`.

    Attributes:
        is_continuous: Some part of the action is a `Box`, so raw samples are floats.
        is_squashed: Those parts pass through tanh on their way to the environment.
        recipe: The settings that it was built from, or None if it is made of whole networks.
        frozen: The structure of the weights that do not learn, down to a `()` for each part.
        copies: For each network that an algorithm added, the one that it is built like.
        goals: The task's rewards for any goal, if an algorithm has asked for them; else None.
    """

    def __init__(  # noqa: PLR0913 (a documented signature)
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        networks: Mapping[str, Network],
        *,
        ensemble: Sequence[str] = (),
        estimate_q: bool = False,
        features: Callable[[Any], Any] | None = None,
        normalize_observations: bool = True,
        clip_observations: bool = False,
        scale_actions: bool = True,
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        actions.check_action_space(action_space)
        self.action_shape = actions.raw_shape(action_space)
        self.is_continuous = bool(actions.boxes_of(action_space))
        self.scale_actions = check_flag("scale_actions", scale_actions) and self.is_continuous
        clip = check_flag("clip_observations", clip_observations)
        self.encoder = Encoder(
            observation_space, action_space, features, normalize_observations, clip
        )
        self.ensemble = tuple(ensemble)
        self.estimate_q = bool(estimate_q)
        self.has_state_critic = self.ensemble == ("value",)
        self.is_own_critic = self.ensemble == ("policy",)
        self.has_action_values = bool(self.ensemble) and not self.has_state_critic
        self.is_shared = "shared" in networks
        self.recipe: dict[str, Any] | None = None
        self.frozen: dict[str, Any] = {}
        self.copies: dict[str, str] = {}
        self.goals: Any = None
        model_checks.check_spaces(self)
        for name in ("policy", *ensemble):
            if name not in networks:
                raise InputError(f'networks must have a "{name}", got {list(networks)}')

        self._own_parts: dict[str, Part] = {}
        example = self.encoder.encoded_example(*EXAMPLE)
        for name in sorted(networks, key=lambda name: (name != "shared", name != "policy")):
            self._own_parts[name] = self._checked_part(name, networks[name], example)
        policy = self._parts["policy"].output
        self.distribution_type = type(policy)
        self.is_squashed = any(isinstance(x, SquashedGaussian) for x in factors_of(policy))
        self.is_recurrent = any(part.is_recurrent for part in self._parts.values())

        built = {name: x.network._replace(module=x.module) for name, x in self._parts.items()}
        both_spaces = [describe_space(observation_space), describe_space(action_space)]
        settings = [features, bool(normalize_observations), self.scaling, self.estimate_q]
        self._identity = (
            json.dumps(both_spaces, sort_keys=True),
            fingerprint([built, self.ensemble, settings]),
        )

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Model)
            and self._identity == other._identity
            and self.copies == other.copies
            and self.goals == other.goals
        )

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        names = {name: type(part.module).__name__ for name, part in self._parts.items()}
        if self.recipe is not None:
            names = {name: self.recipe[name] for name in ("network", "hidden", "value_network")}
        details = ", ".join(f"{name}={value!r}" for name, value in names.items())
        return f"Model({self.observation_space}, {self.action_space}, {details})"

    @property
    def networks(self) -> dict[str, Network]:
        """Every network by name."""
        return {name: part.network for name, part in self._parts.items()}

    @property
    def policy_networks(self) -> tuple[str, ...]:
        """The names of the networks that choose the action."""
        return ("shared", "policy") if self.is_shared else ("policy",)

    @property
    def critic_networks(self) -> tuple[str, ...]:
        """The names of the networks, apart from the policy, that estimate a return or a cost."""
        return tuple(filter(self.is_critic, self.networks))

    @property
    def scaling(self) -> dict[str, bool]:
        """The two settings that decide what the networks' inputs and outputs stand for."""
        return {"clip_observations": self.encoder.clip, "scale_actions": self.scale_actions}

    def is_critic(self, name: str) -> bool:
        """Whether a network is one of the `critic_networks`."""
        return name != "policy" and name in (*self.ensemble, COST_CRITIC)

    def has_statistics(self, name: str) -> bool:
        """Whether a network has batch statistics."""
        return self._parts[name].has_statistics

    def init(self, key: Array) -> Params:
        """Fresh weights under each network's name."""
        keys = jax.random.split(key, len(self._parts))
        return {name: part.init(keys[i]) for i, (name, part) in enumerate(self._parts.items())}

    def initial_carry(self, batch_size: int) -> Carry:
        """Each network's carry by name, or `()` if none is recurrent."""
        carries = {
            name: initial_carry_of(part.module, batch_size) for name, part in self._parts.items()
        }
        return () if all(map(is_empty_carry, carries.values())) else carries

    def check_carry(self, carry: Carry, batch_size: int) -> None:
        """Raise unless `carry` is this model's, for `batch_size` environments."""
        check_carry(carry, self, batch_size, "the model")

    def apply(self, params: Params, carry: Carry, x: Encoded, first: Array) -> Prediction:
        """The policy, the value and the next carry, on encoded observations `[T, B, ...]`.

        With action values, a state's value is that of the policy's mode. Without a critic it is
        NaN.
        """
        names = ["policy", "value"] if self.has_state_critic else ["policy"]
        names += [name for name, part in self._parts.items() if part.is_recurrent]
        names = [name for name in names if not self.networks[name].action]
        carry, outputs = self._run(names, params, carry, x, first)
        policy = outputs["policy"]
        q = None
        if self.estimate_q:
            q = outputs["value"]
            value = jnp.sum(policy.probs * q, axis=-1)
        elif self.has_state_critic:
            value = outputs["value"].reshape(first.shape)
        elif self.is_own_critic:
            q = policy.logits
            value = at_action(q, policy.mode())
        elif self.ensemble:
            carry, values = self.advance_critics(params, carry, x, first, policy.mode())
            value = values.min(0)
        else:
            value = jnp.full(first.shape, jnp.nan, jnp.float32)
        return Prediction(policy, value, q, carry)

    def run(
        self, name: str, params: Params, carry: Carry, x: Encoded, first: Array, action: Any = None
    ) -> Any:
        """One network's output, which needs no weights but its own and those of a torso."""
        if name not in self.networks:
            raise InputError(f"the model has no network {name!r}{suggest(name, self.networks)}")
        _, outputs = self._run([name], params, carry, x, first, action)
        return outputs[name]

    def policy(self, params: Params, carry: Carry, x: Encoded, first: Array) -> Distribution:
        """The distribution alone, with the observation's mask."""
        return self.run("policy", params, carry, x, first)

    def advance_policy(
        self, params: Params, carry: Carry, x: Encoded, first: Array
    ) -> tuple[Carry, Distribution]:
        """The carry in which only the policy and its torso have moved, and the distribution."""
        carry, outputs = self._run(["policy"], params, carry, x, first)
        return carry, outputs["policy"]

    def advance(
        self, names: Sequence[str], params: Params, carry: Carry, x: Encoded, first: Array
    ) -> Carry:
        """The carry in which only these networks have moved, with the torso if one reads that."""
        if any(self.networks[name].torso for name in names):
            names = [*self.policy_networks, *names]
        action = jnp.zeros(first.shape + self.action_shape)
        carry, _ = self._run(names, params, carry, x, first, action)
        return carry

    def critic(
        self, params: Params, carry: Carry, x: Encoded, first: Array, action: Array
    ) -> Array:
        """`Prediction.fitted` alone. A critic of states needs no weights of the policy for it."""
        if not self.has_state_critic:
            return self.apply(params, carry, x, first).fitted(action)
        output = self.run("value", params, carry, x, first)
        return at_action(output, action) if self.estimate_q else output.reshape(first.shape)

    def critics(self, params: Params, x: Encoded, action: Array) -> Array:
        """The value of actions in [-1, 1] by each feed-forward critic, `[critics, T, B]`."""
        first = jnp.ones(action.shape[:2], bool)
        return self.advance_critics(params, (), x, first, action)[1]

    def advance_critics(
        self, params: Params, carry: Carry, x: Encoded, first: Array, action: Array
    ) -> tuple[Carry, Array]:
        """The carry in which only the ensemble has moved, and its values `[critics, T, B]`."""
        carry, outputs = self._run(self.ensemble, params, carry, x, first, action)
        return carry, jnp.stack([outputs[name].reshape(first.shape) for name in self.ensemble])

    def torso(self, params: Params, carry: Carry, x: Encoded, first: Array) -> Any:
        """The features that the policy's head reads, `[T, B, n]`."""
        if self.is_shared:
            return self.run("shared", params, carry, x, first)
        part = self._parts["policy"]
        params = map_frozen(held, self.frozen, params, params)
        own_carry = carry["policy"] if carry else ()
        inputs = self._inputs(part.network, x.inputs)
        return part.features(params["policy"], own_carry, inputs, first, x.used)

    def freezing(self, names: Sequence[str]) -> "Model":
        """An equal model, through whose named networks, or "torso", no gradient reaches weights."""
        frozen: dict[str, Any] = {}
        if "torso" in names and self.is_shared:
            frozen["shared"] = ()
        elif "torso" in names:
            frozen["policy"] = dict.fromkeys([*self._parts["policy"].torso_names(), STATE], ())
        frozen |= {name: () for name in names if name in self.networks}
        return self._with("frozen", frozen)

    def with_copies(self, copies: Mapping[str, str]) -> "Model":
        """The model as it was built, with each network that it lacks built like a named one."""
        own = self._own_parts
        lacking = {name: like for name, like in copies.items() if name not in own and like in own}
        return self._with("copies", lacking)

    def with_goals(self, goals: Any) -> "Model":
        """The model with other `goals`."""
        return self._with("goals", goals)

    def keys_read_by(self, name: str) -> set[str] | None:
        """The keys of the raw observation that a network needs; None for the whole of it."""
        network = self.networks[name]
        if network.torso:
            network = self.networks[self.policy_networks[0]]
        if network.inputs is None or self.encoder.features:
            return None
        return {*network.inputs, MASK} if self.encoder.has_mask else set(network.inputs)

    def completed(
        self, observation: Observation, leading: tuple[int, ...]
    ) -> tuple[Observation, bool]:
        """`observation` with zeros for the keys that it may lack, and whether it lacked none."""
        needed = self.keys_read_by("policy")
        if needed is None or not isinstance(observation, Mapping):
            return observation, True
        shapes = self.encoder.example(*leading)
        absent = {key: shapes[key] for key in shapes.keys() - needed - observation.keys()}
        return {**observation, **jax.tree.map(jnp.zeros_like, absent)}, not absent

    def env_action(self, raw: Array) -> Any:
        """Raw samples `[B, ...]` as actions in the action space."""
        return actions.to_env_action(self.action_space, raw, self.is_squashed, self.scale_actions)

    def raw_action(self, action: Any) -> Array:
        """The inverse of `env_action`: actions of the space, `[B, ...]`, as raw samples."""
        space = self.action_space
        return actions.to_raw_action(space, action, self.is_squashed, self.scale_actions)

    def blank_action(self) -> Array:
        """Zeros with the shape and the dtype of one raw sample."""
        return jnp.zeros(self.action_shape, jnp.float32 if self.is_continuous else jnp.int32)

    @property
    def _parts(self) -> dict[str, Part]:
        return self._own_parts | {name: self._own_parts[like] for name, like in self.copies.items()}

    def _with(self, attribute: str, value: Any) -> "Model":
        """A copy with another value of one attribute, which checks no network again."""
        if getattr(self, attribute) == value:
            return self
        model = copy.copy(self)
        setattr(model, attribute, value)
        return model

    def _run(
        self,
        names: Sequence[str],
        params: Params,
        carry: Carry,
        x: Encoded,
        first: Array,
        action: Any = None,
    ) -> tuple[Carry, dict[str, Any]]:
        """The carry after the named networks have run, and their outputs."""
        carries = dict(carry or ())
        outputs: dict[str, Any] = {}
        params = map_frozen(held, self.frozen, params, params)
        if self.is_shared and any(self.networks[name].torso for name in names):
            names = ["shared", *names]
        for name in dict.fromkeys(names):
            part = self._parts[name]
            source = x.inputs
            if part.network.torso and self.is_shared:
                source = outputs["shared"]
            elif part.network.torso:
                source = self.torso(params, carry, x, first)
            inputs = self._inputs(part.network, source, action)
            before = carries.get(name, ())
            carries[name], outputs[name] = part.apply(params[name], before, inputs, first, x.used)
        if x.mask is not None and "policy" in outputs:
            outputs["policy"] = outputs["policy"].with_mask(x.mask)
        return carries if carry else (), outputs

    def _inputs(self, network: Network, source: Any, action: Any = None) -> Any:
        """What a network is called with. `source` is the encoded observation or the torso's."""
        if network.inputs:
            source = {key: source[key] for key in network.inputs}
        if not network.action:
            return source
        if action is None:
            raise ValueError("this network takes an action, and none was given")
        return *as_arguments(source), actions.encode_action(self.action_space, action)

    def _checked_part(self, name: str, network: Network, example: Encoded) -> Part:
        """Check one network against what it reads, which may be the networks before it."""
        network = model_checks.checked_network(self, name, network, example.inputs)

        def example_inputs(x: Encoded) -> Any:
            source = x.inputs
            if network.torso and self.is_shared:
                source = jax.tree.map(jnp.zeros_like, self._parts["shared"].output)
            elif network.torso:
                params = self.init(jax.random.key(0))
                carry = self.initial_carry(EXAMPLE[1])
                source = self.torso(params, carry, x, jnp.zeros(EXAMPLE, bool))
            return self._inputs(network, source, jnp.zeros(EXAMPLE + self.action_shape))

        part = Part(
            name,
            network,
            inputs=jax.eval_shape(example_inputs, example),
            check=functools.partial(model_checks.check_output, self, name),
            lenient=name in self.policy_networks or self.is_critic(name),
            is_twin=any(network.module is other.module for other in self.networks.values()),
        )
        model_checks.check_part(self, name, part)
        return part


def map_frozen(f: Callable[[Any], Any], frozen: Any, old: Params, new: Params) -> Params:
    """The weights `new`, with `f` of those in `old` in the parts that are `frozen`."""
    if not isinstance(frozen, dict):
        return f(old)
    if not frozen:
        return new
    return {
        name: map_frozen(f, frozen[name], old[name], weights) if name in frozen else weights
        for name, weights in new.items()
    }


def at_action(q: Array, action: Array) -> Array:
    """Values `[..., actions]` at the actions `[...]`."""
    return jnp.sum(q * jax.nn.one_hot(action.astype(jnp.int32), q.shape[-1], dtype=q.dtype), -1)
