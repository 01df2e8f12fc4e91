"""Torsos with dropout and batch statistics, as users write them."""

import flax.linen as nn
import jax
from flax import nnx


class LinenTorso(nn.Module):
    @nn.compact
    def __call__(self, x, training):
        x = nn.BatchNorm(use_running_average=not training)(nn.Dense(8, use_bias=False)(x))
        return nn.Dropout(0.1, deterministic=not training)(nn.relu(x))


class NNXTorso(nnx.Module):
    """For CartPole."""

    def __init__(self, rngs):
        self.linear = nnx.Linear(4, 8, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(8, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x, training):
        x = self.norm(self.linear(x), use_running_average=not training)
        return self.dropout(nnx.relu(x), deterministic=not training)


def running_means(params):
    leaves = jax.tree.leaves_with_path(params)
    return [x for path, x in leaves if "mean" in jax.tree_util.keystr(path)]
