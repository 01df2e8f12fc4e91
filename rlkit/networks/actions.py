"""Between a distribution's raw samples and the actions of the environment's space.

A raw sample is one array. For a `Dict` or a `Tuple` it holds the parts' raw samples end to end, in
the order of a pytree's leaves, so no update needs to know that an action has parts.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array, lax

from rlkit.descriptions.spaces import (
    choice_sizes,
    describe_space,
    has_parts,
    map_space,
    sorted_leaves,
)
from rlkit.distributions import clip_actions
from rlkit.errors import InputError, InputTypeError

_BELOW_ONE = 1 - 1e-6


def raw_shape(space: spaces.Space) -> tuple[int, ...]:
    """The shape of one raw sample: a scalar for `Discrete`, and flat for the others."""
    if isinstance(space, spaces.Discrete):
        return ()
    return (sum(math.prod(leaf.shape) for leaf in leaves_of(space)),)


def leaves_of(space: spaces.Space) -> list[Any]:
    """The spaces of an action's parts, in the order of a raw sample."""
    return [leaf for _, leaf in sorted_leaves(space)]


def boxes_of(space: spaces.Space) -> list[spaces.Box]:
    """The `leaves_of` a space that are continuous."""
    return [leaf for leaf in leaves_of(space) if isinstance(leaf, spaces.Box)]


def is_all_boxes(space: spaces.Space) -> bool:
    """Whether a space is a `Box`, or any nesting of them."""
    return len(boxes_of(space)) == len(leaves_of(space))


def continuous_size(space: spaces.Space) -> int:
    """How many numbers the `Box`es of an action hold."""
    return sum(map(spaces.flatdim, boxes_of(space)))


def choice_count(space: spaces.Space) -> int | None:
    """How many logits, and so mask entries, a space's choices have; None if it has none."""
    return sum(choice_sizes(space)) or None


def nesting(space: spaces.Space) -> Any:
    """The `PyTreeDef` that nests the `leaves_of` a space as the space does."""
    return jax.tree.structure(map_space(lambda leaf: leaf, space))


def _split(space: spaces.Space, raw: Array, axis: int = 1) -> Iterator[tuple[Any, Array]]:
    """Each of the `leaves_of` a space with its numbers, of raw samples that start at `axis`."""
    leaves = leaves_of(space)
    ends = np.cumsum([math.prod(leaf.shape) for leaf in leaves])
    return zip(leaves, jnp.split(lax.collapse(raw, axis), ends[:-1], axis), strict=True)


def join(space: spaces.Space, parts: Any) -> Array:
    """Arrays `[B, ...]`, which are nested as the space is, in the layout of raw samples."""
    columns = [lax.collapse(x, 1) for x in jax.tree.leaves(parts)]
    if boxes_of(space) and len(columns) > 1:
        columns = [x.astype(jnp.float32) for x in columns]
    return jnp.concatenate(columns, axis=1).reshape(len(columns[0]), *raw_shape(space))


def to_env_action(space: Any, raw: Array, squashed: bool, scaled: bool = False) -> Any:
    """Raw samples `[B, ...]` as actions of the space: an array, or dicts and tuples of arrays."""
    parts = [_part_to_env(leaf, x, squashed, scaled) for leaf, x in _split(space, raw)]
    return nesting(space).unflatten(parts)


def to_raw_action(space: Any, action: Any, squashed: bool, scaled: bool = False) -> Array:
    """The raw samples that `to_env_action` maps to `action`, `[B, ...]`; finite on the bounds."""
    convert = functools.partial(_part_to_raw, squashed=squashed, scaled=scaled)
    return join(space, map_space(convert, space, action))


def _part_to_env(space: Any, raw: Array, squashed: bool, scaled: bool) -> Array:
    """Reshape raw samples `[B, ...]`, then add the space's start, or squash, scale and clip."""
    dtype = jax.dtypes.canonicalize_dtype(space.dtype)
    action = raw.reshape(len(raw), *space.shape)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        action = action.astype(dtype) + np.asarray(space.start, dtype)[None]
    elif isinstance(space, spaces.Box):
        if squashed or scaled:
            middle, radius = _middle_and_radius(space, squashed)
            action = middle + radius * (jnp.tanh(action) if squashed else action)
        if not np.issubdtype(dtype, np.floating):
            action = jnp.round(action)
        action = clip_actions(action, *_inner_bounds(space))
    return action.astype(dtype)


def _part_to_raw(space: Any, action: Any, squashed: bool, scaled: bool) -> Array:
    action = jnp.asarray(action)
    if action.shape[1:] != space.shape or not action.ndim:
        raise ValueError(f"action must have shape [B, *{space.shape}], got {action.shape}")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        action = action - np.asarray(space.start, action.dtype)[None]
    if not isinstance(space, spaces.Box):
        return action.astype(jnp.int32)
    action = action.astype(jnp.float32)
    if squashed or scaled:
        middle, radius = _middle_and_radius(space, squashed)
        action = (action - middle) / np.where(radius > 0, radius, 1)
    return jnp.arctanh(action.clip(-_BELOW_ONE, _BELOW_ONE)) if squashed else action


