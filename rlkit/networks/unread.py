"""The weights on inputs that have read 0 all along. They got no gradient, so they are still random.

Such an input would upset a trained policy as soon as it moved. With those weights at 0 it changes
nothing until the policy has learnt what to make of it.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.networks.model import Model
from rlkit.networks.observations import Encoded
from rlkit.pytrees import Params

_PROBES = 2, 32  # [T, B]
_NUDGE = 1e-6  # too small to switch a unit on or off


def without_unread_weights(model: Model, params: Params, unread: Any) -> Any:
    """`params`, with zeros for the weights that only the `unread` inputs reach.

    Args:
        model: Any model, since the weights are found by their gradients.
        params: The weights of all its networks.
        unread: For each part of the encoded observation, a flag or an array of flags.
    """
    if not any(np.any(flags) for flags in jax.tree.leaves(unread)):
        return params
    return _zeroed(model.freezing(()), params, unread)


@functools.partial(jax.jit, static_argnums=0)
def _zeroed(model: Model, params: Params, unread: Any) -> Any:
    shapes = model.encoder.encoded_example(*_PROBES).inputs

    def probe(flags: Array, shape: Any, size: float) -> Array:
        noise = _noise(shape.shape)
        return jnp.where(jnp.broadcast_to(flags, noise.shape), size * noise, noise)

    def gradient(size: float) -> Any:
        inputs = jax.tree.map(functools.partial(probe, size=size), unread, shapes)
        return jax.grad(_outputs)(params, model, Encoded(inputs, None))

    def zeroed(weights: Array, silent: Array, nudged: Array) -> Array:
        return jnp.where((silent == 0) & (nudged != 0), 0, weights)

    return jax.tree.map(zeroed, params, gradient(0), gradient(_NUDGE))


def _outputs(params: Params, model: Model, x: Encoded) -> Array:
    """A random mixture of every network's outputs."""
    carry = model.initial_carry(_PROBES[1])
    first = jnp.zeros(_PROBES, bool)
    action = jnp.ones(_PROBES + model.action_shape)
    outputs = [model.run(name, params, carry, x, first, action) for name in model.networks]
    floats = [y for y in jax.tree.leaves(outputs) if jnp.issubdtype(y.dtype, jnp.floating)]
    return sum((jnp.sum(y * _noise(y.shape)) for y in floats), jnp.float32(0))


def _noise(shape: tuple[int, ...]) -> Array:
    return jax.random.normal(jax.random.key(0), shape, jnp.float32)
