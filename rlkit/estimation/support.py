"""Whether the logs hold actions like a policy's, by a model of the actions that were logged.

Each number of an action is a class: a choice as it is, and an amount by its place in the logged
range. A policy's action is supported if the model gives each of its numbers a fair chance, given
the state and the numbers before it.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from rlkit.estimation.fitting import Regressor, fit
from rlkit.estimation.steps import Steps
from rlkit.pytrees import Params

_BINS = 20
_OUTLIERS = 0.005  # the share of the logged amounts, at each end, that does not widen the classes
_LEAST_CHANCE = 0.02
_GRADIENT_STEPS = 2000


def coverage(steps: Steps, key: Array) -> float:
    """The share of the logged states in which the logs support the policy's action."""
    is_amount = steps.is_amount
    acted = steps.rows.acted
    low, high = np.quantile(steps.logged[acted], [_OUTLIERS, 1 - _OUTLIERS], axis=0)
    # An amount that never varied has one narrow class.
    width = np.maximum(high - low, 1e-6) / (_BINS - 1)

    def classes(actions: np.ndarray) -> np.ndarray:
        # The first class and the last hold all that lies far outside the usual range.
        bins = np.clip((actions - low) / width + 2, 0, _BINS + 3)
        return np.rint(np.where(is_amount, bins, actions)[acted]).astype(np.int32)

    logged = classes(steps.logged)
    count = int(logged.max()) + 1
    reach = is_amount.astype(np.int32)  # the classes on either side count too
    chances = _chances(steps.state[acted], logged, classes(steps.chosen), reach, key, count)
    least = np.where(is_amount, _LEAST_CHANCE, min(_LEAST_CHANCE, 0.2 / count))
    return float(np.all(least <= np.asarray(chances).T, axis=1).mean())


@jax.jit(static_argnames="count")
def _chances(
    state: Array, logged: Array, chosen: Array, reach: Array, key: Array, count: int
) -> Array:
    """For each number of the chosen actions, the chance of a logged one near it: `[m, rows]`."""
    size, numbers = logged.shape
    network = Regressor(count)

    def inputs(rows: Array, actions: Array, number: Array) -> Array:
        """The state, the action's earlier numbers, and which one is asked for."""
        is_earlier = jnp.arange(numbers)[None] < number[:, None]
        earlier = jnp.where(is_earlier, 4 * actions[rows] / count - 2, 0)
        return jnp.hstack([state[rows], earlier, jax.nn.one_hot(number, numbers)])

    def loss(params: Params, _: Params, cells: Array) -> Array:
        rows, number = jnp.divmod(cells, numbers)
        logits = network.apply(params, inputs(rows, logged, number))[0]
        return optax.softmax_cross_entropy_with_integer_labels(logits, logged[rows, number]).mean()

    def chances_of(number: Array) -> Array:
        logits = network.apply(params, inputs(every_row, chosen, jnp.full(size, number)))[0]
        is_near = jnp.abs(jnp.arange(count)[None] - chosen[:, number, None]) <= reach[number]
        return jnp.sum(jax.nn.softmax(logits), -1, where=is_near)

    every_row = jnp.arange(size)
    example = inputs(every_row, logged, every_row)
    gradient_steps = _GRADIENT_STEPS * min(numbers, 5)
    params = fit(network, example, loss, jnp.arange(logged.size), key, gradient_steps)
    return jax.lax.map(chances_of, jnp.arange(numbers))
