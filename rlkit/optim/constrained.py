"""One step inside a KL trust region that also keeps a constraint (Achiam et al., 2017)."""

import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from rlkit.hyperparameters import check_number
from rlkit.optim.backtracking import line_search
from rlkit.optim.fisher import LocalPolicy
from rlkit.optim.trust_region import TrustRegionInfo, natural_step

_PARALLEL = 1e-10  # the squared sine of an angle that float32 cannot tell from 0


class ConstraintCase(enum.IntEnum):
    """How the constraint's plane lies to the trust region, numbered as in Achiam's code."""

    RECOVERY = 0  # no point of the region is feasible
    VIOLATED = 1  # x = 0 is not, but others are
    SATISFIED = 2  # x = 0 is, and others are not
    SLACK = 3  # all are
    FLAT = 4  # b = 0, so no step changes the constraint


class ConstrainedInfo(NamedTuple):
    """How `solve_constrained` found its step.

    Attributes:
        case: A `ConstraintCase` code.
        binding: The step is not the unconstrained one.
        residual: The larger of the two solves' relative residuals.
    """

    case: Array
    binding: Array
    residual: Array


def solve_constrained(
    matvec: Callable[[Any], Any],
    g: Any,
    b: Any,
    c: ArrayLike,
    *,
    max_kl: ArrayLike,
    cg_iterations: int = 10,
) -> tuple[Any, ConstrainedInfo]:
    """Maximise g'x subject to c + b'x <= 0 and x'Hx / 2 <= max_kl.

    The dual's optimum is x = H^-1 (g - nu b) / lambda. Either nu = 0, which is TRPO's step, or x
    lies on the plane c + b'x = 0: go straight to the plane, then along it to the region's edge.
    In that form both bounds hold even if conjugate gradient stops early. If the plane is out of
    reach, x is the point of the region that lowers b'x most.

    Args:
        matvec: v -> H v, for a positive definite H, on pytrees like `g`.
        g: The objective's gradient, a pytree of floats.
        b: The constraint's gradient, like `g`.
        c: The constraint at x = 0, a scalar: positive where it is violated.
        max_kl: The size of the trust region.
        cg_iterations: The most products for each of the two solves. One more product follows.

    Example:
        >>> g, b = jnp.array([1.0, 1.0]), jnp.array([1.0, 0.0])
        >>> x, info = solve_constrained(lambda v: v, g, b, -3.0, max_kl=12.5)
        >>> [round(v, 3) for v in x.tolist()], ConstraintCase(int(info.case)).name
        ([3.0, 4.0], 'SATISFIED')
    """
    shapes = [jax.tree.map(jnp.shape, tree) for tree in (g, b)]
    if shapes[0] != shapes[1] or jnp.ndim(c):
        raise ValueError(
            f"b must have the shapes of g, {shapes[0]}, and c must be a scalar; "
            f"got {shapes[1]} and {jnp.shape(c)}"
        )
    max_kl = check_number("max_kl", max_kl, at_least=0)
    (g, unravel), b = ravel_pytree(g), ravel_pytree(b)[0]
    g, b, c = _ratio(g, _largest(g)), _ratio(b, _largest(b)), c / _divisor(_largest(b))

    def product(v: Array) -> Array:
        return ravel_pytree(matvec(unravel(v)))[0]

    solve = functools.partial(natural_step, product, max_kl=max_kl, cg_iterations=cg_iterations)
    (best, first), (costliest, second) = solve(g), solve(b)
    reach = jnp.sum(b * costliest)  # the most that b'x changes within the region
    depth = _ratio(jnp.clip(c, -reach, reach), reach)
    to_plane = -depth * costliest
    along = best
    for _ in range(2):  # the second pass removes the first one's rounding
        along -= _ratio(jnp.sum(b * along), reach) * costliest
    # The distance t solves (to_plane + t along)'H(to_plane + t along) = 2 max_kl.
    curved = _ratio(product(along), 2 * max_kl)
    square, cross = jnp.sum(along * curved), jnp.sum(to_plane * curved)
    room = 1 - jnp.square(depth)
    root = jnp.sqrt(jnp.maximum(cross**2 + square * room, 0))
    distance = _ratio(jnp.sign(jnp.sum(g * along)) * root - cross, square)
    distance = jnp.where((square < _PARALLEL) | (c >= reach), 0, distance)

    binding = ~((reach == 0) | (c + jnp.sum(b * best) <= 0))  # so that NaN shows in the step
    # Each test that holds leads one case further from RECOVERY.
    tests = jnp.stack([c <= reach, c <= 0, c <= -reach])
    case = jnp.where(reach == 0, jnp.int32(ConstraintCase.FLAT), tests.sum(dtype=jnp.int32))
    step = jnp.where(binding, to_plane + distance * along, best).astype(g.dtype)
    residual = jnp.maximum(first.residual, second.residual)
    return unravel(step), ConstrainedInfo(case, binding, residual)


