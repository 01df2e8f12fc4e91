"""Statistics and selection under a mask. What is masked out reaches no value and no gradient."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

__all__ = ["masked_mean", "select", "standardize"]


def as_floats(*values: ArrayLike) -> tuple[Array, ...]:
    """The values as arrays of one floating type: float64 if they promote to 64 bits, or float32."""
    arrays = [jnp.asarray(value) for value in values]
    dtype = jnp.float64 if jnp.result_type(*arrays).itemsize == 8 else jnp.float32
    return tuple(jnp.asarray(array, dtype) for array in arrays)


def check_shape(name: str, array: Any, shape: tuple[int, ...]) -> None:
    """Raise unless `array` has exactly this shape, since [N] and [N, 1] broadcast in silence."""
    if np.shape(array) != shape:
        raise ValueError(f"{name} must have shape {shape}, got {np.shape(array)}")


def as_mask(mask: ArrayLike | None, shape: tuple[int, ...], name: str = "mask") -> Array:
    """The mask as a boolean array, which must have this shape; true everywhere for `None`."""
    if mask is None:
        return jnp.ones(shape, bool)
    mask = jnp.asarray(mask).astype(bool)
    check_shape(name, mask, shape)
    return mask


def masked_mean(x: ArrayLike, mask: ArrayLike | None = None) -> Array:
    """Mean of `x` where `mask` is true; 0 if it is true nowhere.

    Args:
        x: Values of any shape. Masked entries may be NaN.
        mask: Which entries count, in the shape of `x`; `None` for all.

    Example:
        >>> float(masked_mean([1.0, float("nan"), 3.0], [True, False, True]))
        2.0
    """
    (x,) = as_floats(x)
    mask = as_mask(mask, x.shape)
    return jnp.where(mask, x, 0).sum() / jnp.maximum(mask.sum(), 1).astype(x.dtype)


def scaled_deviations(x: Array, mask: Array) -> tuple[Array, Array]:
    """`(x - mean) / spread`, 0 where masked, and `spread = max - min` of the entries that count.

    The spread tells constant input exactly, which a variance does not: the rounded mean of equal
    numbers differs from them. Dividing by it also keeps squares from overflow and underflow.
    """
    fixed = lax.stop_gradient(x)
    highest = jnp.max(fixed, where=mask, initial=-jnp.inf)
    lowest = jnp.min(fixed, where=mask, initial=jnp.inf)
    spread = jnp.where(mask.any(), highest - lowest, 0)
    varies = mask & (spread != 0)
    scaled = jnp.where(varies, x - highest, 0) / jnp.where(spread == 0, 1, spread)
    return jnp.where(mask, scaled - masked_mean(scaled, mask), 0), spread


def standardize(x: ArrayLike, mask: ArrayLike | None = None) -> Array:
    """`(x - mean) / std`, with the population statistics of the entries where `mask` is true.

    Masked entries come out 0. So do all entries if those that count are equal, one or none.

    Args:
        x: Values of any shape. Masked entries may be NaN.
        mask: Which entries count, in the shape of `x`; `None` for all.

    Example:
        >>> standardize([1.0, 7.0, 3.0], [True, False, True]).tolist()
        [-1.0, 0.0, 1.0]
    """
    (x,) = as_floats(x)
    mask = as_mask(mask, x.shape)
    deviations, spread = scaled_deviations(x, mask)
    std = jnp.sqrt(jnp.where(spread == 0, 1, masked_mean(deviations**2, mask)))
    return jnp.where(mask, deviations / std, 0)


def select(condition: ArrayLike, a: Any, b: Any) -> Any:
    """Leaf by leaf, `a` where `condition` is true and `b` elsewhere, in the dtypes of `a`.

    Args:
        condition: A boolean scalar, or an array shaped like the leading axes of every leaf.
        a: A pytree of arrays; typed random keys are fine. A list is a pytree, not an array.
        b: A pytree like `a`, or one scalar for all leaves.

    Example:
        >>> select([True, False], {"h": jnp.ones((2, 2))}, 0)["h"].tolist()
        [[1.0, 1.0], [0.0, 0.0]]
    """
    condition = jnp.asarray(condition).astype(bool)

    def select_leaf(chosen: ArrayLike, other: ArrayLike) -> Array:
        chosen = jnp.asarray(chosen)
        other = jnp.asarray(other)
        if chosen.shape[: condition.ndim] != condition.shape:
            raise ValueError(
                f"condition has shape {condition.shape}, "
                f"which is not the leading axes of a leaf of shape {chosen.shape}"
            )
        if other.shape not in (chosen.shape, chosen.shape[condition.ndim :], ()):
            raise ValueError(f"a leaf of b has shape {other.shape}, expected shape {chosen.shape}")
        if other.dtype != chosen.dtype:
            other = other.astype(chosen.dtype)
        where = lax.broadcast_in_dim(condition, chosen.shape, tuple(range(condition.ndim)))
        return lax.select(where, chosen, jnp.broadcast_to(other, chosen.shape))

    return jax.tree.map(select_leaf, a, jax.tree.broadcast(b, a))
