"""The recurrent cells of the built-in torsos."""

import functools
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rlkit.masking import select
from rlkit.networks.layers import weight
from rlkit.pytrees import Carry

_FEW_ROWS = 4


class Core(nn.Module):
    """A cell whose input is already projected to its gates, `[B, gates * features]`.

    The projection is then one matrix product for all steps, outside the scan. So is the derivative
    in the recurrent kernel, through `unroll`.
    """

    gates: ClassVar[int]
    features: int

    @staticmethod
    def step(carry: Carry, x: Array, recalled: Array) -> Any:
        """The next carry, whose last array is the output. `recalled` is that output @ kernel."""
        raise NotImplementedError

    @nn.nowrap
    def initialize_carry(self, rng: Array, input_shape: tuple[int, ...]) -> Carry:
        return jnp.zeros((*input_shape[:-1], self.features), jnp.float32)

    @nn.compact
    def unroll(self, carry: Carry, x: Array, first: Array) -> tuple[Carry, Array]:
        """Every step of `x`, `[T, B, ...]`, from zeros wherever `first` is true."""
        kernel = weight(self, "kernel", (self.features, self.gates * self.features), 1.0)
        whole = functools.partial(_unroll, self.step, jnp.matmul)
        by_rows = functools.partial(_unroll, self.step, _by_rows)
        if len(first) == 1 or first.shape[1] > _FEW_ROWS:
            return whole(kernel, carry, x, first)
        return jax.lax.platform_dependent(kernel, carry, x, first, cpu=by_rows, default=whole)


def _by_rows(x: Array, kernel: Array) -> Array:
    """On a CPU, XLA inlines a product with a vector. Calling its library takes twice as long."""
    return jnp.stack([row @ kernel for row in x])


def _output(carry: Carry) -> Array:
    return jax.tree.leaves(carry)[-1]


def _scan(
    step: Any, dot: Any, kernel: Array, first: Array, carry: Carry, x: Array, extra: Any
) -> Any:
    """Run a cell over time. `extra` is added to what it recalls, as the kernel's tangent is."""

    def advance(carry: Carry, row: Any) -> tuple[Carry, Array]:
        is_first, gates, added = row
        carry = select(~is_first, carry, 0)
        new = step(carry, gates, dot(_output(carry), kernel) + added)
        new = jax.tree.map(lambda new, old: new.astype(old.dtype), new, carry)
        return new, _output(new)

    return jax.lax.scan(advance, carry, (first, x, extra))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _unroll(step: Any, dot: Any, kernel: Array, carry: Carry, x: Array, first: Array) -> Any:
    return _scan(step, dot, kernel, first, carry, x, jnp.zeros_like(x))


@_unroll.defjvp
def _unroll_jvp(step: Any, dot: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    kernel, carry, x, first = primals
    scan = functools.partial(_scan, step, dot, kernel, first)
    (last, outputs), linear = jax.linearize(scan, carry, x, jnp.zeros_like(x))
    before = select(~first, jnp.concatenate([_output(carry)[None], outputs[:-1]]), 0)
    kernel_tangent, carry_tangent, x_tangent, _ = tangents
    recalled_tangent = (before @ kernel_tangent).astype(x.dtype)
    return (last, outputs), linear(carry_tangent, x_tangent, recalled_tangent)


class LSTMCore(Core):
    """An LSTM cell."""

    gates = 4

    @staticmethod
    def step(carry: tuple[Array, Array], x: Array, recalled: Array) -> tuple[Array, Array]:
        write, forget, candidate, read = jnp.split(x + recalled, 4, axis=-1)
        cell = nn.sigmoid(forget + 1) * carry[0] + nn.sigmoid(write) * jnp.tanh(candidate)
        return cell, nn.sigmoid(read) * jnp.tanh(cell)

    @nn.nowrap
    def initialize_carry(self, rng: Array, input_shape: tuple[int, ...]) -> tuple[Array, Array]:
        zeros = super().initialize_carry(rng, input_shape)
        return zeros, zeros


class GRUCore(Core):
    """A GRU cell."""

    gates = 3

    @staticmethod
    def step(carry: Array, x: Array, recalled: Array) -> Array:
        given = jnp.split(x, 3, axis=-1)
        back = jnp.split(recalled, 3, axis=-1)
        reset = nn.sigmoid(given[0] + back[0])
        keep = nn.sigmoid(given[1] + back[1] + 1)  # starts open, like the LSTM's forget gate
        return keep * carry + (1 - keep) * jnp.tanh(given[2] + reset * back[2])
