"""Products with a Hessian or a Fisher matrix that is never formed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.hyperparameters import check_number
from rlkit.masking import masked_mean
from rlkit.optim.blocks import Blocks


def hessian_vector_product(f: Callable[[Any], Array], params: Any, vector: Any) -> Any:
    """H v = d/de grad f(params + e v) at e = 0: the jvp of the gradient (Pearlmutter, 1994).

    Args:
        f: params -> a scalar.
        params: A pytree of floats.
        vector: A pytree like `params`, and so is the result.

    Example:
        >>> hessian_vector_product(lambda x: jnp.sum(x**3), jnp.ones(2), jnp.arange(2.0)).tolist()
        [0.0, 6.0]
    """
    return jax.jvp(jax.grad(f), (params,), (vector,))[1]


def mean_kl(old: Any, new: Any, mask: Array | None) -> Array:
    """The mean of KL(old || new) over the rows that `mask` keeps."""
    kl = old.kl(new)
    return kl.mean() if mask is None else masked_mean(kl, mask)


class Linearization:
    """A policy to first order around `params`, from one pass of its network.

    J is the Jacobian, in the weights, of the float arrays that make up the distribution.
    """

    def __init__(self, policy: Callable[[Any], Any], params: Any, mask: Array | None) -> None:
        def floats_of(params: Any) -> tuple[Any, Any]:
            distribution = policy(params)
            floats = [x if _is_float(x) else None for x in jax.tree.leaves(distribution)]
            return floats, distribution

        self._floats, self._pull, self.distribution = jax.vjp(floats_of, params, has_aux=True)
        self._mask = mask

    def value_and_grad(self, objective: Callable[[Any], Array]) -> tuple[Array, Any]:
        """`objective(distribution)` and its gradient in the weights."""
        value, cotangent = jax.value_and_grad(lambda x: objective(self._with(x)))(self._floats)
        return value, self._pull(cotangent)[0]

    def fisher_product(self) -> Callable[[Any], Any]:
        """v -> J'(H(J v)), with H the Hessian of the mean KL in the distribution's arrays."""
        # J is the pullback's transpose, since forward mode cannot enter a `jax.custom_vjp` layer.
        # Such a layer may clip what it passes back, so J' is the pullback's slope near zero: not
        # at zero, where a norm has none. For other layers the slope is the pullback itself.
        near_zero = jax.tree.map(lambda x: jnp.full_like(x, 1e-9), self._floats)
        _, pull = jax.linearize(lambda u: self._pull(u)[0], near_zero)
        push = jax.linear_transpose(pull, near_zero)
        kl_gradient = jax.grad(lambda x: mean_kl(self.distribution, self._with(x), self._mask))
        _, curvature = jax.linearize(kl_gradient, self._floats)  # jvp of grad, its primal kept
        return lambda vector: pull(curvature(push(vector)[0]))

    def _with(self, floats: list[Any]) -> Any:
        leaves, structure = jax.tree.flatten(self.distribution)
        merged = [old if new is None else new for old, new in zip(leaves, floats, strict=True)]
        return jax.tree.unflatten(structure, merged)


def _is_float(x: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(x), jnp.floating)


class LocalPolicy:
    """A policy around `params`, on a batch: what a trust-region method asks of it.

    A batch that fits one block is linearised once, and every method shares that. The arguments
    are those of `trust_region_step`.
    """

    def __init__(  # noqa: PLR0913 (those of the documented `trust_region_step`)
        self,
        policy: Callable[..., Any],
        params: Any,
        *,
        damping: Any = None,
        mask: Array | None = None,
        batch: Any = None,
        block_size: int | None = None,
        axis: int = 0,
        precision: str = "highest",
        fisher_rows: Array | None = None,
    ) -> None:
        self._policy = policy
        self._params = params
        self._precision = precision
        self._damping = damping if damping is None else check_number("damping", damping, at_least=0)
        self._blocks = Blocks(batch, mask, block_size, axis)
        self._whole = None
        self._product: Callable[[Any], Any]
        if self._blocks.whole:
            with jax.default_matmul_precision(precision):
                self._whole = self._around(batch, mask)
        if fisher_rows is not None:
            data: dict[str, Any] = self._blocks.take(fisher_rows)
            data |= {"block_size": block_size, "axis": axis}
            self._product = LocalPolicy(policy, params, precision=precision, **data).fisher_product
        elif self._whole:
            with jax.default_matmul_precision(precision):
                self._product = self._whole.fisher_product()
        else:
            self._product = self._product_by_blocks

    def value_and_grad(self, objective: Callable[..., Array]) -> tuple[Array, Any]:
        """The objective at `params`, and its gradient."""

        def of_block(block: Any, mask: Array | None) -> tuple[Array, Any]:
            return self._around(block, mask).value_and_grad(self._blocks.bind(objective, block))

        return self._mean(of_block)

    def fisher_product(self, vector: Any) -> Any:
        """(F + damping I) v."""
        with jax.default_matmul_precision(self._precision):
            product = self._product(vector)
        if self._damping is None:
            return product
        return jax.tree.map(lambda p, v: p + self._damping * v, product, vector)

    def value_and_kl(self, objective: Callable[..., Any], candidate: Any) -> tuple[Any, Array]:
        """The objective at other parameters, and the mean KL(old || new), for `line_search`."""

        def evaluate(block: Any, mask: Array | None) -> tuple[Any, Array]:
            policy = self._blocks.bind(self._policy, block)
            old = self._whole.distribution if self._whole else policy(self._params)
            new = policy(candidate)
            return self._blocks.bind(objective, block)(new), mean_kl(old, new, mask)

        return self._mean(evaluate)

    def _product_by_blocks(self, vector: Any) -> Any:
        return self._mean(lambda block, mask: self._around(block, mask).fisher_product()(vector))

    def _around(self, block: Any, mask: Array | None) -> Linearization:
        if self._whole:
            return self._whole
        return Linearization(self._blocks.bind(self._policy, block), self._params, mask)

    def _mean(self, f: Callable[..., Any]) -> Any:
        with jax.default_matmul_precision(self._precision):
            return self._blocks.mean(f)


def fisher_vector_product(
    policy: Callable[..., Any],
    params: Any,
    mask: Array | None = None,
    *,
    batch: Any = None,
    block_size: int | None = None,
    axis: int = 0,
    precision: str = "highest",
) -> Callable[[Any], Any]:
    """The function v -> F v, where F is the Hessian of mean KL(policy(params) || policy(.)).

    The KL's gradient is zero at `params`, so F v = J'(H(J v)): J is the Jacobian of the
    distribution's parameters in the weights, and H v is jvp-of-grad of the KL in those parameters.
    The network is linearised once, however many products follow. There is no damping.

    Args:
        policy: params -> distribution, or (params, block) -> distribution if `batch` is given.
        params: A pytree of floats.
        mask: Which rows count, of the distribution's batch shape.
        batch: The data, a pytree of arrays with one length along `axis`.
        block_size: Work through this much of `batch` at a time. RAM then follows the block,
            and each product runs the network again.
        axis: The axis of `batch` and `mask` to split.
        precision: Of matrix products. Accelerators default to less than float32, which leaves
            F too far from symmetric for conjugate gradient.
    """
    data: Any = {"mask": mask, "batch": batch, "block_size": block_size, "axis": axis}
    return LocalPolicy(policy, params, precision=precision, **data).fisher_product
