"""The random keys that a run draws. All follow from its seed and the update's number."""

from typing import Any

import jax
import numpy as np
from jax import Array


def seed_key(seed: Any) -> Array:
    """`jax.random.key(seed)`, or one key per seed of a list, with an explicit transfer."""
    return _keys(jax.device_put(np.asarray(seed, np.uint32)))


@jax.jit
def _keys(seeds: Array) -> Array:
    return (jax.vmap(jax.random.key) if seeds.ndim else jax.random.key)(seeds)


def start_keys(key: Array) -> tuple[Array, Array]:
    """The keys for the weights and for the first episodes."""
    keys = jax.random.split(jax.random.fold_in(key, 0))
    return keys[0], keys[1]


def update_keys(key: Array, index: Any, workers: int) -> tuple[Array, Array]:
    """The key of update `index`, and one for each worker's rollout. A resumed run needs no more."""
    keys = jax.random.split(jax.random.fold_in(key, index + 1), 1 + workers)
    return keys[0], keys[1:]


def host_seed(*parts: int) -> int:
    """A first seed for a pool, such that neighbouring `parts` share no episodes."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0] >> 2)
