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
    loss: Callable[[Params, Params, Array], Array],
    params: Params,
    rows: Array,
    key: Array,
    steps: int,
) -> Params:
    """Descend `loss(params, slow copy of params, some of the rows)` with Adam."""
    optimizer = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, steps))

    def step(learner: tuple[Params, Params, optax.OptState], some: Array) -> tuple[tuple, None]:
        params, slow, opt_state = learner
        updates, opt_state = optimizer.update(jax.grad(loss)(params, slow, some), opt_state)
        params = optax.apply_updates(params, updates)
        return (params, optax.incremental_update(params, slow, _TAU), opt_state), None

    minibatches = jax.random.choice(key, rows, (steps, _BATCH_SIZE))
    (params, _, _), _ = jax.lax.scan(step, (params, params, optimizer.init(params)), minibatches)
    return params
