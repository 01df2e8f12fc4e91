"""Advantages and discounted sums over time-major arrays."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from rlkit.hyperparameters import check_number
from rlkit.masking import as_floats, as_mask, check_shape, masked_mean, scaled_deviations

__all__ = ["explained_variance", "gae", "running_returns"]


def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: ArrayLike,
    lam: ArrayLike,
) -> Array:
    """Generalised advantage estimates (Schulman et al., 2016).

        delta_t = r_t + gamma * (0 if terminated_t else V'_t) - V_t
        A_t = delta_t + gamma * lam * (0 if terminated_t or truncated_t else A_{t+1}),  A_T = 0

    Nothing crosses the end of an episode, not even NaN. The critic's targets are `A + V`.

    Args:
        rewards: `r`, `[T, ...]`.
        values: `V`, the value of the state that step t leaves, `[T, ...]`.
        next_values: `V'`, the value of step t's true successor, `[T, ...]`.
        terminated: The step ends its episode for good, `[T, ...]`. It wins over `truncated`.
        truncated: A time limit cuts the episode after this step, `[T, ...]`.
        gamma: The discount, a scalar in [0, 1].
        lam: A scalar in [0, 1]: 0 gives one-step errors and 1 gives whole returns.

    Returns:
        Advantages, `[T, ...]`.

    Example:
        >>> gae([1.0, 1.0], [0.0, 0.0], [0.0, 4.0], [0, 0], [0, 1], gamma=0.5, lam=1.0).tolist()
        [2.5, 3.0]
    """
    rewards, values, next_values = as_floats(rewards, values, next_values)
    check_shape("values", values, rewards.shape)
    check_shape("next_values", next_values, rewards.shape)
    terminated = as_mask(terminated, rewards.shape, "terminated")
    truncated = as_mask(truncated, rewards.shape, "truncated")
    gamma = _fraction("gamma", gamma, rewards.dtype)
    lam = _fraction("lam", lam, rewards.dtype)

    errors = rewards + gamma * jnp.where(terminated, 0, next_values) - values
    beyond = jnp.zeros((), errors.dtype)
    return _discounted_sums(errors, terminated | truncated, beyond, gamma * lam, reverse=True)


def running_returns(
    rewards: ArrayLike, first: ArrayLike, initial: ArrayLike, *, gamma: ArrayLike
) -> Array:
    """The discounted sum of each episode's rewards so far, whose spread scales rewards.

        R_t = r_t + gamma * (0 if first_t else R_{t-1}),  R_{-1} = initial

    Args:
        rewards: `r`, `[T, ...]`.
        first: The step begins an episode, `[T, ...]`.
        initial: The last row of the previous call, `[...]`, or a scalar.
        gamma: The discount, a scalar in [0, 1].

    Returns:
        `R`, `[T, ...]`.

    Example:
        >>> running_returns([1.0, 1.0, 1.0], [False, False, True], 4.0, gamma=0.5).tolist()
        [3.0, 2.5, 1.0]
    """
    rewards, initial = as_floats(rewards, initial)
    if initial.ndim:
        check_shape("initial", initial, rewards.shape[1:])
    first = as_mask(first, rewards.shape, "first")
    gamma = _fraction("gamma", gamma, rewards.dtype)
    return _discounted_sums(rewards, first, initial, gamma, reverse=False)


def explained_variance(
    predictions: ArrayLike, targets: ArrayLike, mask: ArrayLike | None = None
) -> Array:
    """`1 - Var(targets - predictions) / Var(targets)`: 1 is perfect, 0 no better than a constant.

    The result is always finite. It is 0 wherever the ratio is not: for constant targets, for one
    entry or none, and for NaN or infinity in an entry that counts.

    Args:
        predictions: Values of any shape. Masked entries may be NaN.
        targets: The same shape.
        mask: Which entries count, in the same shape; `None` for all.

    Example:
        >>> float(explained_variance([0.0, 1.0], [0.0, 2.0]))
        0.75
    """
    predictions, targets = as_floats(predictions, targets)
    check_shape("predictions", predictions, targets.shape)
    mask = as_mask(mask, targets.shape)
    errors, error_spread = scaled_deviations(targets - predictions, mask)
    deviations, spread = scaled_deviations(targets, mask)
    constant = spread == 0
    ratio = masked_mean(errors**2, mask) / jnp.where(constant, 1, masked_mean(deviations**2, mask))
    ratio *= (error_spread / jnp.where(constant, 1, spread)) ** 2
    return jnp.where(constant | ~jnp.isfinite(ratio), 0, 1 - ratio)


def _discounted_sums(
    terms: Array, restart: Array, initial: Array, discount: Array, *, reverse: bool
) -> Array:
    """Accumulate `terms` along time with a discount, beginning anew wherever `restart` is true."""
    if terms.ndim == 0:
        raise ValueError("rewards must have shape [T, ...], got a scalar")

    def step(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        term, restarts = row
        total = term + discount * jnp.where(restarts, 0, total)  # 0 * NaN would cross episodes
        return total, total

    initial = jnp.broadcast_to(initial, terms.shape[1:])
    # Under shard_map the carry must vary over devices from the start, as the terms do.
    if len(terms):
        first_row = -1 if reverse else 0
        initial = jnp.where(restart[first_row], jnp.zeros_like(terms[0]), initial)
    _, sums = lax.scan(step, initial, (terms, restart), reverse=reverse)
    return sums


def _fraction(name: str, value: Any, dtype: DTypeLike) -> Array:
    """`value` as a scalar array. Unless it is traced, it must lie in [0, 1]."""
    check_shape(name, value, ())
    return jnp.asarray(check_number(name, value, at_least=0, at_most=1), dtype)