def is_bounded(space: spaces.Space) -> bool:
    """Whether `space` has only `Box`es with real bounds. A huge bound stands for none."""
    return bool(bounded_components(space).all())


def bounded_components(space: spaces.Space) -> np.ndarray:
    """For each number of a raw sample, whether it belongs to a `Box` and has two real bounds."""
    return np.concatenate([_has_bounds(leaf).ravel() for leaf in leaves_of(space)])


def _has_bounds(space: Any) -> np.ndarray:
    if not isinstance(space, spaces.Box):
        return np.zeros(space.shape, bool)
    largest = 1e30 if space.dtype.kind == "f" else 2**31 - 1
    return np.abs(_bounds(space)).max(0) < largest


def is_scalable(space: spaces.Space) -> bool:
    """Whether mapping [-1, 1] onto the bounds changes any component of an action."""
    return any(np.any(_has_bounds(x) & ((x.low != -1) | (x.high != 1))) for x in boxes_of(space))


def is_on_bound(space: spaces.Space, action: Any) -> Array:
    """Whether each continuous number of actions is within 1% of its range's end, `[B, n]`."""
    flags = []
    for leaf, x in zip(leaves_of(space), jax.tree.leaves(action), strict=True):
        if isinstance(leaf, spaces.Box):
            low, high = np.where(_has_bounds(leaf), _bounds(leaf), np.nan).astype(np.float32)
            is_near = jnp.minimum(x - low, high - x) <= 0.01 * (high - low)
            flags.append(lax.collapse(is_near, 1))
    return jnp.concatenate(flags, axis=1)


def check_action_space(space: spaces.Space) -> None:
    """Raise unless a policy can act in this space. Its actions are computed in float32."""
    try:
        describe_space(space)
    except InputTypeError as error:
        raise InputTypeError(f"for the actions, {error}") from error
    if has_parts(space) and raw_shape(space) == (0,):
        raise InputError(f"the action space {space} holds nothing to choose")
    for box in boxes_of(space):
        low, high = _inner_bounds(box)
        if np.any((box.low < box.high) & (low >= high)):
            raise InputError(
                f"actions are computed in float32, which cannot tell apart the bounds of {box}: "
                "shift them towards 0 with a wrapper, such as Gymnasium's RescaleAction"
            )


def is_raw_action(space: spaces.Space, raw: Array) -> Array:
    """Whether each number of raw samples `[B, ...]` is finite, or else one of its choices."""

    def is_sound(leaf: Any, x: Array) -> Array:
        if isinstance(leaf, spaces.Box):
            return jnp.isfinite(x)
        sizes = np.array([choice_sizes(leaf) or [2]], np.int32)
        whole = x.astype(jnp.int32)
        return (x == whole.astype(x.dtype)) & (x >= 0) & (whole < sizes)

    return jnp.concatenate([is_sound(*part) for part in _split(space, raw)], axis=1)


def encode_action(space: Any, raw: Array) -> Array:
    """Raw samples `[T, B, ...]` as a network reads them: one-hot choices, and float32 numbers."""
    if not choice_count(space):
        return raw.astype(jnp.float32)
    codes = []
    for leaf, x in _split(space, raw, axis=2):
        if not choice_count(leaf):
            codes.append(x.astype(jnp.float32))
        for index, size in enumerate(choice_sizes(leaf)):
            codes.append(jax.nn.one_hot(x[..., index].astype(jnp.int32), size, dtype=jnp.float32))
    return jnp.concatenate(codes, axis=-1)


def _middle_and_radius(space: spaces.Box, squashed: bool) -> tuple[np.ndarray, np.ndarray]:
    """What maps [-1, 1] onto each component's bounds, `[1, ...]`; 0 and 1 where it has none."""
    low, high = _inner_bounds(space)
    is_mapped = _has_bounds(space) | squashed
    return np.where(is_mapped, low / 2 + high / 2, 0), np.where(is_mapped, high / 2 - low / 2, 1)


def _bounds(space: spaces.Box) -> np.ndarray:
    """The lower and the upper bounds in float64, each as `[1, ...]`."""
    return np.array([[space.low], [space.high]], float)


def _inner_bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The `_bounds` in float32, rounded inwards so that a float64 space still contains them."""
    largest = np.finfo(np.float32).max
    low, high = _bounds(space).clip(-largest, largest).astype(np.float32)
    return (
        np.nextafter(low, high, out=low.copy(), where=low < space.low),
        np.nextafter(high, low, out=high.copy(), where=high > space.high),
    )
