"""One network of a model, checked against its input and given one calling convention."""

import functools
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
    call_alone,
    call_layer,
    initial_carry_of,
    is_sequence_module,
)
from rlkit.networks.convolution import conv_general_dilated
from rlkit.networks.layers import join, shapes_of
from rlkit.networks.nnx_adapter import TWIN, as_linen
from rlkit.networks.torsos import CNN, MLP
from rlkit.pytrees import Carry, Params

_TRAINING_FLAGS = ("deterministic", "use_running_average")  # of nn.Dropout and nn.BatchNorm
_NO_STATE = (
    "A policy must give the same output for the same input: remove dropout and batch "
    "statistics, or use LayerNorm"
)


class Part:
    """A module as two pure functions, `init` and `apply`.

    The module gets its input with the structure that it has. The user's layers in it see one
    environment, and if they are feed-forward, one step.

    Args:
        name: What errors call it.
        module: Linen, NNX or a plain function.
        inputs: Shapes and dtypes, with the leading axes `EXAMPLE`.
        check: Raises if the output's shapes are wrong.
        lenient: A module that cannot take its input, such as `nn.Dense` on a `Dict`, gets the
            parts flattened and joined. If it still fails, the user's feed-forward modules in it
            get time and batch as one axis. The names of saved weights depend on this order.
        is_twin: An earlier network is the same module, so this one must start from other weights.
    """

    EXAMPLE = (3, 5)  # [T, B], unequal so that a module that mixes them up is found out

    def __init__(
        self,
        name: str,
        module: Any,
        inputs: Any,
        check: Callable[[Any], None],
        lenient: bool,
        is_twin: bool = False,
    ) -> None:
        module = as_linen(module)
        given = module if isinstance(module, nn.Module) else Sequential([module])
        self._inputs = inputs
        self.is_twin = is_twin
        layouts: list[Callable[[Any], Any]] = [_unchanged, join]
        if type(inputs) is tuple:
            layouts.insert(1, list)  # as one argument, where a tuple is spread over several
        attempts = list(itertools.product([given, _by_rows(given)], layouts))
        if not lenient:
            attempts = attempts[:1]
        errors = []
        for candidate, layout in attempts:
            self.module = candidate
            self._layout = layout
            try:
                self.output = jax.eval_shape(functools.partial(self._try, check))
            except Exception as error:  # noqa: BLE001 (a user's module may raise anything)
                errors.append(error)
            else:
                carry = jax.eval_shape(lambda: initial_carry_of(self.module, 1))
                self.is_recurrent = bool(jax.tree.leaves(carry))
                return
        shapes = shapes_of(inputs)
        messages = dict.fromkeys(map(str, errors[: len(layouts)]))
        reasons = "; with that input flattened: ".join(messages)
        kind = InputTypeError if isinstance(errors[0], TypeError) else InputError
        raise kind(
            f"the {name} network ({type(module).__name__}) does not work on an input of shape "
            f"{shapes}, whose first two axes are time and batch: {reasons}"
        ) from errors[0]

    def init(self, key: Array) -> Any:
        """Fresh parameters."""
        _, params = self._initialized(key)
        return params

    def has_random_weights(self) -> bool:
        """Whether `init` gives other weights for another key, or there are none."""

        def for_two_keys() -> Any:
            return jax.vmap(self.init, out_axes=None)(jax.random.split(jax.random.key(0)))

        try:
            return not jax.tree.leaves(jax.eval_shape(for_two_keys))
        except ValueError:  # vmap's answer to a result that depends on the mapped key
            return True

    def apply(self, params: Params, carry: Carry, x: Any, first: Array) -> tuple[Any, Any]:
        """The next carry and the output."""
        return _apply(self.module, params, carry, self._layout(x), first)

    def torso_names(self) -> list[str]:
        """What the weights of all but the last layer of a `Sequential` are kept under."""
        if not isinstance(self.module, Sequential) or len(self.module.layers) < 2:
            raise InputError(
                "the policy has no torso: make it a Sequential whose last layer is the head"
            )
        return [f"layers_{index}" for index in range(len(self.module.layers) - 1)]

    def features(self, params: Params, carry: Carry, x: Any, first: Array) -> Any:
        """The output of all but the last layer of a `Sequential`."""
        count = len(self.torso_names())
        torso = self.module.clone(layers=self.module.layers[:count])
        carry = carry[:-1] if jax.tree.leaves(carry[:-1]) else ()
        _, features = _apply(torso, params, carry, self._layout(x), first)
        return features

    def _example(self) -> tuple[Any, Any, Array]:
        x = self._layout(jax.tree.map(jnp.zeros_like, self._inputs))
        return initial_carry_of(self.module, self.EXAMPLE[1]), x, jnp.zeros(self.EXAMPLE, bool)

    def _initialized(self, key: Array) -> tuple[Any, Any]:
        """The output on the whole example at once, and the parameters."""
        keys = {"params": key}
        if self.is_twin:
            keys[TWIN] = key
        initialize = nn.init_with_output(call_layer, self.module)
        (_, output), variables = initialize(keys, *self._example())
        mutable = sorted(set(variables) - {"params"})
        if mutable:
            raise ValueError(f"it has mutable state {mutable}. {_NO_STATE}")
        return output, variables.get("params", {})

    def _try(self, check: Callable[[Any], None]) -> Any:
        """The output. One step alone could not show which axes the module takes for the batch."""
        try:
            whole, params = self._initialized(jax.random.key(0))
            _, output = nn.apply(_call, self.module)({"params": params}, *self._example())
        except flax.errors.InvalidRngError as error:
            raise ValueError(f"it draws random numbers, as dropout does. {_NO_STATE}") from error
        except ValueError as error:
            if any(f'Parameter "{flag}"' in str(error) for flag in _TRAINING_FLAGS):
                raise ValueError(f"it has a layer with mutable state. {_NO_STATE}") from error
            raise
        check(jax.eval_shape(_unchanged, whole))
        shapes = [jnp.shape(y) for y in jax.tree.leaves(whole)]
        if shapes != [jnp.shape(y) for y in jax.tree.leaves(output)]:
            raise ValueError(
                "it must treat each step alone and give each an output of its own, "
                f"[T, B, ...], got the shapes {shapes}"
            )
        return output


def _call(module: nn.Module, *inputs: Any) -> tuple[Any, Any]:
    return call_alone(module, module, *inputs)


def _apply(module: nn.Module, params: Params, *inputs: Any) -> tuple[Any, Any]:
    with nn.intercept_methods(_with_fast_convolution):
        return nn.apply(_call, module)({"params": params}, *inputs)


def _with_fast_convolution(method: Any, arguments: Any, named: Any, context: Any) -> Any:
    """Call a copy of each `nn.Conv` that has the same weights and rlkit's own convolution."""
    layer = context.module
    is_convolution = isinstance(layer, nn.Conv) and context.method_name == "__call__"
    if not is_convolution or not layer.scope or layer.conv_general_dilated is not None:
        return method(*arguments, **named)
    fast = layer.copy(parent=None, conv_general_dilated=conv_general_dilated)
    return fast.apply(layer.variables, *arguments, **named)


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
