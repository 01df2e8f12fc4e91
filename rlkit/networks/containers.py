"""Recurrent layers, and the containers that mix them with feed-forward ones.

A sequence module has `initial_carry(batch_size)` and is called as
`carry, y = module(carry, x, first)`, with `x` of `[T, B, ...]` and `first` of `[T, B]`.
Any other module or function is feed-forward, and has the carry `()`. The user's layers are
given one environment at a time, and if they are feed-forward, one step. Only where dropout and
batch statistics are on does a feed-forward layer get all the steps, as `[T * B, 1, ...]`.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rlkit.descriptions.limits import LIMITS
from rlkit.hyperparameters import check_count
from rlkit.networks.carries import CarryAndOutput, check_carry, reset_carry
from rlkit.networks.cells import Core
from rlkit.networks.isolation import call_apart, call_together, check_steps, is_built_in
from rlkit.networks.nnx_adapter import as_linen
from rlkit.networks.training_mode import STREAM, current_mode
from rlkit.pytrees import Carry, take


def is_sequence_module(layer: Any) -> bool:
    """Whether `layer` is called with a carry."""
    return hasattr(layer, "initial_carry")


def is_cell(layer: Any) -> bool:
    """Whether `layer` is a recurrent cell, which `Recurrent` must wrap."""
    return isinstance(layer, nn.Module) and hasattr(layer, "initialize_carry")


def is_empty_carry(carry: Carry) -> bool:
    """Whether `carry` is `()`, as a feed-forward layer's is."""
    return isinstance(carry, tuple) and not carry


def initial_carry_of(layer: Any, batch_size: int) -> Any:
    """The initial carry of any layer."""
    return layer.initial_carry(batch_size) if is_sequence_module(layer) else ()


def is_recurrent(layer: Any) -> bool:
    """Whether the carry of a layer holds any array."""
    return bool(jax.tree.leaves(jax.eval_shape(lambda: initial_carry_of(layer, 1))))


def call_layer(layer: Any, carry: Carry, x: Any, first: Array) -> CarryAndOutput:
    """Call any layer as a sequence module."""
    if is_sequence_module(layer):
        return layer(carry, x, first)
    return (), layer(*as_arguments(x))


def call_layers(
    owner: nn.Module, layers: Sequence[Any], carries: Sequence[Any], x: Any, first: Array
) -> tuple[list[Carry], Any]:
    """Call layers of a bound module in a row, and keep environments apart in those of the user."""
    # What is initialised, written to a collection or drawn from a key could not leave a vmap.
    is_pure = owner.scope is not None and not owner.scope.mutable and not owner.scope.rngs
    mode = current_mode()
    new_carries: list[Any] = []
    for group in _groups(carries):
        members = layers[group]
        call = functools.partial(_call_in_turn, members)
        has_carry = jax.tree.leaves(carries[group])
        is_nested = has_carry and isinstance(members[0], _Container | RecurrentCritic)
        is_users = not is_nested and not is_built_in(members)  # a nested one comes here itself
        if mode.is_training and not has_carry:
            call = functools.partial(call_together, call, owner.make_rng(STREAM), mode.used)
        elif mode.is_training and is_users:
            call = functools.partial(_call_apart_with_keys, members[0], owner.make_rng(STREAM))
        elif is_pure and is_users:
            call = functools.partial(call_apart, call)
        after, x = call(carries[group], x, first)
        new_carries += after
    return new_carries, x


def _groups(carries: Sequence[Any]) -> list[slice]:
    """Each recurrent layer alone, and feed-forward neighbours, which may pass on any shape."""
    edges = {0, len(carries)}
    for index, carry in enumerate(carries):
        if jax.tree.leaves(carry):
            edges |= {index, index + 1}
    return [slice(*ends) for ends in itertools.pairwise(sorted(edges))]


def _call_in_turn(
    layers: Sequence[Any], carries: Sequence[Any], x: Any, first: Array
) -> tuple[list[Carry], Any]:
    new_carries = []
    for layer, carry in zip(layers, carries, strict=True):
        carry, x = call_layer(layer, carry, x, first)
        new_carries.append(carry)
    return new_carries, x


