"""Random weights without compiling an initialiser."""

import jax
import numpy as np

from rlkit.networks.observations import map_normalizers


def random_weights(init, *arguments):
    """Arrays shaped like the result of `init(key, *arguments)`."""
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(init, jax.random.key(0), *arguments)
    return jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), shapes)


def unit_statistics(model):
    """A normaliser that leaves observations as they are. A fresh one would hide them."""

    def measured(fresh):
        return fresh.replace(count=fresh.count + 1)

    return map_normalizers(measured, model.encoder.initial_normalizer())


def shapes_of(tree):
    """The shapes of the leaves, sorted."""
    return sorted(x.shape for x in jax.tree.leaves(tree))