def constrained_step(
    objective: Callable[..., Array],
    cost: Callable[..., Array],
    policy: Callable[..., Any],
    params: Any,
    *,
    excess: ArrayLike,
    max_kl: ArrayLike,
    damping: ArrayLike = 0.01,
    relative_damping: ArrayLike = 0.0,
    cg_iterations: int = 10,
    max_backtracks: int = 10,
    precision: str = "highest",
    **data: Any,
) -> tuple[Any, TrustRegionInfo, ConstrainedInfo]:
    """`trust_region_step`, subject to excess + cost(new) - cost(old) <= 0.

    Both gradients and every Fisher product share one linearisation. The line search accepts a
    cost that rises by no more than the slack, and lets the objective fall while `excess` > 0.

    Args:
        objective: distribution -> the surrogate objective.
        cost: distribution -> the surrogate cost.
        policy: params -> distribution.
        params: A pytree of floats.
        excess: How far the old policy is over its limit, in the units of `cost`.
        max_kl: As in `trust_region_step`.
        damping: Likewise.
        relative_damping: More damping, as a share of the Fisher matrix's curvature along the
            objective's gradient.
        cg_iterations: Likewise, for each of the two gradients.
        max_backtracks: Likewise.
        precision: Likewise.
        **data: Its `mask`, `batch`, `block_size`, `axis` and `fisher_rows`.
    """
    local = LocalPolicy(policy, params, damping=damping, precision=precision, **data)
    with jax.default_matmul_precision(precision):
        (surrogate, g), (old_cost, b) = map(local.value_and_grad, (objective, cost))
        added = relative_damping * _curvature_along(g, local.fisher_product)

        def product(v: Any) -> Any:
            return optax.tree.add_scale(local.fisher_product(v), added, v)

        full_step, solve = solve_constrained(
            product, g, b, excess, max_kl=max_kl, cg_iterations=cg_iterations
        )

        def evaluate(candidate: Any) -> tuple[Array, Array, Array]:
            (new, new_cost), kl = local.value_and_kl(
                lambda *x: (objective(*x), cost(*x)), candidate
            )
            return new, kl, new_cost - old_cost + jnp.minimum(excess, 0)

        new_params, search = line_search(
            evaluate,
            params,
            full_step,
            max_kl=max_kl,
            max_backtracks=max_backtracks,
            gain=surrogate,
            may_fall=jnp.greater(excess, 0) & solve.binding,
        )
    norm = optax.tree.norm(g)
    return new_params, TrustRegionInfo(*search, surrogate, norm, solve.residual), solve


def _curvature_along(direction: Any, matvec: Callable[[Any], Any]) -> Array:
    """v'Hv / v'v, or 0 for a `direction` of zeros."""
    v, unravel = ravel_pytree(direction)
    v = _ratio(v, _largest(v))
    product = ravel_pytree(matvec(unravel(v)))[0]
    return _ratio(jnp.sum(v * product), jnp.sum(v * v))


def _largest(x: Array) -> Array:
    """Dividing by it keeps the squares of a tiny or a huge vector within float32."""
    return jnp.max(jnp.abs(x), initial=0)


def _divisor(x: Any) -> Array:
    return jnp.where(x == 0, 1, x)


def _ratio(a: Array, b: Any) -> Array:
    return jnp.where(b == 0, 0, a / _divisor(b))
