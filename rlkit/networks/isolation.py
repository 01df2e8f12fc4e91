"""Runs the user's code on one environment at a time, so that it cannot mix them.

`nn.GroupNorm`, a 1-D `nn.Conv` and attention all take the second axis of `[T, B, n]` for a part of
one example. Under `jax.vmap` that axis has length 1, and the compiled program is still batched.
"""

import dataclasses
import types
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.descriptions.values import jax_function_name
from rlkit.networks.layers import ACTIVATIONS
from rlkit.pytrees import Carry, take

Call = Callable[[Any, Any, Array], tuple[Any, Any]]  # (carry, x, first) -> (carry, y)


def is_built_in(layer: Any) -> bool:
    """Whether a layer holds only rlkit's own code, which keeps environments apart by itself."""
    if isinstance(layer, list | tuple):
        return all(map(is_built_in, layer))
    if isinstance(layer, int | float | str | np.generic | jax.tree_util.PyTreeDef | None):
        return True
    name = jax_function_name(layer)
    if name:
        return name.rpartition(".")[2] in ACTIVATIONS
    if not str(getattr(layer, "__module__", "")).startswith("rlkit.networks."):
        return False
    if isinstance(layer, nn.Module):
        names = [field.name for field in dataclasses.fields(layer) if field.name != "parent"]
        return all(is_built_in(getattr(layer, name)) for name in names)
    return isinstance(layer, types.FunctionType)


def call_apart(call: Call, carry: Carry, x: Any, first: Array) -> tuple[Any, Any]:
    """`call` on each environment's `[T, 1, ...]`; without a carry, on each step's `[1, 1, ...]`."""
    if first.size <= 1:
        return call(carry, x, first)
    leading = {np.shape(leaf)[:2] for leaf in jax.tree.leaves(x)}
    if leading - {first.shape}:
        raise ValueError(
            f"first must be booleans [T, B] and a layer's input [T, B, ...], got first of "
            f"{list(first.shape)} and an input that starts with {sorted(leading)}"
        )
    if jax.tree.leaves(carry):
        return _by_environment(call, carry, x, first)
    return carry, _by_step(call, carry, x, first)


def call_together(
    call: Call, key: Array, used: Array | None, carry: Carry, x: Any, first: Array
) -> tuple[Any, Any]:
    """A feed-forward `call` on all the steps as `[T * B, 1, ...]`, as batch statistics need.

    Every Flax layer takes the first axis for the batch. A step that is not `used` is replaced by
    a random one that is, so that padding reaches no statistic.
    """

    def as_steps(y: Array) -> Array:
        own_shape = y.shape[2:] if y.shape[1:2] == (1,) else y.shape[1:]
        return y.reshape(*first.shape, *own_shape)

    rows = jax.tree.map(lambda leaf: leaf.reshape(first.size, 1, *leaf.shape[2:]), (x, first))
    if used is not None and used.shape == first.shape:  # or an outer layer has done this
        used = used.ravel()
        (real,) = jnp.nonzero(used, size=used.size)
        stand_ins = real[jax.random.randint(key, used.shape, 0, used.sum())]
        order = jnp.where(used, jnp.arange(used.size), stand_ins)
        rows = jax.tree.map(lambda leaf: jnp.asarray(leaf)[order], rows)
    _, y = call(carry, *rows)
    return carry, jax.tree.map(as_steps, y)


def _by_step(call: Call, carry: Carry, x: Any, first: Array) -> Any:
    def one_step(step: tuple[Any, Array]) -> Any:
        _, y = call(carry, *take(step, (None, None)))
        return jax.tree.map(_without_leading_axes, y)

    steps = jax.tree.map(lambda leaf: leaf.reshape(first.size, *leaf.shape[2:]), (x, first))
    y = jax.vmap(one_step)(steps)
    return jax.tree.map(lambda leaf: leaf.reshape(*first.shape, *leaf.shape[1:]), y)


def _without_leading_axes(y: Array) -> Array:
    """A module that ends in `squeeze()` has dropped them itself."""
    return y.reshape(y.shape[2:]) if np.shape(y)[:2] == (1, 1) else y


def _by_environment(call: Call, carry: Carry, x: Any, first: Array) -> tuple[Any, Any]:
    def one_environment(carry: Carry, steps: tuple[Any, Array]) -> tuple[Any, Any]:
        carry = take(carry, None)
        carry, y = call(carry, *take(steps, np.s_[:, None]))
        carry = jax.tree.map(lambda leaf: leaf.squeeze(0), carry)
        return carry, jax.tree.map(lambda leaf: leaf.squeeze(1), y)

    return jax.vmap(one_environment, in_axes=(0, 1), out_axes=(0, 1))(carry, (x, first))
