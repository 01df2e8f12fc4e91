"""Whether the logs hold actions like a policy's, by a model of the actions that were logged.

Each number of an action is a class: a choice as it is, and an amount by its place in the logged
range. A policy's action is supported if the model gives each of its numbers a fair chance.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium import spaces
from jax import Array

from rlkit.estimation.fitting import Regressor, fit
from rlkit.estimation.steps import Steps
from rlkit.networks.actions import leaves_of
from rlkit.pytrees import Params

_BINS = 20
_LEAST_CHANCE = 0.02
_GRADIENT_STEPS = 2000


def coverage(steps: Steps, action_space: spaces.Space, key: Array) -> float:
    """The share of the logged states in which the logs support the policy's action."""
    each = [np.full(x.shape, isinstance(x, spaces.Box)).ravel() for x in leaves_of(action_space)]
    is_amount = np.concatenate(each)
    acted = steps.rows.acted
    low = steps.logged.min(0)
    # An amount that never varied has one narrow class, in the raw sample's [-1, 1].
    width = np.maximum(steps.logged.max(0) - low, 1e-3) / (_BINS - 1)

    def classes(actions: np.ndarray) -> np.ndarray:
        return np.rint(np.where(is_amount, (actions - low) / width, actions)[acted]).astype(
            np.int32
        )

    logged = classes(steps.logged)
    count = int(logged.max()) + 1
    reach = is_amount.astype(np.int32)  # the classes on either side count too
    chances = _chances(steps.state[acted], logged, classes(steps.chosen), reach, key, count)
    least = np.where(is_amount, _LEAST_CHANCE, min(_LEAST_CHANCE, 0.2 / count))
    return float(np.all(np.asarray(chances) >= least, axis=1).mean())


@jax.jit(static_argnames="count")
def _chances(
    state: Array, logged: Array, chosen: Array, reach: Array, key: Array, count: int
) -> Array:
    """For each number of each chosen action, the chance that a logged one is within `reach`."""
    network = Regressor(logged.shape[1] * count)

    def logits(params: Params, x: Array) -> Array:
        return network.apply(params, x)[0].reshape(len(x), -1, count)

    def loss(params: Params, _: Params, rows: Array) -> Array:
        guesses = logits(params, state[rows])
        return optax.softmax_cross_entropy_with_integer_labels(guesses, logged[rows]).mean()

    weights_key, rows_key = jax.random.split(key)
    params = network.init(weights_key, state[:1])
    params = fit(loss, params, jnp.arange(len(state)), rows_key, _GRADIENT_STEPS)
    is_near = jnp.abs(jnp.arange(count)[None, None] - chosen[..., None]) <= reach[None, :, None]
    return jnp.sum(jax.nn.softmax(logits(params, state)), -1, where=is_near)
