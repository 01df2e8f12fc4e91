"""A policy that is called from Python once a step, with as little overhead as JAX allows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.training.runtime.calls import quick


class Choice(NamedTuple):
    """An `Action` without its value, in NumPy arrays."""

    action: np.ndarray
    env_action: np.ndarray
    log_prob: np.ndarray
    carry: Any


Actor = Callable[[tuple[Any, Any, np.ndarray, int]], Choice]


def actor(algo: Algorithm, state: LearnerState, key: Any, deterministic: bool = False) -> Actor:
    """A quick function of the tuple (carry, observation, first, draw). `key` may be its data.

    Calls with the same number `draw` use the same random numbers.
    """
    key = key if isinstance(key, np.ndarray) else jax.random.key_data(key)
    return quick(_choose if deterministic else _explore, (algo, state.for_acting(), key))


def _choose(fixed: Any, inputs: Any, deterministic: bool = True) -> Choice:
    (algo, state, key), (carry, observation, first, draw) = fixed, inputs
    key = jax.random.fold_in(jax.random.wrap_key_data(key), draw)
    chosen = algo.act(state, carry, observation, first, key, deterministic)
    sent = chosen.env_action
    if algo.model.is_continuous:
        # A simulator may crash on NaN, before the caller can name what caused it.
        sent = algo.model.env_action(jnp.where(jnp.isnan(chosen.action), 0, chosen.action))
    return Choice(chosen.action, sent, chosen.log_prob, chosen.carry)


_explore = functools.partial(_choose, deterministic=False)
