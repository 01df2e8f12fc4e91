"""Conversion and checks of what distributions are given."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rlkit.distributions.base import Distribution
from rlkit.hyperparameters import check_number
from rlkit.masking import as_floats

Shape = tuple[int, ...]


def broadcast(name: str, array: Array, shape: Shape) -> Array:
    """`array` repeated to `shape`, which never grows: [N] does not make [N, 1] a square."""
    try:
        return jnp.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(f"{name} has shape {array.shape}, expected shape {shape}") from None


def as_parameter(name: str, value: ArrayLike) -> Array:
    """`value` as a floating array, which must have a last axis that is not empty."""
    (array,) = as_floats(value)
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"{name} must have shape [..., n] with n >= 1, got shape {array.shape}")
    return array


def as_option(name: str, value: Any, scores: Array, **bounds: float) -> Any:
    """A number as a float, which is static; anything else as an array `[*batch]`."""
    number = check_number(name, value, **bounds)
    if np.isscalar(value):
        return number
    return broadcast(name, jnp.asarray(value, scores.dtype), scores.shape[:-1])


def per_action(option: Any, scores: Array) -> Array:
    """An option `[...]` or a number, ready to multiply scores `[..., n]`."""
    option = jnp.asarray(option, scores.dtype)
    return option[..., None] if option.ndim else option


def as_action_mask(mask: Any, scores: Array, within: Array | None = None) -> Array | None:
    """Which actions both `mask` and `within` allow, shaped like `scores`. None allows all."""
    if mask is None:
        return within
    mask = jnp.asarray(mask).astype(bool)
    if mask.shape[-1:] != scores.shape[-1:]:
        raise ValueError(f"mask has shape {mask.shape}, expected shape {scores.shape}")
    mask = broadcast("mask", mask, scores.shape)
    return mask if within is None else mask & within


def as_actions(x: ArrayLike, batch_shape: Shape, event_shape: Shape) -> Array:
    """Actions as `[*samples, *batch, *event]`; one action is repeated over the batch."""
    x = jnp.asarray(x)
    shape = batch_shape + event_shape
    if x.shape in ((), event_shape):
        return jnp.broadcast_to(x, shape)
    if not _ends_with(x.shape, shape):
        raise ValueError(
            f"actions have shape {x.shape}, expected shape {shape} after any sample axes, "
            f"or shape {event_shape} for one action"
        )
    return x


def kl_shape(this: Distribution, other: Any, family: Any) -> Shape:
    """The shape that both sides' parameters take in a KL. One batch shape must end the other."""
    if not isinstance(other, family):
        raise TypeError(f"there is no KL from {type(this).__name__} to {type(other).__name__}")
    short, long = sorted((this.params[0].shape, other.params[0].shape), key=len)
    if not _ends_with(long, short):
        raise ValueError(f"there is no KL between parameters of shape {short} and shape {long}")
    return long


def _ends_with(shape: Shape, end: Shape) -> bool:
    return shape[len(shape) - len(end) :] == end