def _call_apart_with_keys(
    layer: nn.Module, key: Array, carries: Sequence[Any], x: Any, first: Array
) -> tuple[list[Carry], Any]:
    """Call a recurrent layer on one environment at a time, each with dropout of its own."""
    pure_call = _pure(call_layer, layer)

    def call(keyed: tuple[Carry, Array], x: Any, first: Array) -> CarryAndOutput:
        carry, keys = keyed
        carry, y = pure_call(carry, x, first, rngs={STREAM: keys[0]})
        return (carry, keys), y

    keys = jax.random.split(key, first.shape[1])
    (carry, _), y = call_apart(call, (carries[0], keys), x, first)
    return [carry], y


def _pure(function: Any, module: nn.Module) -> Any:
    """`function(module, ...)` with the bound module's variables, so that JAX can transform it."""
    return functools.partial(nn.apply(function, module.clone(parent=None)), module.variables)


def call_alone(owner: nn.Module, layer: Any, carry: Carry, x: Any, first: Array) -> CarryAndOutput:
    """Call one layer of a bound module, and keep environments apart if it is the user's."""
    (carry,), y = call_layers(owner, [layer], [carry], x, first)
    return carry, y


def as_arguments(x: Any) -> tuple[Any, ...]:
    """A tuple is spread over a layer's arguments, and anything else is its only one."""
    return x if type(x) is tuple else (x,)


def _adapted(layers: Sequence[Any]) -> tuple[Any, ...]:
    """Linen modules in a tuple, which can be hashed. A layer given twice stays one layer."""
    adapted = {id(layer): as_linen(layer) for layer in layers}
    return tuple(adapted[id(layer)] for layer in layers)


class Recurrent(nn.Module):
    """Scan a Flax cell over time, resetting its carry wherever `first` is true.

    Attributes:
        cell: Any cell with `initialize_carry(key, input_shape)`, called as
            `carry, y = cell(carry, x)`; or a list of cells, to stack.
        depth: Stack this many copies of the cell, each with its own weights. A stack's carry
            has one entry per layer.
        input_shape: Of one input. Only cells whose carry depends on it, such as
            `nn.ConvLSTMCell`, need it.
    """

    cell: Any
    depth: int = 1
    input_shape: tuple[int, ...] = (1,)

    def __post_init__(self) -> None:
        is_stack = isinstance(self.cell, Sequence)
        cells = _adapted(self.cell if is_stack else [self.cell])
        if not cells or not all(map(is_cell, cells)):
            raise TypeError(
                "Recurrent needs a cell with initialize_carry, such as nn.GRUCell(64), "
                f"got {self.cell}"
            )
        depth = check_count("depth", self.depth, at_most=LIMITS["layers"])
        if depth > 1:
            # A shallow clone would share the weights of the modules that a cell holds.
            cells = tuple(cell.clone(_deep_clone=True) for cell in cells * depth)
        object.__setattr__(self, "cell", cells if is_stack or depth > 1 else cells[0])
        object.__setattr__(self, "depth", 1)  # Flax copies a module by calling its constructor
        super().__post_init__()

    @nn.nowrap
    def initial_carry(self, batch_size: int) -> Any:
        """The carry that episodes start from, the same for each environment."""

        def of_cell(cell: Any) -> Carry:
            carry = cell.initialize_carry(jax.random.key(0), (1, *self.input_shape))
            return jax.tree.map(lambda x: jnp.broadcast_to(x, (batch_size, *x.shape[1:])), carry)

        return jax.tree.map(of_cell, self.cell)

    def __call__(self, carry: Carry, x: Any, first: Array) -> CarryAndOutput:
        if first.dtype != bool or first.ndim != 2:
            raise ValueError(f"first must be booleans [T, B], got {first.dtype}{list(first.shape)}")
        check_steps(x, first)
        check_carry(carry, self, first.shape[1], "Recurrent")
        initial = self.initial_carry(first.shape[1])
        if not isinstance(self.cell, tuple):
            return _unroll(self.cell, carry, initial, x, first)
        carries = []
        for cell, layer_carry, layer_initial in zip(self.cell, carry, initial, strict=True):
            layer_carry, x = _unroll(cell, layer_carry, layer_initial, x, first)
            carries.append(layer_carry)
        return tuple(carries), x


