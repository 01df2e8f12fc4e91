"""A policy and a critic, together with the two spaces that they serve."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.distributions import Distribution, MultiCategorical, SquashedGaussian
from rlkit.networks import actions
from rlkit.networks.carries import check_carry
from rlkit.networks.containers import initial_carry_of
from rlkit.networks.fingerprint import fingerprint
from rlkit.networks.observations import MASK, Encoded, Encoder
from rlkit.networks.part import Part
from rlkit.spaces import describe_space, map_space


class Prediction(NamedTuple):
    """A model's outputs over `[T, B]`. `q` is `[T, B, actions]` with `estimate_q`, else None."""

    distribution: Distribution
    value: Array
    q: Array | None
    carry: Any

    def fitted(self, action: Array) -> Array:
        """What the critic is fitted at, `[T, B]`: the value, or Q of the action taken."""
        return self.value if self.q is None else _at(self.q, action)


class ActorCritic:
    """A model made of the user's whole networks. `actor_critic` builds one from names.

    The model holds no weights, and equal models share their compilations. Each network is a
    sequence module or a feed-forward module on `[T, B, ...]`.

    Args:
        observation_space: Of one environment.
        action_space: Of one environment.
        policy: Encoded observations -> a distribution over raw actions.
        value: Encoded observations -> `[T, B]` or `[T, B, 1]`, or `[T, B, actions]` for Q.
        shared: A torso whose output both networks read in place of the observations.
        features: A pure function of one observation, applied first.
        normalize_observations: Whether numbers are standardised by running statistics.
        estimate_q: The critic gives a value per action, and a state's is the policy's mean of them.
    """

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
        estimate_q: bool = False,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.action_shape = actions.raw_shape(action_space)
        self.is_continuous = isinstance(action_space, spaces.Box)
        self.encoder = Encoder(observation_space, features, normalize_observations)
        self.estimate_q = estimate_q
        self.recipe: dict[str, Any] | None = None  # `actor_critic`'s arguments, if it built this
        self._check_spaces()

        example = jax.eval_shape(
            lambda x: self.encoder.encode(self.encoder.initial_normalizer(), x),
            self.encoder.example(*Part.EXAMPLE),
        )
        self._parts: dict[str, Part] = {}
        inputs = example.inputs
        if shared is not None:
            self._parts["shared"] = Part("shared", shared, inputs, lambda y: None)
            inputs = self._parts["shared"].output
        self._parts["policy"] = Part("policy", policy, inputs, self._check_policy)
        self._parts["value"] = Part("value", value, inputs, self._check_value)
        self.distribution_type = type(self._parts["policy"].output)
        self.is_shared = shared is not None
        self.is_recurrent = bool(jax.tree.leaves(jax.eval_shape(lambda: self.initial_carry(1))))
        modules = {name: part.module for name, part in self._parts.items()}
        self._identity = (
            json.dumps([describe_space(observation_space), describe_space(action_space)]),
            fingerprint([modules, features, normalize_observations, estimate_q]),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActorCritic) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        names = {name: type(part.module).__name__ for name, part in self._parts.items()}
        if self.recipe is not None:
            names = {name: self.recipe[name] for name in ("network", "hidden", "value_network")}
        details = ", ".join(f"{name}={value!r}" for name, value in names.items())
        return f"ActorCritic({self.observation_space}, {self.action_space}, {details})"

    def init(self, key: Array) -> dict[str, Any]:
        """Fresh weights under "policy" and "value", and "shared" if a torso is."""
        keys = jax.random.split(key, len(self._parts))
        return {name: part.init(keys[i]) for i, (name, part) in enumerate(self._parts.items())}

    def initial_carry(self, batch_size: int) -> Any:
        """Each network's carry by name, or `()` if none has memory."""
        return _joined({n: initial_carry_of(p.module, batch_size) for n, p in self._parts.items()})

    def check_carry(self, carry: Any, batch_size: int) -> None:
        """Raise unless `carry` is this model's, for `batch_size` environments."""
        check_carry(carry, jax.eval_shape(lambda: self.initial_carry(batch_size)), "the model")

    def apply(self, params: Any, carry: Any, x: Encoded, first: Array) -> Prediction:
        """Run every network on encoded observations `[T, B, ...]`."""
        carry, outputs = self._run(("policy", "value"), params, carry, x, first)
        distribution = _masked(outputs["policy"], x.mask)
        if not self.estimate_q:
            return Prediction(distribution, outputs["value"].reshape(first.shape), None, carry)
        value = jnp.sum(distribution.probs * outputs["value"], axis=-1)
        return Prediction(distribution, value, outputs["value"], carry)

    def policy(self, params: Any, carry: Any, x: Encoded, first: Array) -> Distribution:
        """The distribution alone, which needs no weights of the critic."""
        return _masked(self._run(("policy",), params, carry, x, first)[1]["policy"], x.mask)

    def critic(self, params: Any, carry: Any, x: Encoded, first: Array, action: Array) -> Array:
        """`Prediction.fitted` alone, which needs no weights of the policy."""
        output = self._run(("value",), params, carry, x, first)[1]["value"]
        return _at(output, action) if self.estimate_q else output.reshape(first.shape)

    def env_action(self, raw: Array) -> Array:
        """Raw samples `[B, ...]` as actions in the action space."""
        squashed = issubclass(self.distribution_type, SquashedGaussian)
        return actions.to_env_action(self.action_space, raw, squashed)

    def _run(
        self, names: tuple[str, ...], params: Any, carry: Any, x: Encoded, first: Array
    ) -> tuple[Any, dict[str, Any]]:
        carries, outputs, inputs = dict(carry or dict.fromkeys(self._parts, ())), {}, x.inputs
        if self.is_shared:
            run = self._parts["shared"].apply
            carries["shared"], inputs = run(params["shared"], carries["shared"], inputs, first)
        for name in names:
            run = self._parts[name].apply
            carries[name], outputs[name] = run(params[name], carries[name], inputs, first)
        return _joined(carries), outputs

    def _check_spaces(self) -> None:
        map_space(_check_range, spaces.Tuple([self.observation_space, self.action_space]))
        if self.estimate_q and not isinstance(self.action_space, spaces.Discrete):
            raise ValueError(f"estimate_q needs Discrete actions, got {self.action_space}")
        if self.encoder.has_mask:
            mask = self.observation_space[MASK]  # type: ignore[index]
            if math.prod(mask.shape or ()) != actions.choice_count(self.action_space):
                raise ValueError(
                    f"{MASK} must have one entry for each choice of Discrete or MultiDiscrete "
                    f"actions, got {mask} for {self.action_space}"
                )

    def _check_policy(self, output: Any) -> None:
        if not isinstance(output, Distribution):
            raise TypeError(
                "it must return a distribution, such as rlkit.distributions.Categorical(logits), "
                f"got {output}"
            )
        mode = jax.eval_shape(lambda distribution: distribution.mode(), output)
        if mode.shape != Part.EXAMPLE + self.action_shape or output.batch_shape != Part.EXAMPLE:
            raise ValueError(
                f"for {self.action_space} its samples must have shape "
                f"{Part.EXAMPLE + self.action_shape} and its batch shape must be {Part.EXAMPLE}, "
                f"got {mode.shape} and {output.batch_shape}"
            )
        if self.is_continuous != jnp.issubdtype(mode.dtype, jnp.floating):
            raise ValueError(f"{type(output).__name__} does not fit {self.action_space}")
        if hasattr(type(output), "probs") and (count := actions.choice_count(self.action_space)):
            probs = jax.eval_shape(lambda distribution: distribution.probs, output)
            if (given := sum(x.shape[-1] for x in jax.tree.leaves(probs))) != count:
                raise ValueError(f"{self.action_space} needs {count} logits, got {given}")
        space: Any = self.action_space
        if isinstance(output, MultiCategorical):
            sizes = tuple(np.ravel(getattr(space, "nvec", np.full(space.shape, 2))).tolist())
            if output.sizes != sizes:
                raise ValueError(f"{space} needs the sizes {sizes}, got {output.sizes}")
        if isinstance(output, SquashedGaussian) and not space.is_bounded():
            raise ValueError(f"a squashed policy needs finite bounds, got {space}")

    def _check_value(self, output: Any) -> None:
        count = actions.choice_count(self.action_space)
        shapes = [(*Part.EXAMPLE, count)] if self.estimate_q else [Part.EXAMPLE, (*Part.EXAMPLE, 1)]
        if getattr(output, "shape", None) not in shapes:
            wanted = " or ".join(map(str, shapes))
            raise ValueError(f"it must return an array of shape {wanted}, got {output}")


def _check_range(space: Any) -> None:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(np.int64))
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if np.any(space.start < limits.min) or np.any(space.start + (sizes - 1.0) > limits.max):
            raise ValueError(f"{space} does not fit in {limits.dtype}; shift it with a wrapper")


def _at(q: Array, action: Array) -> Array:
    return jnp.sum(q * jax.nn.one_hot(action.astype(jnp.int32), q.shape[-1], dtype=q.dtype), -1)


def _masked(distribution: Any, mask: Array | None) -> Any:
    return distribution if mask is None else distribution.with_mask(mask)


def _joined(carries: dict[str, Any]) -> Any:
    return () if all(isinstance(c, tuple) and not c for c in carries.values()) else carries
