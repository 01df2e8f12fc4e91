"""From an environment's observations to the float32 arrays that a network reads."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.descriptions.spaces import describe_space, map_space
from rlkit.errors import InputError
from rlkit.masking import masked_mean
from rlkit.networks.actions import encode_action, is_bounded
from rlkit.networks.layers import shapes_of
from rlkit.networks.masks import MASK, check_mask_space, mask_row
from rlkit.normalization import Normalizer
from rlkit.pytrees import Normalizers, Observation


class Encoded(NamedTuple):
    """What a network reads.

    Attributes:
        inputs: A pytree of float32 `[T, B, ...]`.
        mask: Of the actions, or None.
        used: `[T, B]`, false in the rows that are padding; None if there are none.
    """

    inputs: Any
    mask: Array | None
    used: Array | None = None


class Encoder:
    """Applies `features`, then one-hot codes choices, scales images and normalises numbers.

    Args:
        space: Of one observation.
        action_space: What a mask in the observation applies to.
        features: A pure function of one observation, or None.
        normalize: Whether there are running statistics.
        clip: Treat numbers as `VecNormalize` does, and divide an image by its bound alone.
    """

    def __init__(
        self,
        space: Any,
        action_space: spaces.Space,
        features: Callable[[Any], Any] | None,
        normalize: bool,
        clip: bool = False,
    ) -> None:
        describe_space(space)  # refuses the kinds that have no encoding
        if not spaces.flatdim(space):
            raise InputError(f"the observation space {space} holds no numbers")
        if features is not None and not callable(features):
            raise TypeError(f"features must be a function, got {features!r}")
        self.space = space
        self.features = features
        self.normalize = normalize
        self.clip = clip
        self.has_mask = isinstance(space, spaces.Dict) and MASK in space.spaces
        if self.has_mask:
            check_mask_space(space[MASK], action_space)
        self._action_space = action_space
        encoded = _space_of(jax.eval_shape(features, self.example())) if features else space
        if isinstance(encoded, spaces.Dict) and MASK in encoded.spaces:
            # A mask passes unchanged, whatever kind of space declares it.
            flags = map_space(lambda part: spaces.MultiBinary(part.shape or 1), encoded[MASK])
            encoded = spaces.Dict({**encoded, MASK: _space_of(flags)})
        self._encoded_space = encoded
        self.size = spaces.flatdim(encoded)

    def example(self, *leading: int) -> Any:
        """The shapes and dtypes of observations with the given leading axes."""

        def example_of(part: Any) -> jax.ShapeDtypeStruct:
            dtype = jax.dtypes.canonicalize_dtype(part.dtype)
            return jax.ShapeDtypeStruct((*leading, *part.shape), dtype)

        return map_space(example_of, self.space)

    def encoded_example(self, *leading: int) -> Encoded:
        """The shapes and dtypes of what `encode` makes of such observations."""
        normalizer = jax.eval_shape(self.initial_normalizer)
        return jax.eval_shape(self.encode, normalizer, self.example(*leading))

    def check(self, observation: Observation, leading: tuple[int, ...], name: str) -> None:
        """Raise unless `observation` is a batch of this space with the given leading axes."""
        given = shapes_of(observation)
        wanted = shapes_of(self.example(*leading))
        if given != wanted:
            raise ValueError(f"{name} must have shape {wanted} for {self.space}, got {given}")

    def initial_normalizer(self) -> Any:
        """A `Normalizer` for each part of the observation that has one, and None for the rest."""

        def create(space: Any) -> Normalizer | None:
            if not self.normalize or not isinstance(space, spaces.Box):
                return None
            if not self._is_image(space):
                return Normalizer.create(space.shape)
            return None if self.clip else Normalizer.create()  # one for all the pixels

        return map_space(create, self._encoded_space)

    def encode(self, normalizer: Normalizers, observation: Observation) -> Encoded:
        """Encode observations `[T, B, ...]` with fixed statistics."""
        featured = self._featured(observation)
        inputs = map_space(self._encode_part, self._encoded_space, normalizer, featured)
        if not self.has_mask:
            return Encoded(inputs, None)
        return Encoded(inputs, mask_row(self.space[MASK], self._action_space, observation[MASK]))

    def observe(self, normalizer: Normalizers, observation: Observation, mask: Array) -> Any:
        """The statistics after taking in the observations `[T, B, ...]` where `mask` is true."""

        def observe_part(space: Any, statistics: Normalizer | None, x: Array) -> Any:
            if statistics is None:
                return None
            if self._is_image(space):
                return statistics.merge(_pixel_statistics(_within_bounds(space, x), mask))
            return statistics.update(x, mask)

        return map_space(observe_part, self._encoded_space, normalizer, self._featured(observation))

    def completed(self, normalizer: Normalizers, seen: Any) -> Any:
        """`normalizer`, with the statistics `seen` wherever it has measured nothing yet."""
        if self.clip:
            return normalizer
        return map_normalizers(Normalizer.completed_by, normalizer, seen)

    def unmeasured(self, normalizer: Normalizers) -> Any:
        """For each part of the encoded observation, which numbers were seen and never varied."""

        def flags(space: Any, statistics: Normalizer | None) -> Any:
            if statistics is None or self.clip or self._is_image(space):
                return False
            return ~statistics.is_measured & (statistics.count > 0)

        return map_space(flags, self._encoded_space, normalizer)

    def is_finite(self, observation: Observation) -> Array:
        """`[T, B]`: neither the observation nor its features hold NaN or infinity."""
        leaves = jax.tree.leaves(observation)
        if self.features:
            leaves += jax.tree.leaves(self._featured(observation))
        finite = jnp.ones(leaves[0].shape[:2], bool)
        for x in leaves:
            if jnp.issubdtype(x.dtype, jnp.floating):
                finite &= jax.lax.collapse(jnp.isfinite(x), 2).all(-1)
        return finite

    def _featured(self, observation: Observation) -> Any:
        return jax.vmap(jax.vmap(self.features))(observation) if self.features else observation

    def _is_image(self, space: Any) -> bool:
        if self.clip or not self.normalize:
            return isinstance(space, spaces.Box) and _has_bounds_of_image(space)
        return is_picture(space)

    def _encode_part(self, space: Any, statistics: Normalizer | None, x: Array) -> Array:
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            x = jnp.asarray(x).astype(int)
            return encode_action(space, x - np.asarray(space.start, x.dtype)[None, None])
        x = jnp.asarray(x, jnp.float32)
        if self._is_image(space):
            if statistics is None:
                return x / max(float(space.high.max()), 1.0)
            return _exposed(_within_bounds(space, x), statistics)
        if statistics is not None:
            x = statistics.normalize(x, eps=1e-8, clip=5) if self.clip else statistics.normalize(x)
        return x[..., None] if x.ndim == 2 else x


def map_normalizers(f: Callable[..., Any], *trees: Any) -> Any:
    """Apply `f` to each `Normalizer` of a pytree, with those at the same place in the others."""
    return jax.tree.map(f, *trees, is_leaf=lambda x: isinstance(x, Normalizer))


def _space_of(features: Any) -> spaces.Space:
    """The space of dicts and tuples of arrays. A part may be a space already."""
    if isinstance(features, spaces.Space):
        return features
    if isinstance(features, dict):
        return spaces.Dict({name: _space_of(part) for name, part in features.items()})
    if isinstance(features, tuple | list):
        return spaces.Tuple(map(_space_of, features))
    if features is None:
        raise TypeError("features must return an array, or a dict or tuple of arrays, got None")
    if features.dtype == np.uint8:
        return spaces.Box(0, 255, features.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, features.shape)


def is_picture(space: Any) -> bool:
    """Whether a space is a grid of at least 5 x 5: of bytes, or of three axes from 0 to a bound."""
    if not isinstance(space, spaces.Box) or len(space.shape) < 2 or sorted(space.shape)[-2] < 5:
        return False
    is_from_zero = len(space.shape) == 3 and not space.low.any() and is_bounded(space)
    return space.dtype == np.uint8 or is_from_zero


def _has_bounds_of_image(space: spaces.Box) -> bool:
    """Bytes in two or more axes, or three axes that range from 0 to 1 or to 255."""
    if space.dtype == np.uint8 and len(space.shape) >= 2:
        return True
    from_zero = len(space.shape) == 3 and not space.low.any()
    return from_zero and any(np.all(space.high == top) for top in (1, 255))


def _within_bounds(space: spaces.Box, image: Array) -> Array:
    """Each pixel of images `[T, B, ...]` as a share of its upper bound."""
    bounds = np.where(space.high > 0, space.high, 1).astype(np.float32)
    image = jnp.asarray(image, jnp.float32)
    return image / (bounds.flat[0] if np.all(bounds == bounds.flat[0]) else bounds[None, None])


def _pixel_statistics(image: Array, mask: Array) -> Normalizer:
    """Of all the pixels in images `[T, B, ...]` where `mask` is true. It counts images."""
    pixels = image.reshape(*mask.shape, -1)
    mean = masked_mean(pixels.mean(-1), mask)
    var = masked_mean(jnp.square(pixels - mean).mean(-1), mask)
    return Normalizer.create().replace(count=mask.sum(dtype=jnp.float32), mean=mean, var=var)


def _exposed(image: Array, pixels: Normalizer) -> Array:
    """Black at about 0 and a typical lit pixel at 1, whatever part of its range an image uses.

    E[x^2] / E[x] is the mean brightness weighted by brightness, so a dark background has no say.
    """
    black = jnp.maximum(pixels.mean - 3 * jnp.sqrt(pixels.var), 0)
    mean = pixels.mean - black
    gain = mean / jnp.where(pixels.is_measured, pixels.var + mean**2, jnp.inf)
    return (image - black) * gain
