"""A set of named networks, together with the two spaces that they serve."""

import copy
import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.descriptions.spaces import describe_space, map_space
from rlkit.descriptions.values import fingerprint
from rlkit.distributions import Distribution, SquashedGaussian
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.hyperparameters import check_flag
from rlkit.networks import actions
from rlkit.networks.carries import check_carry
from rlkit.networks.containers import initial_carry_of
from rlkit.networks.observations import MASK, Encoded, Encoder
from rlkit.networks.part import Part


class Network(NamedTuple):
    """A module, and what it reads. It is called as `module(x)`, or as `module(x, action)`.

    Attributes:
        module: Linen, NNX or a plain function, on `[T, B, ...]`.
        inputs: The keys of a `Dict` observation that `x` holds, as a dict; None for all of it.
        action: It also takes the raw action: one-hot if that is a choice.
        torso: `x` is the features of the policy's torso, in place of the observation.
    """

    module: Any
    inputs: Sequence[str] | None = None
    action: bool = False
    torso: bool = False


class Prediction(NamedTuple):
    """A model's outputs over `[T, B]`. `q` is `[T, B, actions]` with `estimate_q`, else None."""

    distribution: Distribution
    value: Array
    q: Array | None
    carry: Any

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
        features: A pure function of one observation, applied first.
        normalize_observations: Whether numbers are standardised by running statistics.
        clip_observations: Standardise as `VecNormalize` does, which depends on the units.
        scale_actions: Map raw actions in [-1, 1] onto each bounded component of a `Box`.
    """

    _lenient: tuple[str, ...] = ()  # the networks whose input may be rearranged to fit them
    is_own_critic = False  # the policy's logits are action values
    _built: "Model | None" = None  # the one that `with_copies` made this from

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        networks: Mapping[str, Network],
        *,
        features: Callable[[Any], Any] | None = None,
        normalize_observations: bool = True,
        clip_observations: bool = False,
        scale_actions: bool = True,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.action_shape = actions.raw_shape(action_space)
        self.is_continuous = isinstance(action_space, spaces.Box)
        self.scale_actions = check_flag("scale_actions", scale_actions) and self.is_continuous
        clip_observations = check_flag("clip_observations", clip_observations)
        self.encoder = Encoder(
            observation_space, features, normalize_observations, clip_observations
        )
        self.recipe: dict[str, Any] | None = None  # `actor_critic`'s arguments, if it built this
        self.frozen: dict[str, Any] = {}  # the structure of the weights, down to a () for each part
        self.is_shared = "shared" in networks
        self._check_spaces()
        if "policy" not in networks:
            raise InputError(f'networks must have a "policy", got {list(networks)}')

        self.networks: dict[str, Network] = {}
        self._parts: dict[str, Part] = {}
        for name in sorted(networks, key=lambda name: (name != "shared", name != "policy")):
            self._add(name, networks[name])
        self.distribution_type = type(self._parts["policy"].output)
        carries = dict(jax.eval_shape(lambda: self.initial_carry(1)))
        self._recurrent = [name for name, carry in carries.items() if jax.tree.leaves(carry)]
        self.is_recurrent = bool(self._recurrent)
        for name in (name for name in self._recurrent if self.networks[name].action):
            raise InputError(f"the {name} network takes an action, so it cannot be recurrent")
        built = {name: (part.module, self.networks[name][1:]) for name, part in self._parts.items()}
        self._identity: Any = (
            json.dumps(
                [describe_space(observation_space), describe_space(action_space)], sort_keys=True
            ),
            fingerprint([built, features, bool(normalize_observations), self.scaling]),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        names = {name: type(part.module).__name__ for name, part in self._parts.items()}
        if self.recipe is not None:
            names = {name: self.recipe[name] for name in ("network", "hidden", "value_network")}
        details = ", ".join(f"{name}={value!r}" for name, value in names.items())
        return f"{type(self).__name__}({self.observation_space}, {self.action_space}, {details})"

    @property
    def scaling(self) -> dict[str, bool]:
        """The two settings that decide what the networks' inputs and outputs stand for."""
        return {"clip_observations": self.encoder.clip, "scale_actions": self.scale_actions}

    @property
    def policy_networks(self) -> tuple[str, ...]:
        """The names of the networks that choose the action."""
        return ("shared", "policy") if self.is_shared else ("policy",)

    def init(self, key: Array) -> dict[str, Any]:
        """Fresh weights under each network's name."""
        keys = jax.random.split(key, len(self._parts))
        return {name: part.init(keys[i]) for i, (name, part) in enumerate(self._parts.items())}

    def initial_carry(self, batch_size: int) -> Any:
        """Each network's carry by name, or `()` if none is recurrent."""
        carries = {name: initial_carry_of(p.module, batch_size) for name, p in self._parts.items()}
        return () if all(isinstance(c, tuple) and not c for c in carries.values()) else carries

    def check_carry(self, carry: Any, batch_size: int) -> None:
        """Raise unless `carry` is this model's, for `batch_size` environments."""
        check_carry(carry, jax.eval_shape(lambda: self.initial_carry(batch_size)), "the model")

    def apply(self, params: Any, carry: Any, x: Encoded, first: Array) -> Prediction:
        """The policy on encoded observations `[T, B, ...]`, with every network's next carry.

        The value is NaN, since only an `ActorCritic` knows which network is the critic.
        """
        carry, outputs = self._run(["policy", *self._recurrent], params, carry, x, first)
        return Prediction(
            outputs["policy"], jnp.full(first.shape, jnp.nan, jnp.float32), None, carry
        )

    def run(
        self, name: str, params: Any, carry: Any, x: Encoded, first: Array, action: Any = None
    ) -> Any:
        """One network's output, which needs no weights but its own and those of a torso."""
        if name not in self.networks:
            raise InputError(f"the model has no network {name!r}{suggest(name, self.networks)}")
        return self._run([name], params, carry, x, first, action)[1][name]

    def policy(self, params: Any, carry: Any, x: Encoded, first: Array) -> Distribution:
        """The distribution alone, with the observation's mask."""
        return self.run("policy", params, carry, x, first)

    def advance_policy(
        self, params: Any, carry: Any, x: Encoded, first: Array
    ) -> tuple[Any, Distribution]:
        """The distribution, and the carry in which only the policy and its torso have moved."""
        carry, outputs = self._run(["policy"], params, carry, x, first)
        return carry, outputs["policy"]

    def freezing(self, names: Sequence[str]) -> "Model":
        """An equal model, through whose named networks, or "torso", no gradient reaches weights."""
        frozen: dict[str, Any] = {}
        if "torso" in names:
            frozen = (
                {"shared": ()}
                if self.is_shared
                else {"policy": dict.fromkeys(self._parts["policy"].torso_names(), ())}
            )
        frozen |= {name: () for name in names if name in self.networks}
        if frozen == self.frozen:
            return self
        model = copy.copy(self)
        model.frozen = frozen
        return model

    def with_copies(self, copies: Mapping[str, str]) -> "Model":
        """The model as it was built, with each network that it lacks built like a named one."""
        built = self._built or self
        added = {k: x for k, x in copies.items() if k not in built.networks and x in built.networks}
        if not added:
            return built
        model = copy.copy(built)
        model.networks = built.networks | {name: built.networks[x] for name, x in added.items()}
        model._parts = built._parts | {name: built._parts[x] for name, x in added.items()}
        model._recurrent = built._recurrent + [k for k, x in added.items() if x in built._recurrent]
        model._built, model._identity = built, (*built._identity, *added.items())
        return model

    def torso(self, params: Any, carry: Any, x: Encoded, first: Array) -> Any:
        """The features that the policy's head reads, `[T, B, n]`."""
        if self.is_shared:
            return self.run("shared", params, carry, x, first)
        own = dict(carry or ()).get("policy", ())
        inputs = _chosen(x.inputs, self.networks["policy"].inputs)
        params = map_frozen(jax.lax.stop_gradient, self.frozen, params, params)
        return self._parts["policy"].features(params["policy"], own, inputs, first)

    def keys_read_by(self, name: str) -> set[str] | None:
        """The keys of the raw observation that a network needs; None for the whole of it."""
        if (network := self.networks[name]).torso:
            network = self.networks["shared" if self.is_shared else "policy"]
        if network.inputs is None or self.encoder.features:
            return None
        return {*network.inputs, *[MASK] * self.encoder.has_mask}

    def completed(self, observation: Any, leading: tuple[int, ...]) -> tuple[Any, bool]:
        """`observation` with zeros for the keys that it may lack, and whether it lacked none."""
        needed = self.keys_read_by("policy")
        if needed is None or not isinstance(observation, Mapping):
            return observation, True
        shapes = self.encoder.example(*leading)
        absent = {key: shapes[key] for key in shapes.keys() - needed - observation.keys()}
        return {**observation, **jax.tree.map(jnp.zeros_like, absent)}, not absent

    def env_action(self, raw: Array) -> Array:
        """Raw samples `[B, ...]` as actions in the action space."""
        return actions.to_env_action(self.action_space, raw, self._is_squashed, self.scale_actions)

    def raw_action(self, action: Array) -> Array:
        """The inverse of `env_action`: actions of the space, `[B, ...]`, as raw samples."""
        return actions.to_raw_action(
            self.action_space, action, self._is_squashed, self.scale_actions
        )

    @property
    def _is_squashed(self) -> bool:
        return issubclass(self.distribution_type, SquashedGaussian)

    def _run(
        self,
        names: Sequence[str],
        params: Any,
        carry: Any,
        x: Encoded,
        first: Array,
        action: Any = None,
    ) -> tuple[Any, dict[str, Any]]:
        """The carry after the named networks have run, and their outputs."""
        carries, outputs = dict(carry or ()), dict[str, Any]()
        params = map_frozen(jax.lax.stop_gradient, self.frozen, params, params)
        shares = self.is_shared and any(self.networks[name].torso for name in names)
        for name in dict.fromkeys(["shared"] * shares + list(names)):
            torso = outputs.get("shared")
            if self.networks[name].torso and not shares:
                torso = self.torso(params, carry, x, first)
            inputs = self._inputs(self.networks[name], x, torso, action)
            run = self._parts[name].apply
            carries[name], outputs[name] = run(params[name], carries.get(name, ()), inputs, first)
        if x.mask is not None and "policy" in outputs:
            outputs["policy"] = outputs["policy"].with_mask(x.mask)
        return carries if carry else (), outputs

    def _inputs(self, network: Network, x: Encoded, torso: Any, action: Any) -> Any:
        inputs = torso if network.torso else _chosen(x.inputs, network.inputs)
        if not network.action:
            return inputs
        if action is None:
            raise ValueError("this network takes an action, and none was given")
        spread = inputs if type(inputs) is tuple else (inputs,)
        return *spread, actions.encode_action(self.action_space, action)

    def _add(self, name: str, network: Network) -> None:
        """Check one network against what it reads, which may be the networks before it."""
        if not isinstance(network, Network):
            raise InputTypeError(f"the {name} network must be a rlkit.Network, got {network!r}")
        network = network._replace(
            inputs=input_keys(f"the {name} network's inputs", network.inputs)
        )
        is_torso = name == "shared" or (name == "policy" and not self.is_shared)
        if network.torso and (is_torso or network.inputs):
            raise InputError(f"the {name} network cannot read both the torso and the observation")
        if network.action and name in ("shared", "policy"):
            raise InputError(f"the {name} network comes before the action, so it cannot take one")

        def example(observation: Any) -> Any:
            x = self.encoder.encode(self.encoder.initial_normalizer(), observation)
            if network.inputs and not isinstance(x.inputs, dict):
                raise InputError(
                    f"the {name} network names inputs, so the observation must be a Dict"
                )
            for key in sorted(set(network.inputs or ()) - set(x.inputs if network.inputs else ())):
                raise InputError(
                    f"the {name} network's input {key!r} is unknown{suggest(key, x.inputs)}"
                )
            first, torso = jnp.zeros(Part.EXAMPLE, bool), None
            if network.torso and self.is_shared:
                torso = jax.tree.map(jnp.zeros_like, self._parts["shared"].output)
            elif network.torso:
                params, carry = self.init(jax.random.key(0)), self.initial_carry(Part.EXAMPLE[1])
                torso = self.torso(params, carry, x, first)
            action = jnp.zeros(Part.EXAMPLE + self.action_shape, jnp.int32)
            return self._inputs(network, x, torso, action)

        inputs = jax.eval_shape(example, self.encoder.example(*Part.EXAMPLE))
        check = functools.partial(self._check_output, name)
        is_twin = any(network.module is other.module for other in self.networks.values())
        is_lenient = name in self._lenient
        self._parts[name] = Part(name, network.module, inputs, check, is_lenient, is_twin)
        self.networks[name] = network

    def _check_output(self, name: str, output: Any) -> None:
        if name == "policy":
            actions.check_policy(self.action_space, output, Part.EXAMPLE)

    def _check_spaces(self) -> None:
        map_space(_check_range, spaces.Tuple([self.observation_space, self.action_space]))
        actions.check_resolution(self.action_space)
        if self.encoder.has_mask:
            mask = self.observation_space[MASK]  # type: ignore[index]
            if math.prod(mask.shape or ()) != actions.choice_count(self.action_space):
                raise InputError(
                    f"{MASK} must have one entry for each choice of Discrete or MultiDiscrete "
                    f"actions, got {mask} for {self.action_space}"
                )


