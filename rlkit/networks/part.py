"""One network of a model, checked against its input and given one calling convention."""

import itertools
from collections.abc import Callable
from typing import Any

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rlkit.errors import InputError, InputTypeError
from rlkit.networks.containers import (
    Branched,
    Sequential,
    call_layer,
    initial_carry_of,
    is_sequence_module,
)
from rlkit.networks.convolution import conv_general_dilated
from rlkit.networks.layers import join
from rlkit.networks.nnx_adapter import as_linen
from rlkit.networks.torsos import CNN, MLP

_NO_STATE = (
    "A policy must give the same output for the same input: remove dropout and batch "
    "statistics, or use LayerNorm"
)


class Part:
    """A module as two pure functions, `init` and `apply`.

    The module gets its input with the structure and shape that it has.

    Args:
        name: What errors call it.
        module: Linen, NNX or a plain function.
        inputs: Shapes and dtypes, with the leading axes `EXAMPLE`.
        check: Raises if the output's shapes are wrong.
        lenient: A module that cannot take its input, such as `nn.Dense` on a `Dict`, gets the
            parts flattened and joined. If it still fails, the user's feed-forward modules in it
            get time and batch as one axis.
    """

    EXAMPLE = (3, 5)  # [T, B], unequal so that a module that mixes them up is found out

    def __init__(
        self, name: str, module: Any, inputs: Any, check: Callable[[Any], None], lenient: bool
    ) -> None:
        module = as_linen(module)
        given = module if isinstance(module, nn.Module) else Sequential([module])
        layouts: list[Callable[[Any], Any]] = [_unchanged, *[list] * (type(inputs) is tuple), join]
        self._inputs = inputs
        errors = []
        attempts = list(itertools.product((_unchanged, _by_rows), layouts))
        for adapt, self._layout in attempts if lenient else attempts[:1]:
            self.module = adapt(given)
            try:
                self.output = jax.eval_shape(self._try)
                check(self.output)
                return
            except Exception as error:  # a user's module can fail in any way
                errors.append(error)
        shapes = jax.tree.map(lambda x: list(x.shape), inputs)
        reasons = "; with that input flattened: ".join(
            dict.fromkeys(map(str, errors[: len(layouts)]))
        )
        kind = InputTypeError if isinstance(errors[0], TypeError) else InputError
        raise kind(
            f"the {name} network ({type(module).__name__}) does not work on an input of shape "
            f"{shapes}, whose first two axes are time and batch: {reasons}"
        ) from errors[0]

    def init(self, key: Array) -> Any:
        """Fresh parameters."""
        variables = nn.init(call_layer, self.module)(key, *self._example())
        if mutable := sorted(set(variables) - {"params"}):
            raise ValueError(f"it has mutable state {mutable}. {_NO_STATE}")
        return variables.get("params", {})

    def apply(self, params: Any, carry: Any, x: Any, first: Array) -> tuple[Any, Any]:
        """The next carry and the output."""
        return _apply(self.module, params, carry, self._layout(x), first)

    def torso_names(self) -> list[str]:
        """What the weights of all but the last layer of a `Sequential` are kept under."""
        if not isinstance(self.module, Sequential) or len(self.module.layers) < 2:
            raise InputError(
                "the policy has no torso: make it a Sequential whose last layer is the head"
            )
        return [f"layers_{index}" for index in range(len(self.module.layers) - 1)]

    def features(self, params: Any, carry: Any, x: Any, first: Array) -> Any:
        """What that last layer reads."""
        count = len(self.torso_names())
        torso = self.module.clone(layers=self.module.layers[:count])
        carry = carry[:-1] if jax.tree.leaves(carry[:-1]) else ()
        return _apply(torso, params, carry, self._layout(x), first)[1]

    def _example(self) -> tuple[Any, Any, Array]:
        x = self._layout(jax.tree.map(jnp.zeros_like, self._inputs))
        return initial_carry_of(self.module, self.EXAMPLE[1]), x, jnp.zeros(self.EXAMPLE, bool)

    def _try(self) -> Any:
        try:
            variables = {"params": self.init(jax.random.key(0))}
            return nn.apply(call_layer, self.module)(variables, *self._example())[1]
        except flax.errors.InvalidRngError as error:
            raise ValueError(f"it draws random numbers, as dropout does. {_NO_STATE}") from error
        except ValueError as error:
            if any(f'Parameter "{flag}"' in str(error) for flag in _TRAINING_FLAGS):
                raise ValueError(f"it has a layer with mutable state. {_NO_STATE}") from error
            raise


def _apply(module: nn.Module, params: Any, *inputs: Any) -> tuple[Any, Any]:
    with nn.intercept_methods(_with_fast_convolution):
        return nn.apply(call_layer, module)({"params": params}, *inputs)


def _with_fast_convolution(method: Any, arguments: Any, named: Any, context: Any) -> Any:
    layer = context.module
    if isinstance(layer, nn.Conv) and layer.scope and layer.conv_general_dilated is None:
        object.__setattr__(layer, "conv_general_dilated", conv_general_dilated)  # a bound copy
    return method(*arguments, **named)


_TRAINING_FLAGS = ("deterministic", "use_running_average")  # of nn.Dropout and nn.BatchNorm


class _Rows(nn.Module):
    """Runs a module that was written for one batch axis, as `x.reshape(len(x), -1)` is."""

    module: nn.Module

    def __call__(self, *inputs: Any) -> Any:
        leading = jax.tree.leaves(inputs)[0].shape[:2]
        outputs = self.module(*jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), inputs))
        return jax.tree.map(lambda y: y.reshape(*leading, *y.shape[1:]), outputs)


def _by_rows(layer: Any) -> Any:
    if isinstance(layer, Sequential | Branched):
        return layer.clone(layers=tuple(map(_by_rows, layer.layers)))
    is_users = isinstance(layer, nn.Module) and not isinstance(layer, MLP | CNN)
    return _Rows(layer) if is_users and not is_sequence_module(layer) else layer


def _unchanged(x: Any) -> Any:
    return x
