"""Distributions over several independent choices."""

import abc
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rlkit.distributions.arguments import (
    as_actions,
    as_parameter,
    broadcast_scores,
    check_kl,
    combine_masks,
)
from rlkit.distributions.base import Distribution
from rlkit.distributions.categorical import Categorical


class Factored(Distribution):
    """K independent choices. Actions are int32, `[*batch, K]`; scores sum over the choices."""

    logits: Array

    @abc.abstractmethod
    def choices(self) -> Categorical:
        """The choices as one distribution of batch shape `[*batch, K]`."""

    @property
    def params(self) -> tuple[Array]:
        """`(logits,)`."""
        return (self.logits,)

    def sample(self, key: Array) -> Array:
        return self.choices().sample(key)

    def log_prob(self, x: ArrayLike) -> Array:
        choices = self.choices()
        x = as_actions(x, self.batch_shape, event_shape=choices.batch_shape[-1:])
        return choices.log_prob(x).sum(-1)

    def entropy(self) -> Array:
        return self.choices().entropy().sum(-1)

    def mode(self) -> Array:
        return self.choices().mode()

    def has_action(self) -> Array:
        return self.choices().has_action().all(-1)


class MultiCategorical(Factored):
    """Independent softmax choices, one for each entry of a `MultiDiscrete` action.

        log p(x) = sum_k log softmax(logits_k)[x_k]

    Args:
        logits: Those of all choices end to end, `[*batch, sum(sizes)]`. Without `sizes`, a list
            with an array `[*batch, size]` for each choice.
        sizes: How many actions each choice has.
        mask: True or 1 for the allowed actions, end to end, `[*batch, sum(sizes)]`.

    Example:
        >>> MultiCategorical([0.0, 1.0, 5.0, 0.0, 2.0], sizes=(2, 3)).mode().tolist()
        [1, 0]
    """

    def __init__(self, logits: Any, sizes: Any = None, mask: ArrayLike | None = None) -> None:
        if sizes is None:
            logits, sizes = _join(logits)
        logits = as_parameter("logits", logits)
        sizes = np.ravel(sizes)
        if not np.issubdtype(sizes.dtype, np.integer) or np.any(sizes < 1):
            raise ValueError(f"sizes must be whole numbers of at least 1, got {sizes.tolist()}")
        if sizes.sum() != logits.shape[-1]:
            raise ValueError(
                f"logits has shape {logits.shape}, but sizes {sizes.tolist()} "
                f"need a last axis of {sizes.sum()}"
            )
        self.logits, self.mask = broadcast_scores(logits, mask)
        self.sizes: tuple[int, ...] = tuple(sizes.tolist())

    def kl(self, other: "MultiCategorical") -> Array:
        check_kl(self, other, MultiCategorical)
        if self.sizes != other.sizes:
            raise ValueError(f"there is no KL between sizes {self.sizes} and sizes {other.sizes}")
        return self.choices().kl(other.choices()).sum(-1)

    def with_mask(self, mask: Any) -> Self:
        return type(self)(self.logits, self.sizes, combine_masks(self.logits, self.mask, mask))

    def choices(self) -> Categorical:
        logits = self.logits if self.mask is None else jnp.where(self.mask, self.logits, -jnp.inf)
        sizes = np.array(self.sizes)[:, None]
        columns = np.arange(max(self.sizes))
        exists = columns < sizes
        if exists.all():
            return Categorical(logits.reshape(*self.batch_shape, *exists.shape))
        # One padded table keeps the program's size independent of the number of choices.
        starts = np.cumsum(sizes, axis=0) - sizes
        return Categorical(logits[..., np.where(exists, starts + columns, 0)], mask=exists)


class Bernoulli(Factored):
    """Independent bits, one for each entry of a `MultiBinary` action.

        p(x_k = 1) = sigmoid(logits_k)

    Args:
        logits: `[*batch, K]`. They may be infinite.

    Example:
        >>> Bernoulli([-2.0, 3.0]).mode().tolist()
        [0, 1]
    """

    def __init__(self, logits: ArrayLike) -> None:
        self.logits = as_parameter("logits", logits)

    @property
    def probs(self) -> Array:
        """The probability that each bit is 1, `[*batch, K]`."""
        return self.choices().probs[..., 1]

    def kl(self, other: "Bernoulli") -> Array:
        check_kl(self, other, Bernoulli)
        return self.choices().kl(other.choices()).sum(-1)

    def choices(self) -> Categorical:
        # [0, logit], shifted so that the larger is 0: a softmax takes -inf but not +inf.
        likely = self.logits > 0
        pair = [jnp.where(likely, -self.logits, 0), jnp.where(likely, 0, self.logits)]
        return Categorical(jnp.stack(pair, axis=-1))


def _join(parts: Any) -> tuple[Array, list[int]]:
    """Lay the logits of several choices end to end, and return them with the choices' sizes."""
    if not isinstance(parts, Sequence) or not parts:
        raise TypeError(
            "MultiCategorical needs sizes, or a list of logits with one for each choice"
        )
    arrays = [as_parameter("without sizes, each entry of logits", part) for part in parts]
    if len({array.shape[:-1] for array in arrays}) > 1:
        shapes = [array.shape for array in arrays]
        raise ValueError(f"the logits of all choices must share a batch shape, got shapes {shapes}")
    return jnp.concatenate(arrays, axis=-1), [array.shape[-1] for array in arrays]
