"""Small policies and data for the tests of `rlkit.optim`."""

import jax.numpy as jnp
import numpy as np

from rlkit.distributions import Categorical, Gaussian

ROWS = 7


def draw(seed):
    """Weights, and a batch of observations `x` and advantages for each of 3 actions."""
    rng = np.random.default_rng(seed)
    params = {"hidden": rng.normal(size=(2, 3)), "out": rng.normal(size=(3, 3))}
    batch = {"x": rng.normal(size=(ROWS, 2)), "advantage": rng.normal(size=(ROWS, 3))}
    return tuple({k: v.astype(np.float32) for k, v in tree.items()} for tree in (params, batch))


def softmax_policy(params, batch, layer=lambda x: x):
    return Categorical(layer(jnp.tanh(batch["x"] @ params["hidden"])) @ params["out"])


def gaussian_policy(params, batch):
    y = jnp.tanh(batch["x"] @ params["hidden"]) @ params["out"]
    return Gaussian(y[:, :2], 0.3 * y[:, 2:] * jnp.ones((1, 2)))


def expected_advantage(distribution, batch):
    gains = (distribution.probs * batch["advantage"]).sum(-1)
    kept = batch.get("kept", np.ones(len(gains), bool))
    return jnp.where(kept, gains, 0).sum() / kept.sum()  # 0 / 0 if no row is kept


def numpy_probs(params, batch):
    """`softmax_policy` in float64."""
    hidden, out = (np.asarray(params[name], np.float64) for name in ("hidden", "out"))
    weights = np.exp(np.tanh(batch["x"] @ hidden) @ out)
    return weights / weights.sum(-1, keepdims=True)
