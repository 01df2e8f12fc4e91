"""One natural-gradient step inside a KL trust region."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from rlkit.hyperparameters import check_count, check_number
from rlkit.optim.backtracking import line_search
from rlkit.optim.blocks import Blocks
from rlkit.optim.fisher import Linearization, mean_kl
from rlkit.optim.solver import conjugate_gradient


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
    objective: Callable[..., Array],
    policy: Callable[..., Any],
    params: Any,
    *,
    max_kl: ArrayLike,
    damping: ArrayLike = 0.01,
    cg_iterations: int = 10,
    max_backtracks: int = 10,
    mask: Array | None = None,
    batch: Any = None,
    block_size: int | None = None,
    axis: int = 0,
    precision: str = "highest",
) -> tuple[Any, TrustRegionInfo]:
    """Raise `objective(policy(params))` while mean KL(old || new) <= max_kl (Schulman, 2015).

    With g the gain's gradient, it solves (F + damping I) x = g, scales x by
    sqrt(2 max_kl / x'(F + damping I)x) and hands that to `line_search`.

    Args:
        objective: distribution -> the gain, a scalar mean over the rows that `mask` keeps.
        policy: params -> distribution.
        params: A pytree of floats.
        max_kl: The size of the trust region.
        damping: Added to the diagonal of the Fisher matrix.
        cg_iterations: The most Fisher products to take.
        max_backtracks: The most halvings of the step.
        mask: Which rows count, of the distribution's batch shape.
        batch: The data. If given, `policy` and `objective` take a block of it as a second argument.
        block_size: Work through this much of `batch` at a time; None for all of it.
        axis: The axis of `batch` and `mask` to cut.
        precision: Of the matrix products in the gradient, the Fisher product and the KL test.

    Returns:
        The new parameters (the old ones, bit for bit, if the step was refused) and the info.
    """
    check_number("damping", damping, at_least=0)
    check_count("cg_iterations", cg_iterations, at_least=0)
    blocks = Blocks(batch, mask, block_size, axis)

    def around(block: Any, mask: Array | None) -> Linearization:
        return Linearization(blocks.bind(policy, block), params, mask)

    with jax.default_matmul_precision(precision):
        # A batch that fits one block is linearised once, and every stage below shares that.
        whole = around(batch, mask) if blocks.whole else None
        product_on_whole = whole and whole.fisher_product()

        def gain_and_gradient(block: Any, mask: Array | None) -> tuple[Array, Any]:
            return (whole or around(block, mask)).value_and_grad(blocks.bind(objective, block))

        def damped_fisher(vector: Any) -> Any:
            product = blocks.mean(
                lambda *block: (product_on_whole or around(*block).fisher_product())(vector)
            )
            return jax.tree.map(lambda p, v: p + damping * v, product, vector)

        def gain_and_kl(candidate: Any, block: Any, mask: Array | None) -> tuple[Array, Array]:
            old = whole.distribution if whole else policy(params, block)
            new = blocks.bind(policy, block)(candidate)
            return blocks.bind(objective, block)(new), mean_kl(old, new, mask)

        gain, gradient = blocks.mean(gain_and_gradient)
        direction, solve = conjugate_gradient(damped_fisher, gradient, max_iterations=cg_iterations)
        curved = solve.curvature > 0
        scale = jnp.where(curved, jnp.sqrt(2 * max_kl / jnp.where(curved, solve.curvature, 1)), 0)
        new_params, search = line_search(
            lambda candidate: blocks.mean(functools.partial(gain_and_kl, candidate)),
            params,
            optax.tree.scale(scale, direction),
            max_kl=max_kl,
            max_backtracks=max_backtracks,
            gain=gain,
        )
    return new_params, TrustRegionInfo(*search, gain, optax.tree.norm(gradient), solve.residual)
