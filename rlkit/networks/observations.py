"""From an environment's observations to the float32 arrays that a network reads."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.errors import InputError
from rlkit.networks.actions import choice_count, encode_action
from rlkit.normalization import Normalizer
from rlkit.spaces import describe_space, map_space, space_leaves

MASK = "action_mask"


class Encoded(NamedTuple):
    """What a network reads: a pytree of float32 `[T, B, ...]`, and the action mask or None."""

    inputs: Any
    mask: Array | None


class Encoder:
    """Applies `features`, then one-hot codes choices, scales images and normalises numbers."""

    def __init__(
        self, space: spaces.Space, features: Callable[[Any], Any] | None, normalize: bool
    ) -> None:
        describe_space(space)  # refuses the kinds that have no encoding
        if not any(math.prod(leaf.shape) for _, leaf in space_leaves(space)):
            raise InputError(f"the observation space {space} holds no numbers")
        if features is not None and not callable(features):
            raise TypeError(f"features must be a function, got {features!r}")
        self.space, self.features, self.normalize = space, features, normalize
        self.has_mask = isinstance(space, spaces.Dict) and MASK in space.spaces
        encoded = _space_of(jax.eval_shape(features, self.example())) if features else space
        if isinstance(encoded, spaces.Dict) and MASK in encoded.spaces:
            # A mask passes unchanged, whatever kind of space declares it.
            encoded = spaces.Dict({**encoded, MASK: spaces.MultiBinary(encoded[MASK].shape or 1)})
        self._encoded_space = encoded
        self.size = sum(jax.tree.leaves(map_space(_encoded_size, encoded)))

    def example(self, *leading: int) -> Any:
        """The shapes and dtypes of observations with the given leading axes."""
        return map_space(
            lambda s: jax.ShapeDtypeStruct(
                (*leading, *s.shape), jax.dtypes.canonicalize_dtype(s.dtype)
            ),
            self.space,
        )

    def check(self, observation: Any, leading: tuple[int, ...], name: str) -> None:
        """Raise unless `observation` is a batch of this space with the given leading axes."""
        given, wanted = (
            jax.tree.map(lambda x: list(np.shape(x)), tree)
            for tree in (observation, self.example(*leading))
        )
        if given != wanted:
            raise ValueError(f"{name} must have shape {wanted} for {self.space}, got {given}")

    def initial_normalizer(self) -> Any:
        """A `Normalizer` for each part of the observation that has one, and None for the rest."""
        return map_space(
            lambda s: Normalizer.create(s.shape) if self.normalize and _is_numbers(s) else None,
            self._encoded_space,
        )

    def encode(self, normalizer: Any, observation: Any) -> Encoded:
        """Encode observations `[T, B, ...]` with fixed statistics."""
        inputs = map_space(_encode, self._encoded_space, normalizer, self._featured(observation))
        if not self.has_mask:
            return Encoded(inputs, None)
        mask = observation[MASK]
        return Encoded(inputs, mask.reshape(*mask.shape[:2], -1) != 0)

    def observe(self, normalizer: Any, observation: Any, mask: Array) -> Any:
        """The statistics after taking in the observations `[T, B, ...]` where `mask` is true."""
        return map_space(
            lambda _, statistics, x: None if statistics is None else statistics.update(x, mask),
            self._encoded_space,
            normalizer,
            self._featured(observation),
        )

    def is_finite(self, observation: Any) -> Array:
        """`[T, B]`: neither the observation nor its features hold NaN or infinity."""
        leaves = jax.tree.leaves((observation, self.features and self._featured(observation)))
        finite = jnp.ones(leaves[0].shape[:2], bool)
        for x in leaves:
            if jnp.issubdtype(x.dtype, jnp.floating):
                finite &= jnp.isfinite(x).reshape(*finite.shape, -1).all(-1)
        return finite

    def _featured(self, observation: Any) -> Any:
        return jax.vmap(jax.vmap(self.features))(observation) if self.features else observation


def _space_of(features: Any) -> spaces.Space:
    if isinstance(features, dict):
        return spaces.Dict({name: _space_of(part) for name, part in features.items()})
    if isinstance(features, tuple | list):
        return spaces.Tuple(map(_space_of, features))
    if features is None:
        raise TypeError("features must return an array, or a dict or tuple of arrays, got None")
    if features.dtype == np.uint8:
        return spaces.Box(0, 255, features.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, features.shape)


def is_image(space: spaces.Box) -> bool:
    """Bytes in two or more axes, or three axes that range from 0 to 1 or to 255."""
    if space.dtype == np.uint8 and len(space.shape) >= 2:
        return True
    from_zero = len(space.shape) == 3 and not space.low.any()
    return from_zero and any(np.all(space.high == top) for top in (1, 255))


def _is_numbers(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and not is_image(space)


def _encoded_size(space: Any) -> int:
    return choice_count(space) or math.prod(space.shape)


def _encode(space: Any, statistics: Normalizer | None, x: Array) -> Array:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        x = jnp.asarray(x).astype(int)
        return encode_action(space, x - np.asarray(space.start, x.dtype)[None, None])
    x = jnp.asarray(x, jnp.float32)
    if statistics is not None:
        x = statistics.normalize(x)
    elif isinstance(space, spaces.Box) and is_image(space):
        x = x / max(float(space.high.max()), 1.0)
    return x[..., None] if x.ndim == 2 else x
