"""From a distribution's raw samples to actions that the environment's space contains."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.distributions import clip_actions


def raw_shape(space: spaces.Space) -> tuple[int, ...]:
    """The shape of one raw sample: a scalar for `Discrete`, and flat for the others."""
    if isinstance(space, spaces.Discrete):
        return ()
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        return (math.prod(space.shape),)
    raise TypeError(
        f"unsupported action space {space!r}: use Discrete, Box, MultiDiscrete or MultiBinary. "
        "A Gymnasium ActionWrapper can convert it"
    )


def choice_count(space: spaces.Space) -> int | None:
    """How many logits, and so mask entries, a space of choices has; None for other spaces."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    return int(space.nvec.sum()) if isinstance(space, spaces.MultiDiscrete) else None


def to_env_action(space: Any, raw: Array, squashed: bool) -> Array:
    """Reshape raw samples `[B, ...]`, then add the space's start, or squash and clip them."""
    dtype = jax.dtypes.canonicalize_dtype(space.dtype)
    action = raw.reshape(len(raw), *space.shape)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        action = action.astype(dtype) + np.asarray(space.start, dtype)[None]
    elif isinstance(space, spaces.Box):
        low, high = (bound[None] for bound in _inner_bounds(space))
        if squashed:
            action = (low / 2 + high / 2) + (high / 2 - low / 2) * jnp.tanh(action)
        if not np.issubdtype(dtype, np.floating):
            action = jnp.round(action)
        action = clip_actions(action, low, high)
    return action.astype(dtype)


def _inner_bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The bounds in float32, rounded inwards so that a float64 space still contains them."""
    largest = np.finfo(np.float32).max
    low, high = (
        np.clip(bound.astype(np.float64), -largest, largest).astype(np.float32)
        for bound in (space.low, space.high)
    )
    return (
        np.nextafter(low, high, out=np.array(low), where=low < space.low),
        np.nextafter(high, low, out=np.array(high), where=high > space.high),
    )
