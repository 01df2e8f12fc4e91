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
from rlkit.networks.carries import CarryAndOutput
from rlkit.networks.containers import (
    Branched,
    Sequential,
    call_alone,
    call_layer,
    initial_carry_of,
    is_recurrent,
    is_sequence_module,
)
from rlkit.networks.convolution import with_fast_convolution
from rlkit.networks.layers import join, shapes_of
from rlkit.networks.network import Network
from rlkit.networks.nnx_adapter import TWIN, as_linen
from rlkit.networks.torsos import CNN, MLP
from rlkit.networks.training_mode import (
    KEY,
    STATE,
    STREAM,
    Mode,
    calling_in,
    in_training,
    reporting_change,
)
from rlkit.pytrees import Carry, Params

EXAMPLE = (3, 5)  # [T, B], unequal so that a module that mixes them up is found out

_ALWAYS_ON = (
    "Dropout and batch statistics must be off in acting: give the module's __call__ an argument "
    "`training`, and turn them on only with that. A recurrent layer can hold no batch statistics"
)


class Part:
    """A module as two pure functions, `init` and `apply`.

    The module gets its input with the structure that it has. The user's layers in it see one
    environment, and if they are feed-forward, one step.

    Args:
        name: What errors call it.
        network: As its user declared it.
        inputs: Shapes and dtypes, with the leading axes `EXAMPLE`.
        check: Raises if the output's shapes are wrong.
        lenient: A module that cannot take its input, such as `nn.Dense` on a `Dict`, gets the
            parts flattened and joined. If it still fails, the user's feed-forward modules in it
            get time and batch as one axis. The names of saved weights depend on this order.
        is_twin: An earlier network is the same module, so this one must start from other weights.

    Attributes:
        module: The network's, as a Linen module that takes these inputs.
        output: Its shapes and dtypes for them.
        has_statistics: It has a state, such as batch statistics.
    """

    def __init__(
        self,
        name: str,
        network: Network,
        inputs: Any,
        check: Callable[[Any], None],
        lenient: bool,
        is_twin: bool,
    ) -> None:
        self.network = network
        self.is_twin = is_twin
        self._inputs = inputs
        module = as_linen(network.module)
        given = module if isinstance(module, nn.Module) else Sequential([module])
        layouts: list[Callable[[Any], Any]] = [_unchanged, join]
        if type(inputs) is tuple:
            layouts.insert(1, list)  # as one argument, where a tuple is spread over several
        attempts = list(itertools.product([given, _by_rows(given)], layouts))
        if not lenient:
            del attempts[1:]
        errors = []
        for attempt in attempts:
            self.module, self._layout = attempt
            try:
                self.output, self._shapes = jax.eval_shape(lambda: self._try(check))
            except Exception as error:  # noqa: BLE001 (a user's module may raise anything)
                errors.append(error)
            else:
                self.is_recurrent = is_recurrent(self.module)
                self.has_statistics = bool(self._shapes.get(STATE))
                return
        messages = dict.fromkeys(map(str, errors[: len(layouts)]))
        reasons = "; with that input flattened: ".join(messages)
        kind = InputTypeError if isinstance(errors[0], TypeError) else InputError
        raise kind(
            f"the {name} network ({type(module).__name__}) does not work on an input of shape "
            f"{shapes_of(inputs)}, whose first two axes are time and batch: {reasons}"
        ) from errors[0]

    def init(self, key: Array) -> Params:
        """Fresh parameters, with the state if the module has dropout or batch statistics."""
        _, params = self._initialized(key)
        return params

    def has_random_weights(self) -> bool:
        """Whether `init` gives other weights for another key, or there are none."""
        return not jax.tree.leaves(self._shapes) or _depends_on_key(self.init)

    def varies_in_training(self) -> bool:
        """Whether it has batch statistics or draws random numbers."""

        def output_for(key: Array) -> Any:
            return self._on_example(in_training(jax.tree.map(jnp.zeros_like, self._shapes), key))

        return self.has_statistics or (STATE in self._shapes and _depends_on_key(output_for))

    def apply(
        self, params: Params, carry: Carry, x: Any, first: Array, used: Array | None
    ) -> CarryAndOutput:
        """The next carry and the output. Only steps that are `used` enter batch statistics."""
        return _apply(self.module, params, used, carry, self._layout(x), first)

    def torso_names(self) -> list[str]:
        """What the weights of all but the last layer of a `Sequential` are kept under."""
        if not isinstance(self.module, Sequential) or len(self.module.layers) < 2:
            raise InputError(
                "the policy has no torso: make it a Sequential whose last layer is the head"
            )
        return [f"layers_{index}" for index in range(len(self.module.layers) - 1)]

    def features(self, params: Params, carry: Carry, x: Any, first: Array, used: Any) -> Any:
        """The output of all but the last layer of a `Sequential`."""
        torso = self.module.clone(layers=self.module.layers[: len(self.torso_names())])
        carry = carry[:-1] if jax.tree.leaves(carry[:-1]) else ()
        _, features = _apply(torso, params, used, carry, self._layout(x), first)
        return features

    def _example(self) -> tuple[Carry, Any, Array]:
        x = self._layout(jax.tree.map(jnp.zeros_like, self._inputs))
        return initial_carry_of(self.module, EXAMPLE[1]), x, jnp.zeros(EXAMPLE, bool)

    def _on_example(self, params: Params) -> Any:
        _, output = _apply(self.module, params, None, *self._example())
        return output

    def _initialized(self, key: Array) -> tuple[Any, Params]:
        """The output on the whole example at once, and the parameters."""
        keys = {"params": key, TWIN: key} if self.is_twin else key
        mode = Mode()
        with calling_in(mode):
            (_, output), made = nn.init_with_output(call_layer, self.module)(keys, *self._example())
        state: dict[str, Any] = dict(made)
        params = state.pop("params", {})
        if any(jnp.result_type(x).kind in "biu" for x in jax.tree.leaves(state)):
            raise ValueError(f"its mutable state {sorted(state)} must hold only floats")
        return output, params | {STATE: state} if mode.was_read or state else params

    def _try(self, check: Callable[[Any], None]) -> tuple[Any, Params]:
        """The output and the weights. One step alone could not show which axes are the batch."""
        whole, params = self._initialized(jax.random.key(0))
        try:
            output = self._on_example(params)
            if STATE in params:
                self._on_example(in_training(params, jax.random.key(0)))
        except flax.errors.InvalidRngError as error:
            raise ValueError(f"it draws random numbers. {_ALWAYS_ON}") from error
        except flax.errors.ModifyScopeVariableError as error:
            raise ValueError(f"it changes its mutable state. {_ALWAYS_ON}") from error
        check(jax.eval_shape(_unchanged, whole))
        shapes = shapes_of(jax.tree.leaves(whole))
        if shapes != shapes_of(jax.tree.leaves(output)):
            raise ValueError(
                "it must treat each step alone and give each an output of its own, "
                f"[T, B, ...], got the shapes {shapes}"
            )
        return output, params


