"""Products with a Hessian or a Fisher matrix that is never formed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rlkit.hyperparameters import check_number
from rlkit.masking import masked_mean
from rlkit.optim.blocks import Blocks
from rlkit.optim.solver import Product

# With a `batch`, each takes a block of it as a second argument.
PolicyFunction = Callable[..., Any]  # params -> distribution
Objective = Callable[..., Any]  # distribution -> a mean over the rows that count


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


def _mean_kl(old: Any, new: Any, mask: Array | None) -> Array:
    """The mean of KL(old || new) over the rows that `mask` keeps."""
    return masked_mean(old.kl(new), mask)


class _Linearization(NamedTuple):
    """A policy to first order, from one pass of its network.

    Attributes:
        floats: The distribution's float arrays. J is their Jacobian in the weights.
        pull: u -> (J'u,).
        distribution: All of it.
    """

    floats: Any
    pull: Product
    distribution: Any

    def at(self, floats: Any) -> Any:
        """The distribution with other float arrays."""
        return jax.tree.map(lambda old, new: old if new is None else new, self.distribution, floats)

    def fisher_product(self, mask: Array | None) -> Product:
        """v -> J'(H(J v)), with H the Hessian of the mean KL in the distribution's arrays."""
        # J is the pullback's transpose, since forward mode cannot enter a `jax.custom_vjp` layer.
        # Such a layer may clip what it passes back, so J' is the pullback's slope near zero: not
        # at zero, where a norm has none. For other layers the slope is the pullback itself.
        near_zero = optax.tree.full_like(self.floats, 1e-9)
        _, pull = jax.linearize(lambda u: self.pull(u)[0], near_zero)
        push = jax.linear_transpose(pull, near_zero)
        kl_gradient = jax.grad(lambda x: _mean_kl(self.distribution, self.at(x), mask))
        _, curvature = jax.linearize(kl_gradient, self.floats)  # jvp of grad, its primal kept
        return lambda vector: pull(curvature(push(vector)[0]))


def _if_float(x: Any) -> Any:
    return x if jnp.issubdtype(jnp.result_type(x), jnp.floating) else None


class LocalPolicy:
    """A policy around `params`, on a batch: what a trust-region method asks of it.

    A batch that fits one block is linearised once, and every method shares that.

    Args:
        policy: params -> distribution, or (params, block) -> distribution if `batch` is given.
        params: A pytree of floats.
        damping: Added to the diagonal of the Fisher matrix.
        mask: Which rows count, of the distribution's batch shape.
        batch: The data, a pytree of arrays with one length along `axis`. If it is given, an
            objective also takes a block of it as a second argument.
        block_size: Work through this much of `batch` at a time. RAM then follows the block,
            and each product runs the network again.
        axis: The axis of `batch` and `mask` to split.
        precision: Of matrix products. Accelerators default to less than float32, which leaves
            the Fisher matrix too far from symmetric for conjugate gradient.
        fisher_rows: Indices along `axis`. The Fisher products then read only that part of `batch`,
            while gradients and the KL read all of it.
    """

    def __init__(  # noqa: PLR0913 (a documented signature)
        self,
        policy: PolicyFunction,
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
        self._whole: _Linearization | None = None
        self._product: Product = self._product_by_blocks
        with jax.default_matmul_precision(precision):
            if self._blocks.whole:
                self._whole = self._around(batch)
            if fisher_rows is not None:
                batch, mask = self._blocks.take(fisher_rows)
                self._product = fisher_vector_product(
                    policy,
                    params,
                    mask,
                    batch=batch,
                    block_size=block_size,
                    axis=axis,
                    precision=precision,
                )
            elif self._whole:
                self._product = self._whole.fisher_product(mask)

    def value_and_grad(self, objective: Objective) -> tuple[Array, Any]:
        """The objective at `params`, and its gradient."""

        def of_block(block: Any, mask: Array | None) -> tuple[Array, Any]:
            linear = self._around(block)
            score = self._blocks.bind(objective, block)
            value, cotangent = jax.value_and_grad(lambda x: score(linear.at(x)))(linear.floats)
            return value, linear.pull(cotangent)[0]

        return self._mean(of_block)

    def fisher_product(self, vector: Any) -> Any:
        """(F + damping I) v."""
        with jax.default_matmul_precision(self._precision):
            product = self._product(vector)
        if self._damping is None:
            return product
        return optax.tree.add_scale(product, self._damping, vector)

    def value_and_kl(self, objective: Objective, candidate: Any) -> tuple[Any, Array]:
        """The objective at other parameters, and the mean KL(old || new), for `line_search`."""

        def evaluate(block: Any, mask: Array | None) -> tuple[Any, Array]:
            policy = self._blocks.bind(self._policy, block)
            old = self._whole.distribution if self._whole else policy(self._params)
            new = policy(candidate)
            return self._blocks.bind(objective, block)(new), _mean_kl(old, new, mask)

        return self._mean(evaluate)

    def _product_by_blocks(self, vector: Any) -> Any:
        return self._mean(lambda block, mask: self._around(block).fisher_product(mask)(vector))

    def _around(self, block: Any) -> _Linearization:
        def floats_of(params: Any) -> tuple[Any, Any]:
            distribution = self._blocks.bind(self._policy, block)(params)
            return jax.tree.map(_if_float, distribution), distribution

        return self._whole or _Linearization(*jax.vjp(floats_of, self._params, has_aux=True))

    def _mean(self, f: Callable[..., Any]) -> Any:
        with jax.default_matmul_precision(self._precision):
            return self._blocks.mean(f)


def fisher_vector_product(
    policy: PolicyFunction, params: Any, mask: Array | None = None, **data: Any
) -> Product:
    """The function v -> F v, where F is the Hessian of mean KL(policy(params) || policy(.)).

    The KL's gradient is zero at `params`, so F v = J'(H(J v)): J is the Jacobian of the
    distribution's parameters in the weights, and H v is jvp-of-grad of the KL in those parameters.
    The network is linearised once, however many products follow. There is no damping.

    Args:
        policy: params -> distribution, or (params, block) -> distribution if `batch` is given.
        params: A pytree of floats.
        mask: Which rows count, of the distribution's batch shape.
        **data: The `batch`, `block_size`, `axis` and `precision` of `LocalPolicy`.
    """
    return LocalPolicy(policy, params, mask=mask, **data).fisher_product
