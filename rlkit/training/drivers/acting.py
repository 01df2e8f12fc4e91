"""A policy that is called from Python once a step, with as little overhead as JAX allows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import partial_eval

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.descriptions.values import is_key
from rlkit.runtime.calls import quick


class Choice(NamedTuple):
    """An `Action` without its value, in NumPy arrays."""

    action: np.ndarray
    env_action: Any
    log_prob: np.ndarray
    carry: Any


Actor = Callable[[tuple[Any, Any, np.ndarray, int]], Choice]


def actor(algo: Algorithm, state: LearnerState, key: Any, deterministic: bool = False) -> Actor:
    """A quick function of the tuple (carry, observation, first, draw). `key` may be its data.

    Calls with the same number `draw` use the same random numbers.
    """
    key = key if isinstance(key, np.ndarray) else jax.random.key_data(key)
    return quick(_choose if deterministic else _explore, (algo, state.for_acting(), key))


def without_unread(algo: Algorithm, state: LearnerState) -> LearnerState:
    """`state` with a shape for each array that exploring does not read, such as a target's."""
    observation = algo.model.encoder.example(1)
    carry = jax.eval_shape(lambda: algo.initial_carry(1))
    inputs = carry, observation, np.ones(1, bool), np.uint32(0)
    key_data = jax.eval_shape(lambda: jax.random.key_data(jax.random.key(0)))
    program = _traceable.trace(state, algo, key_data, inputs).jaxpr.jaxpr
    _, reads = partial_eval.dce_jaxpr(program, [True] * len(program.outvars))
    is_read = iter(reads)  # the leaves of the state come first
    return jax.tree.map(
        lambda x: x if next(is_read) or is_key(x) else jax.ShapeDtypeStruct(x.shape, x.dtype), state
    )


def with_zeros(state: LearnerState) -> LearnerState:
    """`state` with zeros in place of each shape, such as those that `without_unread` leaves."""
    return jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype) if isinstance(x, jax.ShapeDtypeStruct) else x, state
    )


@jax.jit
def _traceable(state: LearnerState, algo: Algorithm, key_data: Any, inputs: Any) -> Choice:
    return _explore((algo, state, key_data), inputs)


def _choose(fixed: Any, inputs: Any, deterministic: bool = True) -> Choice:
    algo, state, key = fixed
    carry, observation, first, draw = inputs
    key = jax.random.fold_in(jax.random.wrap_key_data(key), draw)
    chosen = algo.act(state, carry, observation, first, key, deterministic)
    sent = chosen.env_action
    if algo.model.is_continuous:
        # A simulator may crash on NaN, before the caller can name what caused it.
        sent = algo.model.env_action(jnp.where(jnp.isnan(chosen.action), 0, chosen.action))
    return Choice(chosen.action, sent, chosen.log_prob, chosen.carry)


_explore = functools.partial(_choose, deterministic=False)
