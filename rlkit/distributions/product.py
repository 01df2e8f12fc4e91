"""The distribution of an action that has parts."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rlkit.distributions.arguments import as_actions
from rlkit.distributions.base import Distribution
from rlkit.distributions.categorical import Choice
from rlkit.distributions.factored import MultiCategorical


class Product(Distribution):
    """Independent distributions, one for each part of a `Dict` or `Tuple` of actions.

    The log-probability, the entropy and the KL are the sums over the parts. A sample is
    `[*batch, n]`: the parts' samples end to end, with a dict's in the order of its sorted keys.
    It is int32 if every part's is, and otherwise float32.

    Args:
        parts: Dicts and tuples of distributions with a density, which share a batch shape.

    Example:
        >>> from rlkit.distributions import Categorical, Gaussian
        >>> policy = Product({"power": Gaussian([0.5], 0.0), "mode": Categorical([0.0, 2.0])})
        >>> policy.mode().tolist()
        [1.0, 0.5]
    """

    def __init__(self, parts: Any) -> None:
        self.parts = parts
        factors = self.factors
        if not factors or not all(_is_distribution(x) and x.has_density for x in factors):
            raise TypeError(f"a Product needs distributions with a density, got {parts!r}")
        batch_shapes = [factor.batch_shape for factor in factors]
        if len(set(batch_shapes)) > 1:
            raise ValueError(f"the parts must share a batch shape, got {batch_shapes}")

    @property
    def factors(self) -> list[Distribution]:
        """The parts, in the order of a sample."""
        return jax.tree.leaves(self.parts, is_leaf=_is_distribution)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.factors[0].batch_shape

    @property
    def unsquashed(self) -> "Product":
        return self._with([factor.unsquashed for factor in self.factors])

    def sample(self, key: Array) -> Array:
        pairs = zip(self.factors, jax.random.split(key, len(self.factors)), strict=True)
        return self._joined([factor.sample(own_key) for factor, own_key in pairs])

    def mode(self) -> Array:
        return self._joined([factor.mode() for factor in self.factors])

    def log_prob(self, x: ArrayLike) -> Array:
        return jnp.stack([factor.log_prob(part) for factor, part in self.pairs(x)]).sum(0)

    def pairs(self, x: ArrayLike) -> list[tuple[Distribution, Array]]:
        """Each of the `factors` with its part of the samples `x`."""
        modes = [jax.eval_shape(lambda factor: factor.mode(), factor) for factor in self.factors]
        events = [mode.shape[len(self.batch_shape) :] for mode in modes]
        sizes = [math.prod(event) for event in events]
        x = as_actions(x, self.batch_shape, (sum(sizes),))
        return [
            (factor, part.reshape(*x.shape[:-1], *event))
            for factor, part, event in zip(self.factors, _split(x, sizes), events, strict=True)
        ]

    def entropy(self) -> Array:
        return jnp.stack([factor.entropy() for factor in self.factors]).sum(0)

    def kl(self, other: "Product") -> Array:
        if not isinstance(other, Product) or nesting_of(self) != nesting_of(other):
            raise TypeError(f"there is no KL from {self} to {other}")
        pairs = zip(self.factors, other.factors, strict=True)
        return jnp.stack([ours.kl(theirs) for ours, theirs in pairs]).sum(0)

    def has_action(self) -> Array:
        return jnp.stack([factor.has_action() for factor in self.factors]).all(0)

    def with_mask(self, mask: Any) -> Self:
        """`mask` has the flags of the parts that are choices end to end, like a sample."""
        mask = jnp.asarray(mask)
        sizes = [_mask_size(factor) for factor in self.factors]
        if mask.shape[-1:] != (sum(sizes),):
            raise ValueError(f"mask has shape {mask.shape}, expected a last axis of {sum(sizes)}")
        pairs = zip(self.factors, _split(mask, sizes), strict=True)
        return self._with([x.with_mask(own) if own.shape[-1] else x for x, own in pairs])

    def _with(self, factors: list[Distribution]) -> Self:
        return type(self)(nesting_of(self).unflatten(factors))

    def _joined(self, samples: list[Array]) -> Array:
        rows = [x.reshape(*self.batch_shape, -1) for x in samples]
        if any(jnp.issubdtype(x.dtype, jnp.floating) for x in rows):
            rows = [x.astype(jnp.float32) for x in rows]
        return jnp.concatenate(rows, -1)


def factors_of(distribution: Distribution) -> list[Distribution]:
    """The parts of a `Product`. Any other distribution is its own one part."""
    return distribution.factors if isinstance(distribution, Product) else [distribution]


def pairs_of(distribution: Distribution, x: Array) -> list[tuple[Distribution, Array]]:
    """`factors_of`, each with its part of the samples `x`."""
    return distribution.pairs(x) if isinstance(distribution, Product) else [(distribution, x)]


def _is_distribution(x: Any) -> bool:
    return isinstance(x, Distribution)


def nesting_of(product: Product) -> Any:
    """The `PyTreeDef` that nests its `factors` as its `parts`."""
    return jax.tree.structure(product.parts, is_leaf=_is_distribution)


def _mask_size(factor: Distribution) -> int:
    return factor.params[0].shape[-1] if isinstance(factor, Choice | MultiCategorical) else 0


def _split(x: Array, sizes: list[int]) -> list[Array]:
    return jnp.split(x, np.cumsum(sizes)[:-1], axis=-1)