def _unroll(cell: nn.Module, carry: Carry, initial: Any, x: Any, first: Array) -> CarryAndOutput:
    def step(cell: nn.Module, carry: Carry, x: Any, is_first: Array) -> CarryAndOutput:
        new_carry, y = cell(reset_carry(carry, is_first, initial), *as_arguments(x))
        return jax.tree.map(lambda new, old: new.astype(old.dtype), new_carry, carry), y

    if isinstance(cell, Core):
        return cell.unroll(carry, x, first)
    if cell.is_initializing():  # one step creates the weights, which the scan then only reads
        step(cell, carry, *take((x, first), 0))
    pure_step = _pure(step, cell)
    rngs = {}
    if cell.has_rng(STREAM):
        rngs[STREAM] = jax.random.split(cell.make_rng(STREAM), len(first))

    def step_with_keys(carry: Carry, row: tuple[Any, ...]) -> CarryAndOutput:
        *inputs, own_rngs = row
        return pure_step(carry, *inputs, rngs=own_rngs)

    return jax.lax.scan(step_with_keys, carry, (x, first, rngs))


class _Container(nn.Module):
    layers: Sequence[Any]

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", _adapted(list(self.layers)))
        for layer in self.layers:
            if is_cell(layer) or isinstance(layer, nn.RNN | nn.Bidirectional):
                raise TypeError(
                    f"{type(layer).__name__} cannot reset with episodes: use Recurrent(cell)"
                )
            if isinstance(layer, type) and issubclass(layer, nn.Module):
                raise TypeError(f"a layer must be an instance, such as {layer.__name__}(...)")
            if not callable(layer):
                raise TypeError(f"a layer must be a module or a function, got {layer!r}")
        super().__post_init__()

    @nn.nowrap
    def initial_carry(self, batch_size: int) -> Any:
        """One entry per child, `()` for a feed-forward one; `()` if no child is recurrent."""
        return _joined([initial_carry_of(layer, batch_size) for layer in self.layers])

    @nn.nowrap
    def _carries(self, carry: Carry, first: Array) -> Sequence[Any]:
        if jnp.ndim(first) != 2:
            raise ValueError(f"first must be booleans [T, B], got shape {jnp.shape(first)}")
        check_carry(carry, self, first.shape[1], type(self).__name__)
        return carry or [()] * len(self.layers)


def _joined(carries: Sequence[Carry]) -> Carry:
    return () if all(map(is_empty_carry, carries)) else tuple(carries)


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

    @nn.compact
    def __call__(self, carry: Carry, x: Any, first: Array) -> CarryAndOutput:
        carries, y = call_layers(self, self.layers, self._carries(carry, first), x, first)
        return _joined(carries), y


class Branched(_Container):
    """Layers side by side: each gets the same input, and the output is a tuple."""

    @nn.compact
    def __call__(self, carry: Carry, x: Any, first: Array) -> CarryAndOutput:
        children = zip(self.layers, self._carries(carry, first), strict=True)
        results = [call_alone(self, *child, x, first) for child in children]
        return _joined([carry for carry, _ in results]), tuple(y for _, y in results)


class RecurrentCritic(nn.Module):
    """A critic that takes the action, and whose carry follows the observations alone.

    So the value of another action at one step changes nothing at the later ones.

    Attributes:
        torso: A sequence module, which reads the observation.
        head: Reads its output and the action.
    """

    torso: Sequential
    head: Sequential

    @nn.nowrap
    def initial_carry(self, batch_size: int) -> Any:
        """That of the torso."""
        return self.torso.initial_carry(batch_size)

    def __call__(self, carry: Carry, x: Any, first: Array) -> CarryAndOutput:
        *observation, action = x
        carry, features = self.torso(carry, tuple(observation), first)
        _, value = self.head((), (features, action), first)
        return carry, value
