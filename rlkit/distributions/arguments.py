"""Conversion and checks of what distributions are given."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rlkit.distributions.base import Distribution
from rlkit.hyperparameters import check_number
from rlkit.masking import as_floats

Shape = tuple[int, ...]


def common_shape(**shapes: Shape) -> Shape:
    """The shape that all broadcast to. It must be one of them, so [N, 1] and [N] are refused."""
    with contextlib.suppress(ValueError):
        shape = np.broadcast_shapes(*shapes.values())
        if shape in shapes.values():
            return shape
    listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
    raise ValueError(f"these shapes do not broadcast to one of them: {listed}")


def is_traced(tree: Any) -> bool:
    """Whether any leaf is a tracer, whose value cannot be checked."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def as_parameter(name: str, value: ArrayLike) -> Array:
    """`value` as a floating array, which must have a last axis that is not empty."""
    (array,) = as_floats(value)
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"{name} must have shape [..., n] with n >= 1, got shape {array.shape}")
    return array


def as_option(name: str, value: Any, **bounds: float) -> Any:
    """A number as a Python float, and anything else as an array; within `bounds` unless traced."""
    if not is_traced(value):
        check_number(name, value, **bounds)
    return float(value) if isinstance(value, int | float | np.generic) else jnp.asarray(value)


def broadcast_scores(scores: Array, mask: Any, **options: Any) -> tuple[Any, ...]:
    """Broadcast scores `[..., n]`, a mask `[..., n]` and options `[...]` to one batch shape.

    They are returned in that order. A mask of `None` and an option that is a float stay so.
    """
    shapes = {name: np.shape(value) for name, value in options.items()}
    if mask is not None:
        mask = jnp.asarray(mask).astype(bool)
        if mask.shape[-1:] != scores.shape[-1:]:
            raise ValueError(
                f"mask has shape {mask.shape}, expected one entry for each of "
                f"{scores.shape[-1]} actions on its last axis"
            )
        shapes["the mask's batch"] = mask.shape[:-1]
    batch_shape = common_shape(batch=scores.shape[:-1], **shapes)
    shape = (*batch_shape, scores.shape[-1])

    def spread(option: Any) -> Any:
        if isinstance(option, float):
            return option
        return jnp.broadcast_to(option.astype(scores.dtype), batch_shape)

    if mask is not None:
        mask = jnp.broadcast_to(mask, shape)
    return jnp.broadcast_to(scores, shape), mask, *map(spread, options.values())


def per_action(option: Any, scores: Array) -> Array:
    """An option `[...]` or a number, ready to multiply scores `[..., n]`."""
    option = jnp.asarray(option, scores.dtype)
    return option[..., None] if option.ndim else option


def combine_masks(scores: Array, old: Array | None, new: Any) -> Array | None:
    """The mask that allows what both allow."""
    if new is None:
        return old
    _, new = broadcast_scores(scores, new)
    return new if old is None else new & jnp.broadcast_to(old, new.shape)


def as_actions(x: ArrayLike, batch_shape: Shape, event_shape: Shape) -> Array:
    """Actions as `[*samples, *batch, *event]`; one action is repeated over the batch."""
    x = jnp.asarray(x)
    shape = batch_shape + event_shape
    if x.shape in ((), event_shape):
        return jnp.broadcast_to(x, shape)
    if not _ends_with(x.shape, shape):
        raise ValueError(
            f"actions have shape {x.shape}, expected shape {shape} after any sample axes: "
            f"the batch has shape {batch_shape} and one action has shape {event_shape}"
        )
    return x


def check_kl(this: Distribution, other: Any, family: Any) -> None:
    """Raise unless `other` is of the `family`, and one side's batch shape ends the other's."""
    if not isinstance(other, family):
        raise TypeError(f"there is no KL from {type(this).__name__} to {type(other).__name__}")
    short, long = sorted((this.params[0].shape, other.params[0].shape), key=len)
    if not _ends_with(long, short):
        raise ValueError(f"there is no KL between parameters of shape {short} and shape {long}")


def _ends_with(shape: Shape, end: Shape) -> bool:
    return len(shape) >= len(end) and shape[len(shape) - len(end) :] == end
