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

Activation = Callable[[Array], Array]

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
    leaves = [x.reshape(*x.shape[:2], -1) for x in jax.tree.leaves(inputs)]
    return leaves[0] if len(leaves) == 1 else jnp.concatenate(leaves, axis=-1)


def shapes_of(tree: Any) -> Any:
    """A pytree with each array's shape, as a list, in its place."""
    return jax.tree.map(lambda x: list(np.shape(x)), tree)


class Linear(nn.Module):
    """x @ kernel + bias, with an orthogonal kernel of gain `scale` at initialisation."""

    features: int
    scale: float = math.sqrt(2)

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = weight(self, "kernel", (x.shape[-1], self.features), self.scale)
        bias = weight(self, "bias", (self.features,), 0.0)
        y = x.reshape(-1, x.shape[-1]) @ kernel + bias[None]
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


def weight(module: nn.Module, name: str, shape: tuple[int, ...], scale: float) -> Array:
    """A parameter that starts orthogonal with the gain `scale`, or at zero if that is 0."""
    if module.has_variable("params", name):
        # `param` would trace the initialiser again on every call, only to check the shape.
        return module.get_variable("params", name)
    initializer = nn.initializers.orthogonal(scale) if scale else nn.initializers.zeros
    return module.param(name, initializer, shape, jnp.float32)
