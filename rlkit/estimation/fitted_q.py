"""Fitted Q evaluation (Le et al., 2019) of an undiscounted return over a known number of steps.

A network first learns the policy's action values at several discounts, which gives it features
that can express them. Each backup Q_h = r + Q_(h-1)(s', pi(s')) is then a least-squares fit on
those features, so a long episode costs no more gradient steps than a short one.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.estimation.fitting import Regressor, fit
from rlkit.estimation.steps import Steps
from rlkit.pytrees import Params

_GRADIENT_STEPS = 3000
_DISCOUNTS = 6
_LONGEST_VIEW = 100  # steps that the largest discount looks ahead
_RIDGE = 1e-5
_BLOCK = 100  # steps that are resampled together


def evaluate(steps: Steps, horizons: np.ndarray, seed: int) -> np.ndarray:
    """An episode's expected return and length, by one member's own resampling of the logs.

    Args:
        horizons: The most steps of each episode.
    """
    rows = steps.rows
    assert rows.reward is not None
    # If no episode terminates sooner than another, the sum of the mean reward is certain.
    longest = rows.lengths.max()
    ends_early = np.any(rows.lengths[rows.terminates] < longest)
    center = 0.0 if ends_early else rows.reward.mean(dtype=float, where=rows.acted)
    reward = rows.reward - center
    logged, chosen = _learnt_features(steps, reward, longest, seed)

    block = np.cumsum(rows.elapsed % _BLOCK == 0)
    weight = np.random.default_rng(seed).exponential(size=block[-1] + 1)[block]
    successor = np.roll(chosen, -1, axis=0) * rows.goes_on[:, None]
    outcomes = _unrolled(
        earned=_least_squares(logged, reward, weight * rows.acted),
        backup=_least_squares(logged, successor, weight * rows.is_transition),
        starts=chosen[rows.first],
        horizons=horizons,
    )
    outcomes[:, 0] += center * (horizons.clip(max=longest) if rows.terminated.any() else horizons)
    return np.average(outcomes, 0, weight[rows.first])


def _unrolled(
    earned: np.ndarray, backup: np.ndarray, starts: np.ndarray, horizons: np.ndarray
) -> np.ndarray:
    """Each episode's return and length, from the features at its start: `[episodes, 2]`."""
    one_step = np.stack([earned, np.eye(len(earned))[-1]], 1)  # a length earns the constant 1
    weights = np.zeros_like(one_step)
    outcomes = np.zeros((len(starts), 2))
    for horizon in range(1, horizons.max() + 1):
        weights = one_step + backup @ weights
        outcomes[horizons == horizon] = starts[horizons == horizon] @ weights
    return outcomes


def _learnt_features(steps: Steps, reward: np.ndarray, horizon: int, seed: int) -> list[np.ndarray]:
    """Those of the logged actions and of the policy's, each with a constant 1 as its last."""
    rows = steps.rows
    size = np.sqrt(np.mean(reward**2, where=rows.acted)) or 1.0
    views = np.geomspace(1, min(horizon, _LONGEST_VIEW), _DISCOUNTS, dtype=np.float32)
    known = np.flatnonzero(rows.is_transition)
    arrays = steps.as_logged, steps.as_chosen, np.float32(reward / size), rows.goes_on
    features = _features(*arrays, known, views, jax.random.key(seed))
    return [np.pad(np.asarray(x, float), ((0, 0), (0, 1)), constant_values=1) for x in features]


@jax.jit
def _features(
    logged: Array,
    chosen: Array,
    reward: Array,
    goes_on: Array,
    known: Array,
    views: Array,
    key: Array,
) -> tuple[Any, Any]:
    """Learn Q at the discounts 1 - 1 / `views`, and return its features of both kinds of action."""
    network = Regressor(len(views))
    discount = (1 - 1 / views)[None]
    unit = jnp.sqrt(views)[None]  # of a sum of so many rewards

    def loss(params: Params, slow: Params, rows: Array) -> Array:
        future = network.apply(slow, chosen[rows + goes_on[rows]])[0] * goes_on[rows, None]
        target = reward[rows, None] / unit + discount * future
        return jnp.square(network.apply(params, logged[rows])[0] - target).mean()

    params = fit(network, logged[:1], loss, known, key, _GRADIENT_STEPS)
    return network.apply(params, logged)[1], network.apply(params, chosen)[1]


def _least_squares(features: np.ndarray, targets: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weighted ridge regression, in which the last feature is the constant and is not shrunk."""
    weighted = features.T * (weight / weight.sum())
    ridge = np.append(np.full(len(weighted) - 1, _RIDGE), 0)
    return np.linalg.solve(weighted @ features + np.diag(ridge), weighted @ targets)
