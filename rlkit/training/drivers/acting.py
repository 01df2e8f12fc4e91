"""A policy that is called from Python once a step, with as little overhead as JAX allows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.training.runtime.xla import acting_device


class Choice(NamedTuple):
    """An `Action` without its value, in NumPy arrays."""

    action: np.ndarray
    env_action: np.ndarray
    log_prob: np.ndarray
    carry: Any


Actor = Callable[[Any, Any, np.ndarray, np.uint32], Choice]


def actor(algo: Algorithm, state: LearnerState, key: Any, deterministic: bool = False) -> Actor:
    """A quick `(carry, observation, first, step) -> Choice`. `key` may be a key's data.

    A call costs microseconds for each Python-level node of its arguments, so what stays fixed
    over a rollout is flattened once.
    """
    leaves, structure = jax.tree.flatten((algo, state.for_acting()))
    act = _flat_act(structure, deterministic)
    key = key if isinstance(key, np.ndarray) else jax.random.key_data(key)
    leaves, key = jax.device_put(jax.device_get((leaves, key)), acting_device())

    def call(carry: Any, observation: Any, first: np.ndarray, step: np.uint32) -> Choice:
        *chosen, carry = act(leaves, key, _on_host(carry), observation, first, step)
        return Choice._make([*map(np.asarray, chosen), _on_host(carry)])

    if jax.sharding.get_abstract_mesh().empty:
        return call

    def call_without_mesh(*arguments: Any) -> Choice:  # the acting device is in no user's mesh
        with jax.set_mesh(None):
            return call(*arguments)

    return call_without_mesh


def _on_host(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)


@functools.lru_cache(maxsize=64)
def _flat_act(structure: Any, deterministic: bool) -> Callable[..., Any]:
    def act(leaves: Any, key: Array, carry: Any, observation: Any, first: Any, step: Any) -> Any:
        algo, state = structure.unflatten(leaves)
        key = jax.random.fold_in(jax.random.wrap_key_data(key), step)
        chosen = algo.act(state, carry, observation, first, key, deterministic)
        sent = chosen.env_action
        if algo.model.is_continuous:
            # A simulator may crash on NaN, before the caller can name what caused it.
            sent = algo.model.env_action(jnp.where(jnp.isnan(chosen.action), 0, chosen.action))
        return chosen.action, sent, chosen.log_prob, chosen.carry

    return jax.jit(act)
