"""Actions without randomness, and their bounds."""

from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rlkit.distributions.arguments import common_shape, is_traced
from rlkit.distributions.base import Distribution


class Deterministic(Distribution):
    """Always `value`. It has no density, so `log_prob`, `entropy` and `kl` raise `TypeError`.

    Args:
        value: The action, `[*batch, A]`.

    Example:
        >>> import jax
        >>> Deterministic([0.5, -1.0]).sample(jax.random.key(0)).tolist()
        [0.5, -1.0]
    """

    has_density = False

    def __init__(self, value: ArrayLike) -> None:
        self.value = jnp.asarray(value)
        if self.value.ndim == 0:
            raise ValueError("value must have shape [..., n], got a scalar")

    def sample(self, key: Array) -> Array:
        return self.value

    def mode(self) -> Array:
        return self.value

    def log_prob(self, x: Any) -> NoReturn:
        raise _undefined("density")

    def entropy(self) -> NoReturn:
        raise _undefined("entropy")

    def kl(self, other: Any) -> NoReturn:
        raise _undefined("KL divergence")


def clip_actions(actions: ArrayLike, low: Any, high: Any) -> Array:
    """`min(max(actions, low), high)`. Floating actions keep their dtype.

    Args:
        actions: `[*batch, *event]`.
        low: The lower bounds, `[*event]` or a scalar. They may be infinite.
        high: The upper bounds, likewise.

    Example:
        >>> clip_actions([[-3.0, 0.5]], [-1.0, 0.0], [1.0, 2.0]).tolist()
        [[-1.0, 0.5]]
    """
    actions = jnp.asarray(actions)
    lower = jnp.asarray(low)
    upper = jnp.asarray(high)
    if common_shape(actions=actions.shape, low=lower.shape, high=upper.shape) != actions.shape:
        raise ValueError(
            f"bounds of shapes {lower.shape} and {upper.shape} "
            f"do not fit actions of shape {actions.shape}"
        )
    if not is_traced((low, high)) and not np.all(np.asarray(low) <= np.asarray(high)):
        raise ValueError(f"low must be at most high, got low {low} and high {high}")
    if jnp.issubdtype(actions.dtype, jnp.floating):
        lower = lower.astype(actions.dtype)
        upper = upper.astype(actions.dtype)
    lower = jnp.broadcast_to(lower, actions.shape)
    upper = jnp.broadcast_to(upper, actions.shape)
    return jnp.clip(actions, lower, upper)


def _undefined(quantity: str) -> TypeError:
    return TypeError(
        f"a Deterministic distribution has no {quantity}; use a stochastic one, such as Gaussian"
    )
