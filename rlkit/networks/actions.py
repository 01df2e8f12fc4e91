"""Between a distribution's raw samples and the actions of the environment's space."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.distributions import Distribution, MultiCategorical, SquashedGaussian, clip_actions
from rlkit.errors import InputError, InputTypeError

_BELOW_ONE = 1 - 1e-6


def raw_shape(space: spaces.Space) -> tuple[int, ...]:
    """The shape of one raw sample: a scalar for `Discrete`, and flat for the others."""
    if isinstance(space, spaces.Discrete):
        return ()
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        return (math.prod(space.shape),)
    raise InputTypeError(
        f"unsupported action space {space!r}: use Discrete, Box, MultiDiscrete or MultiBinary. "
        "A Gymnasium ActionWrapper can convert it"
    )


def choice_count(space: spaces.Space) -> int | None:
    """How many logits, and so mask entries, a space of choices has; None for other spaces."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    return int(space.nvec.sum()) if isinstance(space, spaces.MultiDiscrete) else None


def to_env_action(space: Any, raw: Array, squashed: bool, scaled: bool = False) -> Array:
    """Reshape raw samples `[B, ...]`, then add the space's start, or squash, scale and clip."""
    dtype = jax.dtypes.canonicalize_dtype(space.dtype)
    action = raw.reshape(len(raw), *space.shape)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        action = action.astype(dtype) + np.asarray(space.start, dtype)[None]
    elif isinstance(space, spaces.Box):
        low, high = _inner_bounds(space)
        if squashed or scaled:
            middle, radius = _middle_and_radius(space, squashed)
            action = middle + radius * (jnp.tanh(action) if squashed else action)
        if not np.issubdtype(dtype, np.floating):
            action = jnp.round(action)
        action = clip_actions(action, low[None], high[None])
    return action.astype(dtype)


def to_raw_action(space: Any, action: Any, squashed: bool, scaled: bool = False) -> Array:
    """The raw samples that `to_env_action` maps to `action`, `[B, ...]`; finite on the bounds."""
    action = jnp.asarray(action)
    if action.shape[1:] != space.shape or not action.ndim:
        raise ValueError(f"action must have shape [B, *{space.shape}], got {action.shape}")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        action = action - np.asarray(space.start, action.dtype)[None]
    action = action.astype(jnp.float32 if isinstance(space, spaces.Box) else jnp.int32)
    if squashed or scaled:
        middle, radius = _middle_and_radius(space, squashed)
        action = (action - middle) / np.where(radius > 0, radius, 1)
    if squashed:
        action = jnp.arctanh(action.clip(-_BELOW_ONE, _BELOW_ONE))
    return action.reshape(len(action), *raw_shape(space))


def is_bounded(space: spaces.Space) -> bool:
    """Whether `space` is a `Box` with real bounds: the largest float often stands for none."""
    return isinstance(space, spaces.Box) and bool(bounded_components(space).all())


def bounded_components(space: spaces.Box) -> np.ndarray:
    """For each component, whether it has two real bounds."""
    largest = 1e30 if space.dtype.kind == "f" else 2**31 - 1
    return np.abs([space.low, space.high], dtype=float).max(0) < largest


def is_scalable(space: spaces.Space) -> bool:
    """Whether mapping [-1, 1] onto the bounds changes any component of an action."""
    if not isinstance(space, spaces.Box):
        return False
    return bool(np.any(bounded_components(space) & ((space.low != -1) | (space.high != 1))))


def check_resolution(space: spaces.Space) -> None:
    """Raise if actions, which are computed in float32, cannot vary between two distinct bounds."""
    if not isinstance(space, spaces.Box):
        return
    low, high = _inner_bounds(space)
    if np.any((space.low < space.high) & (low >= high)):
        raise InputError(
            f"actions are computed in float32, which cannot tell apart the bounds of {space}: "
            "shift them towards 0 with a wrapper, such as Gymnasium's RescaleAction"
        )


def check_policy(space: Any, output: Any, batch: tuple[int, ...]) -> None:
    """Raise unless `output`, given as shapes, is a `batch` of distributions over raw actions."""
    if not isinstance(output, Distribution):
        raise TypeError(
            "it must return a distribution, such as rlkit.distributions.Categorical(logits), "
            f"got {output}"
        )
    mode = jax.eval_shape(lambda distribution: distribution.mode(), output)
    if mode.shape != batch + raw_shape(space) or output.batch_shape != batch:
        raise ValueError(
            f"for {space} its samples must have shape "
            f"{batch + raw_shape(space)} and its batch shape must be {batch}, "
            f"got {mode.shape} and {output.batch_shape}"
        )
    if isinstance(space, spaces.Box) != jnp.issubdtype(mode.dtype, jnp.floating):
        raise ValueError(f"{type(output).__name__} does not fit {space}")
    count = choice_count(space)
    if count and hasattr(type(output), "probs"):
        probs = jax.eval_shape(lambda distribution: distribution.probs, output)
        given = sum(x.shape[-1] for x in jax.tree.leaves(probs))
        if given != count:
            raise ValueError(f"{space} needs {count} logits, got {given}")
    if isinstance(output, MultiCategorical):
        sizes = tuple(np.ravel(getattr(space, "nvec", np.full(space.shape, 2))).tolist())
        if output.sizes != sizes:
            raise ValueError(f"{space} needs the sizes {sizes}, got {output.sizes}")
    if isinstance(output, SquashedGaussian) and not space.is_bounded():
        raise ValueError(f"a squashed policy needs finite bounds, got {space}")


def encode_action(space: Any, raw: Array) -> Array:
    """Raw samples `[T, B, ...]` as a network reads them: one-hot choices, or float32 numbers."""
    if choice_count(space) is None:
        return raw.astype(jnp.float32)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    raw = raw.reshape(*raw.shape[:2], -1)
    codes = [jax.nn.one_hot(raw[..., i], size, dtype=jnp.float32) for i, size in enumerate(sizes)]
    return jnp.concatenate(codes, axis=-1)


def _middle_and_radius(space: spaces.Box, squashed: bool) -> tuple[np.ndarray, np.ndarray]:
    """What maps [-1, 1] onto each component's bounds, `[1, ...]`; 0 and 1 where it has none."""
    low, high = _inner_bounds(space)
    is_mapped = bounded_components(space) | squashed
    middle = np.where(is_mapped, low / 2 + high / 2, np.float32(0))
    radius = np.where(is_mapped, high / 2 - low / 2, np.float32(1))
    return middle[None], radius[None]


def _inner_bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The bounds in float32, rounded inwards so that a float64 space still contains them."""
    largest = np.finfo(np.float32).max
    low = np.clip(space.low.astype(np.float64), -largest, largest).astype(np.float32)
    high = np.clip(space.high.astype(np.float64), -largest, largest).astype(np.float32)
    return (
        np.nextafter(low, high, out=np.array(low), where=low < space.low),
        np.nextafter(high, low, out=np.array(high), where=high > space.high),
    )
