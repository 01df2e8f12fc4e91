"""The maximum-entropy mellowmax policy, and the root that defines it."""

import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.typing import ArrayLike

from rlkit.distributions.arguments import (
    as_option,
    as_parameter,
    broadcast_scores,
    combine_masks,
    per_action,
)
from rlkit.distributions.categorical import Choice

# Values closer than this are a tie. The root then differs from 1/2 by less than this, and the
# inverse square of the spread, which second derivatives hold, still fits in float32.
_TIE = 1e-12

_Residual = Callable[[Array], Array]


class Mellowmax(Choice):
    """The policy of most entropy whose mean value is the mellowmax (Asadi and Littman, 2017).

        mm = log(mean(exp(omega values))) / omega
        p = softmax(beta values),  where beta solves  sum(p values) = mm

    `beta` lies between 0 and `omega`, and tends to `omega / 2` at a tie. It is found inside `jit`
    and differentiated implicitly. Actions that are masked, or whose value is -inf, take no part.

    Args:
        values: Action values, `[*batch, n]`.
        omega: Above 0; the larger, the greedier. A number, or an array `[*batch]`.
        mask: True or 1 for the allowed actions, `[*batch, n]` or `[n]`.

    Example:
        >>> [round(p, 3) for p in Mellowmax([0.0, 1.0, 2.0]).probs.tolist()]
        [0.014, 0.11, 0.876]
    """

    def __init__(
        self, values: ArrayLike, omega: ArrayLike = 8.0, mask: ArrayLike | None = None
    ) -> None:
        values = as_parameter("values", values)
        omega = as_option("omega", omega, above=0)
        self.values, self.mask, self.omega = broadcast_scores(values, mask, omega=omega)

    @property
    def params(self) -> tuple[Array]:
        """`(values,)`."""
        return (self.values,)

    @property
    def log_probs(self) -> Array:
        return _jitted_log_probs(self._scores, per_action(self.omega, self.values))

    def with_mask(self, mask: Any) -> Self:
        return type(self)(self.values, self.omega, combine_masks(self.values, self.mask, mask))


@jax.custom_jvp
def _log_probs(values: Array, omega: Array) -> Array:
    """The log-probabilities by plain bisection, since `custom_root` has no counterpart in ONNX."""
    return _solved(_bisect, values, omega)


@_log_probs.defjvp
def _log_probs_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    implicit = functools.partial(lax.custom_root, solve=_bisect, tangent_solve=_solve_rows)
    return jax.jvp(functools.partial(_solved, implicit), primals, tangents)


_jitted_log_probs = jax.jit(_log_probs)


def _solved(find_root: Callable[[_Residual, Array], Array], values: Array, omega: Array) -> Array:
    """Solve `K'(b) = K(1)` for `b = beta / omega`, where `K(t) = log(mean(exp(t x)))`."""
    allowed = values != -jnp.inf
    # Differentiating the maximum too spares a nearly greedy policy the cancellation in 1 - p.
    x = omega * jnp.where(allowed, values - values.max(-1, keepdims=True), 0)
    shares = allowed.astype(x.dtype)
    shares /= jnp.maximum(_sum(shares), 1)
    spread = lax.stop_gradient(-x.min(-1, keepdims=True))
    is_near = spread <= 1
    near = _series_residual(jnp.where(is_near, x, 0), shares)
    far = _direct_residual(x, shares)

    def residual(log_b: Array) -> Array:
        b = jnp.exp(log_b)
        return jnp.where(is_near, near(b), far(b))

    # b falls like 1 / spread, so the search is over its logarithm, from well below that.
    lowest = -jnp.log1p(spread) - 2 * math.log(x.shape[-1]) - 3
    log_b = find_root(residual, lowest)
    return jax.nn.log_softmax(jnp.where(allowed, jnp.exp(log_b) * x, -jnp.inf))


def _direct_residual(x: Array, shares: Array) -> _Residual:
    """`K'(b) - K(1)` for `x <= 0`, where `shares` are the weights of the mean."""
    # A row with no allowed action has no shares, and must not put NaN into the derivatives.
    shares = jnp.where(_sum(shares) == 0, 1, shares)
    mellowmax = jnp.log(_sum(shares * jnp.exp(x)))

    def residual(b: Array) -> Array:
        weights = shares * jnp.exp(b * x)
        return _sum(weights * x) / _sum(weights) - mellowmax

    return residual


def _series_residual(x: Array, shares: Array) -> _Residual:
    """The same root for a spread of at most 1, where the direct form drowns in rounding.

    For centred x both sides vanish like its variance v. With `M = exp(K)`, this returns
    `(M'(b) - M(b) log M(1)) / v`. Power series divide by v and split off the constant terms
    exactly, so what is left is `b - 1/2` and small terms whose derivatives do not cancel either.
    """
    terms = 11 if x.dtype == jnp.float32 else 22
    exp_tail = [1 / math.factorial(k + 3) for k in range(terms)]  # (e^z - 1 - z - z^2/2) / z^3
    log_ratio = [(-1) ** k / (k + 1) for k in range(terms)]  # log(1 + z) / z

    x = jnp.where(shares > 0, x - _sum(shares * x), 0)
    variance = _sum(shares * x**2)
    size = lax.stop_gradient(jnp.abs(x).max(-1, keepdims=True))
    is_tie = size < _TIE
    squares = shares * jnp.where(is_tie, 0, x / jnp.where(is_tie, 1, size)) ** 2
    cubes = x * squares / jnp.where(is_tie, 1, _sum(squares))  # shares x^3 / v

    growth = 0.5 + _sum(cubes * _polynomial(exp_tail, x))  # (M(1) - 1) / v
    mellowmax = growth * _polynomial(log_ratio, variance * growth)  # log M(1) / v

    def residual(b: Array) -> Array:
        tail = _polynomial(exp_tail, b * x)
        slope = b + b**2 * _sum(cubes * (0.5 + b * x * tail))  # M'(b) / v
        moment = 1 + variance * b**2 * (0.5 + b * _sum(cubes * tail))  # M(b)
        return slope - moment * mellowmax

    return residual


def _bisect(residual: _Residual, lowest: Array) -> Array:
    """The root between `lowest` and 0 of a function that is negative below it, in each row."""

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        is_below = residual(middle) < 0
        return jnp.where(is_below, middle, low), jnp.where(is_below, high, middle)

    steps = jnp.finfo(lowest.dtype).nmant + 5
    low, high = lax.fori_loop(0, steps, halve, (lowest, jnp.zeros_like(lowest)))
    return (low + high) / 2


def _solve_rows(linear: _Residual, y: Array) -> Array:
    return y / linear(jnp.ones_like(y))  # rows are independent, so the Jacobian is diagonal


def _polynomial(coefficients: list[float], z: Array) -> Array:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * z + coefficient
    return total


def _sum(x: Array) -> Array:
    return x.sum(-1, keepdims=True)
