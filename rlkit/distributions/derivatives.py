"""Taking a value from one formula and its derivatives from another."""

import jax
from jax import Array


def with_derivatives_of(smooth: Array, value: Array) -> Array:
    """`value`, with the derivatives of `smooth` to every order.

    The two must be equal in exact arithmetic. Then `value` may clamp and branch for the sake of
    rounding, at no cost to a Fisher product, which never reads it.
    """
    return _replace(smooth, jax.lax.stop_gradient(value))


@jax.custom_jvp
def _replace(smooth: Array, value: Array) -> Array:
    return value


@_replace.defjvp
def _replace_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    return _replace(*primals), tangents[0]
