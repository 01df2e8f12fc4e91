"""One step inside a KL trust region that also keeps a constraint (Achiam et al., 2017)."""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from rlkit.hyperparameters import check_number
from rlkit.masking import check_shape
from rlkit.optim.backtracking import line_search
from rlkit.optim.fisher import LocalPolicy, Objective, PolicyFunction
from rlkit.optim.solver import Product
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
    matvec: Product,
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
    g_shapes, b_shapes = jax.tree.map(jnp.shape, (g, b))
    if g_shapes != b_shapes:
        raise ValueError(f"b must have the shapes of g, {g_shapes}, got {b_shapes}")
    check_shape("c", c, ())
    max_kl = check_number("max_kl", max_kl, at_least=0)
    g, unravel = ravel_pytree(g)
    b = _flat(b)
    step, info = _solve_flat(
        lambda v: _flat(matvec(unravel(v))),
        g=_ratio(g, _largest(g)),
        b=_ratio(b, _largest(b)),
        c=c / _divisor(_largest(b)),
        max_kl=max_kl,
        cg_iterations=cg_iterations,
    )
    return unravel(step), info


def _solve_flat(
    product: Product, g: Array, b: Array, c: Any, max_kl: Any, cg_iterations: int
) -> tuple[Array, ConstrainedInfo]:
    """`solve_constrained` for vectors whose largest entries are about 1."""
    best, first = natural_step(product, g, max_kl=max_kl, cg_iterations=cg_iterations)
    costliest, second = natural_step(product, b, max_kl=max_kl, cg_iterations=cg_iterations)
    reach = jnp.sum(b * costliest)  # the most that b'x changes within the region
    depth = _ratio(jnp.clip(c, -reach, reach), reach)
    to_plane = -depth * costliest
    along = best
    for _ in range(2):  # the second pass removes the first one's rounding
        along -= _ratio(jnp.sum(b * along), reach) * costliest
    curved = _ratio(product(along), 2 * max_kl)
    distance = _distance_to_edge(
        square=jnp.sum(along * curved),
        cross=jnp.sum(to_plane * curved),
        room=1 - jnp.square(depth),
        slope=jnp.sum(g * along),
    )
    distance = jnp.where(c >= reach, 0, distance)

    binding = ~((reach == 0) | (c + jnp.sum(b * best) <= 0))  # so that NaN shows in the step
    # Each test that holds leads one case further from RECOVERY.
    tests = jnp.stack([c <= reach, c <= 0, c <= -reach])
    case = jnp.where(reach == 0, jnp.int32(ConstraintCase.FLAT), tests.sum(dtype=jnp.int32))
    step = jnp.where(binding, to_plane + distance * along, best).astype(g.dtype)
    return step, ConstrainedInfo(case, binding, jnp.maximum(first.residual, second.residual))


def _distance_to_edge(square: Array, cross: Array, room: Array, slope: Array) -> Array:
    """The t with (to_plane + t along)'H(to_plane + t along) = 2 max_kl, on the rising side.

    Divided by 2 max_kl, that equation is square t^2 + 2 cross t = room.
    """
    root = jnp.sqrt(jnp.maximum(cross**2 + square * room, 0))
    return jnp.where(square < _PARALLEL, 0, _ratio(jnp.sign(slope) * root - cross, square))


def constrained_step(  # noqa: PLR0913 (a documented signature)
    objective: Objective,
    cost: Objective,
    policy: PolicyFunction,
    params: Any,
    *,
    excess: ArrayLike,
    max_kl: ArrayLike,
    damping: ArrayLike = 0.01,
    relative_damping: ArrayLike = 0.0,
    cg_iterations: int = 10,
    max_backtracks: int = 10,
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
        **data: Likewise.
    """
    local = LocalPolicy(policy, params, damping=damping, **data)
    surrogate, g = local.value_and_grad(objective)
    old_cost, b = local.value_and_grad(cost)
    added = relative_damping * _curvature_along(g, local.fisher_product)

    def product(v: Any) -> Any:
        return optax.tree.add_scale(local.fisher_product(v), added, v)

    full_step, solve = solve_constrained(
        product, g, b, excess, max_kl=max_kl, cg_iterations=cg_iterations
    )

    def both(*arguments: Any) -> tuple[Array, Array]:
        return objective(*arguments), cost(*arguments)

    def evaluate(candidate: Any) -> tuple[Array, Array, Array]:
        (new, new_cost), kl = local.value_and_kl(both, candidate)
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
    info = TrustRegionInfo(
        **search._asdict(),
        gain=surrogate,
        gradient_norm=optax.tree.norm(g),
        residual=solve.residual,
    )
    return new_params, info, solve


def _curvature_along(direction: Any, matvec: Product) -> Array:
    """v'Hv / v'v, or 0 for a `direction` of zeros."""
    v, unravel = ravel_pytree(direction)
    v = _ratio(v, _largest(v))
    product = _flat(matvec(unravel(v)))
    return _ratio(jnp.sum(v * product), jnp.sum(v * v))


def _flat(tree: Any) -> Array:
    return ravel_pytree(tree)[0]


def _largest(x: Array) -> Array:
    """The largest absolute entry. Dividing by it keeps a vector's squares within float32."""
    return jnp.max(jnp.abs(x), initial=0)


def _divisor(x: Any) -> Array:
    return jnp.where(x == 0, 1, x)


def _ratio(a: Array, b: Any) -> Array:
    return jnp.where(b == 0, 0, a / _divisor(b))
