"""Conjugate gradient on pytrees."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from rlkit.hyperparameters import check_count, check_number

Product = Callable[[Any], Any]  # v -> A v on pytrees, for a matrix A that is never formed


class SolverInfo(NamedTuple):
    """How a solve ended.

    Attributes:
        iterations: Steps taken.
        residual: |b - Ax| / |b|; 0 if b is 0.
        converged: The residual is within the tolerance.
        negative_curvature: A direction had p'Ap <= 0, so A is not positive definite.
        curvature: x'Ax, from the residual, without another product.
    """

    iterations: Array
    residual: Array
    converged: Array
    negative_curvature: Array
    curvature: Array


class _Search(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    squared_residual: Array
    iterations: Array
    negative_curvature: Array


def conjugate_gradient(
    matvec: Product, b: Any, *, max_iterations: int = 10, tolerance: ArrayLike = 1e-6
) -> tuple[Any, SolverInfo]:
    """Solve A x = b from x = 0, for a symmetric positive definite A (Hestenes and Stiefel, 1952).

    Each iteration takes one product. It stops once |b - Ax| <= tolerance |b|, or at a direction
    without positive curvature, where it returns the last iterate.

    Args:
        matvec: v -> A v, on pytrees shaped like `b`.
        b: The right-hand side, any pytree of floats.
        max_iterations: The most products to take; static.
        tolerance: On the residual, relative to the norm of `b`.

    Example:
        >>> x, info = conjugate_gradient(lambda v: jnp.array([2.0, 4.0]) * v, jnp.ones(2))
        >>> x.round(3).tolist(), int(info.iterations)
        ([0.5, 0.25], 2)
    """
    max_iterations = check_count("max_iterations", max_iterations, at_least=0)
    check_number("tolerance", tolerance, at_least=0)
    flat, unravel = ravel_pytree(b)
    # Solving for b / max|b| keeps the squares of a tiny or a huge b within float32.
    scale = jax.lax.stop_gradient(jnp.max(jnp.abs(flat), initial=0))
    unit = flat / _positive(scale)
    squared_norm = jnp.sum(unit * unit)
    target = jnp.square(tolerance) * squared_norm

    def iterate(search: _Search) -> _Search:
        product = ravel_pytree(matvec(unravel(search.direction)))[0].astype(flat.dtype)
        curvature = jnp.sum(search.direction * product)
        negative = curvature <= 0
        rate = jnp.where(negative, 0, search.squared_residual / _positive(curvature))
        residual = search.residual - rate * product
        squared = jnp.sum(residual * residual)
        direction = residual + squared / _positive(search.squared_residual) * search.direction
        x = search.x + rate * search.direction
        return _Search(x, residual, direction, squared, search.iterations + ~negative, negative)

    def step(_: Array, search: _Search) -> _Search:
        # A fixed count with a condition inside, unlike a while loop, has a reverse derivative.
        done = (search.squared_residual <= target) | search.negative_curvature
        return jax.lax.cond(done, lambda search: search, iterate, search)

    start = _Search(jnp.zeros_like(unit), unit, unit, squared_norm, jnp.int32(0), jnp.bool_(False))
    end = jax.lax.fori_loop(0, max_iterations, step, start)
    return unravel(scale * end.x), SolverInfo(
        iterations=end.iterations,
        residual=jnp.sqrt(jax.lax.stop_gradient(end.squared_residual / _positive(squared_norm))),
        converged=end.squared_residual <= target,
        negative_curvature=end.negative_curvature,
        curvature=scale**2 * jnp.sum(end.x * (unit - end.residual)),
    )


def _positive(x: Array) -> Array:
    """A safe divisor. NaN passes, so that it shows in the result."""
    return jnp.where(x <= 0, 1, x)
