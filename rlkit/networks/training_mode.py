"""Dropout and batch statistics, which are on in gradient steps and off everywhere else.

A network that has them keeps its state among its weights, under `STATE`, so that the state is
saved, swept and copied with them. Its mode travels with the weights too: `in_training` puts a
random key beside the state. The change of the state comes back as that part of the gradient, and
`apply_gradient` applies it whole. So no loss has to pass a flag, a key or new statistics along.
"""

import contextlib
import contextvars
import dataclasses
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from rlkit.errors import InputError
from rlkit.pytrees import Params

STATE = "mutable_state"
KEY = "mark of training"  # the name of the random key in a state
STREAM = "dropout"  # what Flax's layers call it

_FLAGS = {nn.Dropout: "deterministic", nn.BatchNorm: "use_running_average"}


@dataclasses.dataclass
class Mode:
    """How the network that is being traced is called.

    Attributes:
        is_training: It is in a gradient step.
        used: `[T, B]`, false at padding steps; None if there are none.
        was_read: Some layer has asked for `is_training`.
    """

    is_training: bool = False
    used: Array | None = None
    was_read: bool = False


_MODE: contextvars.ContextVar[Mode] = contextvars.ContextVar("mode")


def current_mode() -> Mode:
    """The mode of the innermost `calling_in`; outside any, that of acting."""
    return _MODE.get(Mode())


def is_training() -> bool:
    """Whether dropout and batch statistics are on, for a layer that has them."""
    mode = current_mode()
    mode.was_read = True
    return mode.is_training


@contextlib.contextmanager
def calling_in(mode: Mode) -> Iterator[None]:
    """Give the mode to each Linen module that takes `training`, and to Flax's own two layers."""
    token = _MODE.set(mode)
    try:
        with nn.intercept_methods(_with_flag):
            yield
    finally:
        _MODE.reset(token)


def _with_flag(method: Any, arguments: Any, named: Any, context: Any) -> Any:
    layer = context.module
    if context.method_name != "__call__":
        return method(*arguments, **named)
    flag = _FLAGS.get(type(layer))
    if flag and getattr(layer, flag) is None and len(arguments) < 2 and named.get(flag) is None:
        named = named | {flag: not is_training()}
    elif lacks("training", layer, *arguments, **named):
        named = named | {"training": is_training()}
    elif current_mode().is_training and lacks("train", layer, *arguments, **named):
        raise InputError(
            f"{type(layer).__name__} takes `train`, which nothing passes, so its batch statistics "
            "would never move: call that parameter `training`"
        )
    return method(*arguments, **named)


def lacks(flag: str, layer: Any, /, *arguments: Any, **named: Any) -> bool:
    """Whether a layer's `__call__` takes the `flag`, and is not given it among these arguments."""
    signature = inspect.signature(type(layer).__call__)
    if flag not in signature.parameters:
        return False
    given = signature.bind_partial(layer, *arguments, **named).arguments
    if jnp.ndim(given.get(flag, False)):
        raise TypeError(f"it got one input too many, in the place of `{flag}`")
    return flag not in given


def in_training(params: Params, key: Array, statistics: bool = True) -> Params:
    """The weights of any networks, marked so that their dropout and batch statistics are on.

    Args:
        params: The weights that a loss is differentiated in.
        key: Each network gets its own from this.
        statistics: False marks only networks without batch statistics. That is for those that a
            loss reads and does not move, which should judge every batch by the same statistics.
    """
    places = itertools.count()

    def has_state(node: Any) -> bool:
        return isinstance(node, dict) and STATE in node

    def marked(node: Any) -> Any:
        if not has_state(node) or (node[STATE] and not statistics):
            return node
        return node | {STATE: node[STATE] | {KEY: jax.random.fold_in(key, next(places))}}

    return jax.tree.map(marked, params, is_leaf=has_state)


def held(params: Params) -> Params:
    """Weights that no gradient reaches, and whose dropout and batch statistics are off."""
    if not isinstance(params, dict):
        return jax.lax.stop_gradient(params)
    return {name: held(part) for name, part in params.items() if name != KEY}


def without_state(gradient: Params) -> Params:
    """A gradient with zeros in place of the changes of state."""
    return with_state_from(optax.tree.zeros_like(gradient), gradient)


def with_state_from(gradient: Params, updates: Params) -> Params:
    """An optimiser's `updates`, in which each state makes the change that `gradient` holds."""

    def chosen(path: Any, change: Array, update: Array) -> Array:
        return change if jax.tree_util.DictKey(STATE) in path else update

    return jax.tree.map_with_path(chosen, gradient, updates)


@jax.custom_vjp
def reporting_change(output: Any, old_state: Any, new_state: Any) -> Any:
    """`output`. The gradient in `old_state` of any loss that depends on it is the change."""
    return output


def _keep_change(output: Any, old_state: Any, new_state: Any) -> tuple[Any, Any]:
    return output, jax.tree.map(jnp.subtract, new_state, old_state)


def _report_change(change: Any, cotangent: Any) -> tuple[Any, Any, None]:
    return cotangent, change, None


reporting_change.defvjp(_keep_change, _report_change)
