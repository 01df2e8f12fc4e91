"""One natural-gradient step inside a KL trust region."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from rlkit.hyperparameters import check_count
from rlkit.optim.backtracking import line_search
from rlkit.optim.fisher import LocalPolicy, Objective, PolicyFunction
from rlkit.optim.solver import Product, SolverInfo, conjugate_gradient


class TrustRegionInfo(NamedTuple):
    """The fields of `LineSearchInfo`, and what came before the search.

    Attributes:
        gain: The objective at the old parameters.
        gradient_norm: Of its gradient.
        residual: The solver's, relative to that norm.
    """

    step_size: Array
    kl: Array
    improvement: Array
    backtracks: Array
    refusal: Array
    gain: Array
    gradient_norm: Array
    residual: Array


def trust_region_step(
    objective: Objective,
    policy: PolicyFunction,
    params: Any,
    *,
    max_kl: ArrayLike,
    damping: ArrayLike = 0.01,
    cg_iterations: int = 10,
    max_backtracks: int = 10,
    **data: Any,
) -> tuple[Any, TrustRegionInfo]:
    """Raise `objective(policy(params))` while mean KL(old || new) <= max_kl (Schulman, 2015).

    With g the objective's gradient, it solves (F + damping I) x = g, scales x by
    sqrt(2 max_kl / x'(F + damping I)x) and hands that to `line_search`.

    Args:
        objective: distribution -> the surrogate objective, a mean over the rows that count.
        policy: params -> distribution.
        params: A pytree of floats.
        max_kl: The size of the trust region.
        damping: Added to the diagonal of the Fisher matrix.
        cg_iterations: The most Fisher products to take.
        max_backtracks: The most halvings of the step.
        **data: The `mask`, `batch`, `block_size`, `axis`, `precision` and `fisher_rows` of
            `LocalPolicy`.

    Returns:
        The new parameters (the old ones, bit for bit, if the step was rejected) and the info.
    """
    local = LocalPolicy(policy, params, damping=damping, **data)
    surrogate, gradient = local.value_and_grad(objective)
    full_step, solve = natural_step(
        local.fisher_product, gradient, max_kl=max_kl, cg_iterations=cg_iterations
    )
    new_params, search = line_search(
        functools.partial(local.value_and_kl, objective),
        params,
        full_step,
        max_kl=max_kl,
        max_backtracks=max_backtracks,
        gain=surrogate,
    )
    info = TrustRegionInfo(
        **search._asdict(),
        gain=surrogate,
        gradient_norm=optax.tree.norm(gradient),
        residual=solve.residual,
    )
    return new_params, info


def natural_step(
    matvec: Product, gradient: Any, *, max_kl: ArrayLike, cg_iterations: int = 10
) -> tuple[Any, SolverInfo]:
    """The x that maximises g'x subject to x'Hx / 2 <= max_kl, with `matvec` as H; 0 for g = 0."""
    check_count("cg_iterations", cg_iterations, at_least=0)
    direction, solve = conjugate_gradient(matvec, gradient, max_iterations=cg_iterations)
    curved = solve.curvature > 0
    scale = jnp.where(curved, jnp.sqrt(2 * max_kl / jnp.where(curved, solve.curvature, 1)), 0)
    return optax.tree.scale(scale, direction), solve
