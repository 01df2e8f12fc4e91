"""The small layers that built-in torsos and heads are made of."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array


def join(*inputs: Any) -> Array:
    """Flatten every array `[T, B, ...]` in `inputs` and concatenate them to `[T, B, n]`."""
    leaves = [x.reshape(*x.shape[:2], -1) for x in jax.tree.leaves(inputs)]
    return leaves[0] if len(leaves) == 1 else jnp.concatenate(leaves, axis=-1)


class Linear(nn.Module):
    """x @ kernel + bias, with an orthogonal kernel of gain `scale` at initialisation."""

    features: int
    scale: float = math.sqrt(2)

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = _weight(self, "kernel", (x.shape[-1], self.features), self.scale)
        bias = _weight(self, "bias", (self.features,), 0.0)
        y = x.reshape(-1, x.shape[-1]) @ kernel + bias[None]
        return y.reshape(*x.shape[:-1], self.features)


def _weight(module: nn.Module, name: str, shape: tuple[int, ...], scale: float) -> Array:
    if module.has_variable("params", name):
        # `param` would trace the initialiser again on every call, only to check the shape.
        return module.get_variable("params", name)
    initializer = nn.initializers.orthogonal(scale) if scale else nn.initializers.zeros
    return module.param(name, initializer, shape, jnp.float32)


class LSTMCore(nn.RNNCellBase):
    """An LSTM cell whose input is already projected to the four gates, `[B, 4 * features]`.

    The projection is then one matrix product for all steps, outside the scan.
    """

    features: int

    @nn.compact
    def __call__(self, carry: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], Array]:
        memory, hidden = carry
        kernel = _weight(self, "kernel", (self.features, 4 * self.features), 1.0)
        write, forget, candidate, read = jnp.split(x + hidden @ kernel, 4, axis=-1)
        memory = nn.sigmoid(forget + 1) * memory + nn.sigmoid(write) * jnp.tanh(candidate)
        hidden = nn.sigmoid(read) * jnp.tanh(memory)
        return (memory, hidden), hidden

    @nn.nowrap
    def initialize_carry(self, rng: Array, input_shape: tuple[int, ...]) -> tuple[Array, Array]:
        zeros = jnp.zeros((*input_shape[:-1], self.features), jnp.float32)
        return zeros, zeros


class GRUCore(nn.RNNCellBase):
    """A GRU cell whose input is already projected to the three gates, `[B, 3 * features]`."""

    features: int

    @nn.compact
    def __call__(self, hidden: Array, x: Array) -> tuple[Array, Array]:
        kernel = _weight(self, "kernel", (self.features, 3 * self.features), 1.0)
        given, recalled = jnp.split(x, 3, axis=-1), jnp.split(hidden @ kernel, 3, axis=-1)
        reset = nn.sigmoid(given[0] + recalled[0])
        keep = nn.sigmoid(given[1] + recalled[1] + 1)  # starts open, like the LSTM's forget gate
        hidden = keep * hidden + (1 - keep) * jnp.tanh(given[2] + reset * recalled[2])
        return hidden, hidden

    @nn.nowrap
    def initialize_carry(self, rng: Array, input_shape: tuple[int, ...]) -> Array:
        return jnp.zeros((*input_shape[:-1], self.features), jnp.float32)
