"""The small layers that built-in torsos and heads are made of."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.networks.convolution import convolve
from rlkit.networks.training_mode import is_training

Activation = Callable[[Array], Array]

_EPSILON = 1e-5

ACTIVATIONS: dict[str, Activation] = {
    name: getattr(nn, name)
    for name in (
        "tanh",
        "relu",
        "elu",
        "gelu",
        "silu",
        "swish",
        "leaky_relu",
        "sigmoid",
        "softplus",
    )
}


def join(*inputs: Any) -> Array:
    """Flatten every array `[T, B, ...]` in `inputs` and concatenate them to `[T, B, n]`."""
    leaves = [jax.lax.collapse(x, 2) for x in jax.tree.leaves(inputs)]
    return jnp.concatenate(leaves, axis=-1)


def shapes_of(tree: Any) -> Any:
    """A pytree with each array's shape, as a list, in its place."""
    return jax.tree.map(lambda x: list(np.shape(x)), tree)


class Linear(nn.Module):
    """x @ kernel + bias, with an orthogonal kernel of gain `scale` at initialisation."""

    features: int
    scale: float = math.sqrt(2)
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = weight(self, "kernel", (x.shape[-1], self.features), self.scale)
        y = x.reshape(-1, x.shape[-1]) @ kernel
        if self.use_bias:
            y = y + weight(self, "bias", (self.features,), 0.0)[None]
        return y.reshape(*x.shape[:-1], self.features)


class Conv(nn.Module):
    """A convolution without padding on `[..., height, width, channels]`."""

    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, image: Array) -> Array:
        x = image.reshape(-1, *image.shape[-3:])
        window = tuple(min(self.size, side) for side in x.shape[1:3])
        kernel = weight(self, "kernel", (*window, x.shape[-1], self.features), math.sqrt(2))
        bias = weight(self, "bias", (self.features,), 0.0)
        y = convolve(x, kernel, (self.stride,) * 2) + bias[None, None, None]
        return y.reshape(*image.shape[:-3], *y.shape[1:])


class Gain(nn.Module):
    """A fixed factor. After a layer, it scales what an optimiser's step does to the output."""

    factor: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        # It is kept among the weights, so that a network without it cannot take those for its own.
        factor = self.param("factor", nn.initializers.constant(self.factor), (), jnp.float32)
        return jax.lax.stop_gradient(factor) * x


class BatchRenorm(nn.Module):
    """Batch normalisation of `[n, features]`, which is corrected once its statistics are settled.

    The correction (Ioffe, 2017) makes a gradient step see the outputs that the running statistics
    give. Without it, an odd minibatch can derail a long run (Bhatt et al., 2024).
    """

    momentum: float = 0.99
    settling_steps: int = 100_000

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1:]
        mean = self.variable("batch_stats", "mean", jnp.zeros, width, jnp.float32)
        var = self.variable("batch_stats", "var", jnp.ones, width, jnp.float32)
        steps = self.variable("batch_stats", "steps", jnp.zeros, (), jnp.float32)
        scale = 1 + weight(self, "scale", width, 0.0)
        bias = weight(self, "bias", width, 0.0)
        deviation = jnp.sqrt(var.value + _EPSILON)
        if not is_training():
            return (x - mean.value[None]) * (scale / deviation)[None] + bias[None]

        batch_mean = x.mean(0)
        centered = x - batch_mean[None]
        batch_var = jnp.square(centered).mean(0)
        batch_deviation = jnp.sqrt(batch_var + _EPSILON)
        is_settled = steps.value >= self.settling_steps
        stretch = jnp.where(is_settled, jnp.clip(batch_deviation / deviation, 1 / 3, 3), 1)
        shift = jnp.where(is_settled, jnp.clip((batch_mean - mean.value) / deviation, -5, 5), 0)
        stretch, shift = jax.lax.stop_gradient((stretch, shift))
        mean.value += (1 - self.momentum) * (batch_mean - mean.value)
        var.value += (1 - self.momentum) * (batch_var - var.value)
        steps.value += 1
        return centered * (scale * stretch / batch_deviation)[None] + (scale * shift + bias)[None]


def weight(module: nn.Module, name: str, shape: tuple[int, ...], scale: float) -> Array:
    """A parameter that starts orthogonal with the gain `scale`, or at zero if that is 0."""
    if module.has_variable("params", name):
        # `param` would trace the initialiser again on every call, only to check the shape.
        return module.get_variable("params", name)
    initializer = nn.initializers.orthogonal(scale) if scale else nn.initializers.zeros
    return module.param(name, initializer, shape, jnp.float32)
