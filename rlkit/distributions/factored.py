"""Distributions over several independent choices."""

import abc
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rlkit.distributions.arguments import as_action_mask, as_actions, as_parameter, kl_shape
from rlkit.distributions.base import Distribution
from rlkit.distributions.categorical import Categorical
from rlkit.hyperparameters import check_count
from rlkit.masking import check_shape


class Factored(Distribution):
    """K independent choices. Actions are int32, `[*batch, K]`; scores sum over the choices."""

    logits: Array
    sizes: tuple[int, ...] = ()  # how many actions each choice has, unless they are bits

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

    def kl(self, other: Self) -> Array:
        kl_shape(self, other, Factored)
        if self.sizes != other.sizes:
            raise ValueError(f"there is no KL between sizes {self.sizes} and sizes {other.sizes}")
        return self.choices().kl(other.choices()).sum(-1)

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
            if not isinstance(logits, Sequence):
                raise TypeError("MultiCategorical needs sizes, or a list of each choice's logits")
            parts = [as_parameter("without sizes, each entry of logits", x) for x in logits]
            sizes = [part.shape[-1] for part in parts]
            logits = jnp.concatenate(parts, axis=-1)
        self.logits = as_parameter("logits", logits)
        self.mask = as_action_mask(mask, self.logits)
        self.sizes = tuple(check_count("each size", size) for size in np.ravel(sizes))
        shape = (*self.batch_shape, sum(self.sizes))
        check_shape(f"the logits of sizes {self.sizes}", self.logits, shape)

    def with_mask(self, mask: Any) -> Self:
        return type(self)(self.logits, self.sizes, as_action_mask(mask, self.logits, self.mask))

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

    def choices(self) -> Categorical:
        # [0, logit], shifted so that the larger is 0: a softmax takes -inf but not +inf.
        likely = self.logits > 0
        pair = [jnp.where(likely, -self.logits, 0), jnp.where(likely, 0, self.logits)]
        return Categorical(jnp.stack(pair, axis=-1))
