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


class Conv(nn.Module):
    """A convolution without padding on `[..., height, width, channels]`.

    Inside a loop, which is where all training happens, XLA differentiates a convolution on the
    CPU some 25 times slower than a matrix product. There this layer multiplies patches instead.
    """

    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, image: Array) -> Array:
        x = image.reshape(-1, *image.shape[-3:])
        window = tuple(min(self.size, side) for side in x.shape[1:3])
        kernel = _weight(self, "kernel", (*window, x.shape[-1], self.features), math.sqrt(2))
        bias = _weight(self, "bias", (self.features,), 0.0)
        if jax.default_backend() == "cpu":
            for axis in (2, 1):
                size, last = window[axis - 1], x.shape[axis] - window[axis - 1] + 1
                shifts = [
                    jax.lax.slice_in_dim(x, i, last + i, self.stride, axis) for i in range(size)
                ]
                x = jnp.concatenate(shifts, axis=-1)
            y = x.reshape(-1, x.shape[-1]) @ kernel.reshape(-1, self.features)
        else:
            layout, strides = ("NHWC", "HWIO", "NHWC"), (self.stride,) * 2
            x = y = jax.lax.conv_general_dilated(x, kernel, strides, "VALID", None, None, layout)
        y = y.reshape(-1, self.features) + bias[None]
        return y.reshape(*image.shape[:-3], *x.shape[1:3], self.features)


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
        cell, hidden = carry
        kernel = _weight(self, "kernel", (self.features, 4 * self.features), 1.0)
        write, forget, candidate, read = jnp.split(x + hidden @ kernel, 4, axis=-1)
        cell = nn.sigmoid(forget + 1) * cell + nn.sigmoid(write) * jnp.tanh(candidate)
        hidden = nn.sigmoid(read) * jnp.tanh(cell)
        return (cell, hidden), hidden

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
