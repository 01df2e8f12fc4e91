"""Layers with memory, and the containers that mix them with layers without.

A sequence module has `initial_carry(batch_size)` and is called as
`carry, y = module(carry, x, first)`, with `x` of `[T, B, ...]` and `first` of `[T, B]`.
Any other module or function is feed-forward, and has the carry `()`.
"""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rlkit.hyperparameters import check_count
from rlkit.networks.carries import check_carry, reset_carry
from rlkit.networks.nnx_adapter import as_linen


def is_sequence_module(layer: Any) -> bool:
    """Whether `layer` is called with a carry."""
    return hasattr(layer, "initial_carry")


def initial_carry_of(layer: Any, batch_size: int) -> Any:
    """The initial carry of any layer."""
    return layer.initial_carry(batch_size) if is_sequence_module(layer) else ()


def call_layer(layer: Any, carry: Any, x: Any, first: Array) -> tuple[Any, Any]:
    """Call any layer as a sequence module."""
    if is_sequence_module(layer):
        return layer(carry, x, first)
    return (), layer(*_arguments(x))


def _arguments(x: Any) -> tuple[Any, ...]:
    return x if type(x) is tuple else (x,)


class Recurrent(nn.Module):
    """Scan a Flax cell over time, resetting its carry wherever `first` is true.

    Attributes:
        cell: Any cell with `initialize_carry(key, input_shape)`, called as
            `carry, y = cell(carry, x)`; or a list of cells, to stack.
        depth: Stack this many copies of one cell, each with its own weights. A stack's carry
            has one entry per layer.
        input_shape: Of one input. Only cells whose carry depends on it, such as
            `nn.ConvLSTMCell`, need it.
    """

    cell: Any
    depth: int = 1
    input_shape: tuple[int, ...] = (1,)

    def __post_init__(self) -> None:
        cell = self.cell
        if isinstance(cell, Sequence):
            cell = tuple(map(as_linen, cell))
        elif check_count("depth", self.depth) > 1:
            cell = tuple(as_linen(cell).clone() for _ in range(self.depth))
        object.__setattr__(self, "cell", as_linen(cell))
        if not self._cells() or not all(hasattr(c, "initialize_carry") for c in self._cells()):
            raise TypeError(
                f"Recurrent needs a cell with initialize_carry, such as nn.GRUCell(64), got {cell}"
            )
        super().__post_init__()

    @nn.nowrap
    def _cells(self) -> tuple[Any, ...]:
        return self.cell if isinstance(self.cell, tuple) else (self.cell,)

    @nn.nowrap
    def initial_carry(self, batch_size: int) -> Any:
        """The carry that episodes start from, the same for each environment."""
        carries = tuple(
            jax.tree.map(
                lambda row: jnp.broadcast_to(row, (batch_size, *row.shape[1:])),
                cell.initialize_carry(jax.random.key(0), (1, *self.input_shape)),
            )
            for cell in self._cells()
        )
        return carries if isinstance(self.cell, tuple) else carries[0]

    def __call__(self, carry: Any, x: Any, first: Array) -> tuple[Any, Any]:
        leading = {leaf.shape[:2] for leaf in jax.tree.leaves(x)}
        if leading != {first.shape} or first.dtype != bool:
            raise ValueError(
                f"first must be booleans [T, B] and x [T, B, ...], got first of "
                f"{first.dtype}{list(first.shape)} and x that starts with {sorted(leading)}"
            )
        initial = self.initial_carry(first.shape[1])
        check_carry(carry, initial, "Recurrent")
        if not isinstance(self.cell, tuple):
            return _unroll(self.cell, carry, initial, x, first)
        carries = []
        for cell, layer_carry, layer_initial in zip(self.cell, carry, initial, strict=True):
            layer_carry, x = _unroll(cell, layer_carry, layer_initial, x, first)
            carries.append(layer_carry)
        return tuple(carries), x


def _unroll(cell: nn.Module, carry: Any, initial: Any, x: Any, first: Array) -> tuple[Any, Any]:
    def step(cell: nn.Module, carry: Any, row: tuple[Any, Array]) -> tuple[Any, Any]:
        new_carry, y = cell(reset_carry(carry, row[1], initial), *_arguments(row[0]))
        return jax.tree.map(lambda new, old: new.astype(old.dtype), new_carry, carry), y

    if cell.is_initializing():  # one step creates the weights, which the scan then only reads
        step(cell, carry, jax.tree.map(lambda leaf: leaf[0], (x, first)))
    unbound, variables = cell.clone(parent=None), cell.variables
    return jax.lax.scan(lambda *a: nn.apply(step, unbound)(variables, *a), carry, (x, first))


class _Container(nn.Module):
    layers: Sequence[Any]

    def __post_init__(self) -> None:
        # A tuple, since a module that holds a list cannot be hashed.
        object.__setattr__(self, "layers", tuple(map(as_linen, self.layers)))
        for layer in self.layers:
            if isinstance(layer, nn.RNNCellBase):
                raise TypeError(f"wrap the cell in Recurrent: Recurrent({type(layer).__name__})")
            if not callable(layer):
                raise TypeError(f"a layer must be a module or a function, got {layer!r}")
        super().__post_init__()

    @nn.nowrap
    def initial_carry(self, batch_size: int) -> Any:
        """One entry per child, `()` for a feed-forward one; `()` if no child has memory."""
        return _joined([initial_carry_of(layer, batch_size) for layer in self.layers])

    @nn.nowrap
    def _with_carries(self, carry: Any, first: Array) -> list[tuple[Any, Any]]:
        expected = jax.eval_shape(lambda: self.initial_carry(first.shape[1]))
        check_carry(carry, expected, type(self).__name__)
        return list(zip(self.layers, carry or [()] * len(self.layers), strict=True))


def _joined(carries: Sequence[Any]) -> tuple[Any, ...]:
    return () if all(isinstance(c, tuple) and not c for c in carries) else tuple(carries)


class Sequential(_Container):
    """Layers in a row: sequence modules, feed-forward modules and plain functions.

    A tuple, as the input or as a layer's output, is spread over the next layer's arguments.

    Example:
        >>> net = Sequential([nn.Dense(8), nn.elu, Recurrent(nn.GRUCell(4))])
        >>> x, first = jnp.ones((5, 2, 3)), jnp.zeros((5, 2), bool)
        >>> params = net.init(jax.random.key(0), net.initial_carry(2), x, first)
        >>> carry, y = net.apply(params, net.initial_carry(2), x, first)
        >>> y.shape
        (5, 2, 4)
    """

    def __call__(self, carry: Any, x: Any, first: Array) -> tuple[Any, Any]:
        carries = []
        for layer, layer_carry in self._with_carries(carry, first):
            layer_carry, x = call_layer(layer, layer_carry, x, first)
            carries.append(layer_carry)
        return _joined(carries), x


class Branched(_Container):
    """Layers side by side: each gets the same input, and the output is a tuple."""

    def __call__(self, carry: Any, x: Any, first: Array) -> tuple[Any, Any]:
        results = [call_layer(*child, x, first) for child in self._with_carries(carry, first)]
        return _joined([carry for carry, _ in results]), tuple(y for _, y in results)
