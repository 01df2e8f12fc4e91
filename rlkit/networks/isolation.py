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
from rlkit.networks.carries import CarryAndOutput
from rlkit.networks.layers import ACTIVATIONS
from rlkit.pytrees import Carry, take

Call = Callable[[Carry, Any, Array], CarryAndOutput]  # of the carry, `x` and `first`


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


def check_steps(x: Any, first: Array) -> None:
    """Raise unless every array of a layer's input starts with the axes of `first`."""
    leading = {np.shape(leaf)[:2] for leaf in jax.tree.leaves(x)}
    if leading - {first.shape}:
        raise ValueError(
            f"first must be booleans [T, B] and a layer's input [T, B, ...], got first of "
            f"{list(first.shape)} and an input that starts with {sorted(leading)}"
        )


def call_apart(call: Call, carry: Carry, x: Any, first: Array) -> CarryAndOutput:
    """`call` on each environment's `[T, 1, ...]`; without a carry, on each step's `[1, 1, ...]`."""

    def one_environment(carry: Carry, steps: tuple[Any, Array]) -> CarryAndOutput:
        carry, y = call(take(carry, None), *take(steps, np.s_[:, None]))
        carry = jax.tree.map(lambda leaf: leaf.squeeze(0), carry)
        return carry, jax.tree.map(lambda leaf: leaf.squeeze(1), y)

    if first.size <= 1:
        return call(carry, x, first)
    check_steps(x, first)
    if jax.tree.leaves(carry):
        return jax.vmap(one_environment, in_axes=(0, 1), out_axes=(0, 1))(carry, (x, first))
    _, y = jax.vmap(lambda row: call(carry, *take(row, None)))(_as_rows(x, first))
    return carry, _as_steps(y, first, ones=(1, 1))


def call_together(
    call: Call, key: Array, used: Array | None, carry: Carry, x: Any, first: Array
) -> CarryAndOutput:
    """A feed-forward `call` on all the steps as `[T * B, 1, ...]`, as batch statistics need.

    Every Flax layer takes the first axis for the batch. A step that is not `used` is replaced by
    a random one that is, so that padding reaches no statistic.
    """
    rows = _as_rows(x, first)
    if used is not None and used.shape == first.shape:  # or an outer layer has done this
        used = used.ravel()
        (real,) = jnp.nonzero(used, size=used.size)
        stand_ins = real[jax.random.randint(key, used.shape, 0, used.sum())]
        rows = take(rows, jnp.where(used, jnp.arange(used.size), stand_ins))
    _, y = call(carry, *rows)
    return carry, _as_steps(y, first, ones=(1,))


def _as_rows(x: Any, first: Array) -> Any:
    """Both, from `[T, B, ...]` to `[T * B, 1, ...]`."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:, None], (x, first))


def _as_steps(y: Any, first: Array, ones: tuple[int, ...]) -> Any:
    """Outputs `[T * B, *ones, ...]` as `[T, B, ...]`. A `squeeze()` may have dropped the `ones`."""

    def reshaped(leaf: Array) -> Array:
        start = 1 + len(ones)
        own_shape = leaf.shape[start:] if leaf.shape[1:start] == ones else leaf.shape[1:]
        return leaf.reshape(first.shape + own_shape)

    return jax.tree.map(reshaped, y)