def _depends_on_key(f: Callable[[Array], Any]) -> bool:
    try:
        jax.eval_shape(lambda: jax.vmap(f, out_axes=None)(jax.random.split(jax.random.key(0))))
    except ValueError:  # vmap's answer to a result that depends on the mapped key
        return True
    return False


def _call(module: nn.Module, *inputs: Any) -> CarryAndOutput:
    return call_alone(module, module, *inputs)


def _apply(module: nn.Module, params: Params, used: Array | None, *inputs: Any) -> CarryAndOutput:
    """The next carry and the output, in the mode that the weights are marked with."""
    weights = dict(params)
    state = dict(weights.pop(STATE, {}))
    key = state.pop(KEY, None)
    variables = {"params": weights, **jax.lax.stop_gradient(state)}
    mode = Mode(is_training=key is not None, used=used)
    with calling_in(mode), nn.intercept_methods(with_fast_convolution):
        if not mode.is_training:
            return nn.apply(_call, module)(variables, *inputs)
        call = nn.apply(_call, module, mutable=list(state))
        results, new_state = call(variables, *inputs, rngs={STREAM: key})
    return reporting_change(results, state, jax.lax.stop_gradient(new_state))


class _Rows(nn.Module):
    """Runs a module that was written for one batch axis, as `x.reshape(len(x), -1)` is."""

    module: nn.Module

    def __call__(self, *inputs: Any) -> Any:
        leading = jax.tree.leaves(inputs)[0].shape[:2]
        outputs = self.module(*jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), inputs))
        return jax.tree.map(lambda y: y.reshape(leading + y.shape[1:]), outputs)


def _by_rows(layer: Any) -> Any:
    if isinstance(layer, Sequential | Branched):
        return layer.clone(layers=tuple(map(_by_rows, layer.layers)))
    is_users = isinstance(layer, nn.Module) and not isinstance(layer, MLP | CNN)
    return _Rows(layer) if is_users and not is_sequence_module(layer) else layer


def _unchanged(x: Any) -> Any:
    return x