def input_keys(name: str, keys: Any) -> tuple[str, ...] | None:
    """The keys that a network reads, sorted as a dict's leaves are. One key may stand alone."""
    if keys is None:
        return None
    keys = [keys] if isinstance(keys, str) else keys
    if not isinstance(keys, list | tuple | set | frozenset) or not keys:
        raise InputError(f"{name} must be one or more keys of the observation, got {keys!r}")
    return tuple(sorted(set(keys)))


def map_frozen(f: Callable[[Any], Any], frozen: Any, old: Any, new: Any) -> Any:
    """The weights `new`, with `f` of those in `old` in the parts that are `frozen`."""
    if not isinstance(frozen, dict):
        return f(old)
    if not frozen:
        return new
    return {k: map_frozen(f, frozen[k], old[k], x) if k in frozen else x for k, x in new.items()}


def at_action(q: Array, action: Array) -> Array:
    """Values `[..., actions]` at the actions `[...]`."""
    return jnp.sum(q * jax.nn.one_hot(action.astype(jnp.int32), q.shape[-1], dtype=q.dtype), -1)


def _chosen(inputs: Any, keys: Sequence[str] | None) -> Any:
    return inputs if keys is None else {key: inputs[key] for key in keys}


def _check_range(space: Any) -> None:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(np.int64))
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if np.any(space.start < limits.min) or np.any(space.start + (sizes - 1.0) > limits.max):
            raise InputError(f"{space} does not fit in {limits.dtype}; shift it with a wrapper")
