"""The small network that an estimate fits to its steps, and the loop that fits it."""

from collections.abc import Callable

import flax.linen as nn
import jax
import optax
from jax import Array

from rlkit.networks.layers import Linear
from rlkit.pytrees import Params

_WIDTH = 128
_BATCH_SIZE = 128
_LEARNING_RATE = 3e-3
_TAU = 0.05


class Regressor(nn.Module):
    """From `[n, inputs]` to `[n, outputs]`, and the features that those are linear in."""

    outputs: int

    @nn.compact
    def __call__(self, x: Array) -> tuple[Array, Array]:
        for _ in range(2):
            x = nn.relu(nn.LayerNorm()(Linear(_WIDTH)(x)))
        return Linear(self.outputs, 0.01)(x), x


def fit(
    network: Regressor,
    example: Array,
    loss: Callable[[Params, Params, Array], Array],
    rows: Array,
    key: Array,
    steps: int,
) -> Params:
    """Weights for inputs like `example`, by Adam on `loss(params, slow copy, some of the rows)`."""
    optimizer = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, steps))

    def step(learner: tuple[Params, Params, optax.OptState], some: Array) -> tuple[tuple, None]:
        params, slow, opt_state = learner
        updates, opt_state = optimizer.update(jax.grad(loss)(params, slow, some), opt_state)
        params = optax.apply_updates(params, updates)
        return (params, optax.incremental_update(params, slow, _TAU), opt_state), None

    weights_key, rows_key = jax.random.split(key)
    params = network.init(weights_key, example)
    minibatches = jax.random.choice(rows_key, rows, (steps, _BATCH_SIZE))
    (params, _, _), _ = jax.lax.scan(step, (params, params, optimizer.init(params)), minibatches)
    return params
