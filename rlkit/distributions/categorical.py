"""Distributions over one choice among n actions."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rlkit.distributions.arguments import (
    as_actions,
    as_option,
    as_parameter,
    broadcast_scores,
    check_kl,
    combine_masks,
    is_traced,
    per_action,
)
from rlkit.distributions.base import Distribution
from rlkit.distributions.derivatives import with_derivatives_of

_ROUNDED_ONE = 1 + 1e-6  # n times float32(1 / n) can exceed 1


class Choice(Distribution):
    """One choice among n actions, defined by its `log_probs`. Actions are int32, `[*batch]`."""

    mask: Array | None

    @property
    @abc.abstractmethod
    def log_probs(self) -> Array:
        """`log p(a)` for every action, `[*batch, n]`: -inf if it is masked, NaN if all are."""

    @property
    def probs(self) -> Array:
        """`p(a)` for every action, `[*batch, n]`."""
        return jnp.exp(self.log_probs)

    def sample(self, key: Array) -> Array:
        return jax.random.categorical(key, self.log_probs).astype(jnp.int32)

    def log_prob(self, x: ArrayLike) -> Array:
        x = as_actions(x, self.batch_shape, ())
        log_probs = self.log_probs
        count = np.int32(log_probs.shape[-1])
        shape = (*x.shape, int(count))
        # A gather would wrap or clamp a bad action, and its derivative is a slow scatter.
        chosen = x[..., None] == jax.lax.broadcasted_iota(jnp.int32, shape, x.ndim)
        total = jnp.where(chosen, jnp.broadcast_to(log_probs, shape), 0).sum(-1)
        if jnp.issubdtype(x.dtype, jnp.integer):
            is_action = (x >= 0) & (x < count)
        else:
            is_action = chosen.any(-1)
        return jnp.where(is_action, total, -jnp.inf)

    def entropy(self) -> Array:
        log_probs = self.log_probs
        probs = jnp.exp(log_probs)
        return -(probs * jnp.where(probs == 0, 0, log_probs)).sum(-1)

    def kl(self, other: "Choice") -> Array:
        check_kl(self, other, Choice)
        log_p, log_q = jnp.broadcast_arrays(self.log_probs, other.log_probs)
        p = jnp.exp(log_p)
        q = jnp.exp(log_q)
        gap = log_q - log_p
        plain = -(p * jnp.where(jnp.isfinite(gap), gap, 0)).sum(-1)
        # The plain sum cancels for nearby distributions. Adding q - p, which sums to 0, makes
        # each term non-negative and of second order in the gap.
        terms = jnp.where(gap < 1, p * (jnp.expm1(gap) - gap), q - p * (1 + gap))
        terms = jnp.where(log_p == -jnp.inf, q, jnp.where(gap == -jnp.inf, jnp.inf, terms))
        return with_derivatives_of(plain, jnp.maximum(terms, 0).sum(-1))

    def mode(self) -> Array:
        return jax.lax.argmax(self._scores, len(self.batch_shape), jnp.int32)

    def has_action(self) -> Array:
        scores = self._scores
        return (scores > -jnp.inf).any(-1) & ~jnp.isnan(scores).any(-1)

    @property
    def _scores(self) -> Array:
        """The logits or the values, with -inf for the actions that are masked."""
        scores = self.params[0]
        return scores if self.mask is None else jnp.where(self.mask, scores, -jnp.inf)


class Categorical(Choice):
    """A softmax over the allowed actions, with a floor under their probabilities.

        p(a) = (1 - k min_prob) softmax(beta logits)[a] + min_prob

    for each of the k allowed actions, and 0 for the others. A logit of -inf masks its action too.
    If no action is allowed, log-probabilities, entropy and KL are NaN.

    Args:
        logits: `[*batch, n]`.
        beta: The inverse temperature, at least 0. A number, or an array `[*batch]`.
        min_prob: The floor, from 0 to 1 / n. A number, or an array `[*batch]`.
        mask: True or 1 for the allowed actions, `[*batch, n]` or `[n]`.

    Example:
        >>> policy = Categorical([9.0, 0.0, 1.0], mask=[False, True, True])
        >>> int(policy.mode()), round(float(policy.entropy()), 4)
        (2, 0.5822)
    """

    def __init__(
        self,
        logits: ArrayLike,
        beta: ArrayLike = 1.0,
        min_prob: ArrayLike = 0.0,
        mask: ArrayLike | None = None,
    ) -> None:
        logits = as_parameter("logits", logits)
        count = logits.shape[-1]
        beta = as_option("beta", beta, at_least=0)
        min_prob = as_option("min_prob", min_prob, at_least=0)
        if not is_traced(min_prob) and np.any(np.asarray(min_prob) * count > _ROUNDED_ONE):
            raise ValueError(
                f"min_prob must be from 0 to 1 / {count}, since the probabilities of {count} "
                f"actions sum to 1, got {min_prob}"
            )
        self.logits, self.mask, self.beta, self.min_prob = broadcast_scores(
            logits, mask, beta=beta, min_prob=min_prob
        )

    @property
    def params(self) -> tuple[Array]:
        """`(logits,)`."""
        return (self.logits,)

    @property
    def log_probs(self) -> Array:
        logits = self._scores
        if not _is_number(self.beta, 1):
            banned = logits == -jnp.inf  # beta times -inf is NaN at 0, and so is its derivative
            scaled = per_action(self.beta, logits) * jnp.where(banned, 0, logits)
            logits = jnp.where(banned, -jnp.inf, scaled)
        log_probs = jax.nn.log_softmax(logits)
        if _is_number(self.min_prob, 0):
            return log_probs
        return _with_floor(log_probs, per_action(self.min_prob, logits))

    def with_mask(self, mask: Any) -> Self:
        mask = combine_masks(self.logits, self.mask, mask)
        return type(self)(self.logits, self.beta, self.min_prob, mask)


def _is_number(option: Any, number: float) -> bool:
    """Whether an option is known to be this number without tracing, so work can be left out."""
    return isinstance(option, float) and option == number


def _with_floor(log_probs: Array, floor: Array) -> Array:
    """Mix a distribution with the uniform one so that each allowed action has at least `floor`."""
    allowed = log_probs != -jnp.inf
    reserved = floor * allowed.sum(-1, keepdims=True).astype(log_probs.dtype)
    probs = jnp.maximum(1 - reserved, 0) * jnp.exp(log_probs) + floor
    # Without a floor a probability may underflow, while its logarithm is still exact.
    floored = allowed & (probs != 0)
    log_probs = jnp.where(floored, jnp.log(jnp.where(floored, probs, 1)), log_probs)
    # A traced floor cannot raise, so one that is out of range shows as NaN. That NaN is computed:
    # on CPU, jax 0.10.2 compiles exp(where(condition, x, nan)) to code that can return garbage.
    slack = jax.lax.stop_gradient(jnp.minimum(floor, _ROUNDED_ONE - reserved))
    return log_probs + 0 * jnp.sqrt(slack)
