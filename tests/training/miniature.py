"""Runs small enough to compile quickly, and of one shape, so that they share their compilations.

The loop and the drivers are tested with A2C, whose update is the quickest to compile. A test
that needs a program of its own, and no learning, takes `Tally`.
"""

import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import rlkit
from rlkit.networks.observations import map_normalizers
from rlkit.normalization import Normalizer

SHAPE = {"num_envs": 4, "rollout_length": 16}
UPDATE = 64  # steps
SETTINGS = {
    "TRPO": {"cg_iterations": 3, "damping": 0.1, "value_minibatch_size": 32},
    "A3C": {},
    "PPO": {"epochs": 2, "minibatches": 2},
    "ReplayA3C": {"capacity": 128, "batch_size": 16},
}


def cartpole(suite=""):
    """Under a new policy, some of its episodes fall and some meet the time limit."""
    return rlkit.envs.make(f"{suite}CartPole-v1", max_episode_steps=20)


ENV = cartpole()


@functools.cache
def small_model(**options):
    options = {"hidden": 8, "head_scale": 1.0, **options}
    return rlkit.actor_critic(ENV.observation_space, ENV.action_space, **options)


@functools.cache
def algorithm(name="A3C", network="mlp"):
    """Its learning rate is constant, so a short run is the beginning of a longer one."""
    model = small_model(network=network)
    return getattr(rlkit, name)(model, learning_rate=0.01, schedule="constant", **SETTINGS[name])


class Tally(rlkit.Algorithm):
    """Learns nothing. Its `extra` sums the log-probabilities, so every real step shows in it."""

    def init_extra(self, params):
        return jnp.float32(0)

    def update(self, state, trajectory, key):
        total = jnp.where(trajectory.valid, trajectory.log_prob, 0).sum()
        return state.replace(updates=state.updates + 1, extra=state.extra + total), {}


def tally():
    return Tally(small_model())


def train(updates=3, algo=None, env=ENV, **options):
    options = SHAPE | {"progress": False} | options
    return rlkit.train(algo or algorithm(), env, steps=updates * UPDATE, **options)


def sweep(grid, algo=None, env=ENV, updates=3, **options):
    options = SHAPE | {"seeds": 1, "steps": updates * UPDATE, "progress": False} | options
    return rlkit.sweep(algo or algorithm(), env, grid, **options)


def assert_same(first, second):
    """Two pytrees agree in structure, dtypes and every bit."""
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for (path, a), b in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_array_equal(a, b, err_msg=jax.tree_util.keystr(path), strict=True)


def assert_close(got, expected, tolerance=1e-4):
    def compare(path, a, b):
        a, b = (np.asarray(x, np.float64) for x in (a, b))
        np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=jax.tree_util.keystr(path))

    def whole(x):
        """A statistic's remainder is rounding, which means nothing apart from the statistic."""
        if not isinstance(x, Normalizer):
            return x
        parts = ("count", "mean", "var")
        return {name: getattr(x, name) + getattr(x, f"{name}_remainder") for name in parts}

    jax.tree.map_with_path(compare, map_normalizers(whole, got), map_normalizers(whole, expected))


def assert_same_run(got, expected):
    assert len(expected.history["step"]) and list(got.history) == list(expected.history)
    assert_same((got.state, got.history), (expected.state, expected.history))


def assert_close_run(got, expected, tolerance=1e-4):
    assert len(expected.history["step"])
    assert_close((got.state, got.history), (expected.state, expected.history), tolerance)


def distance(a, b):
    """The largest difference between two like pytrees."""
    return max(jax.tree.leaves(jax.tree.map(lambda x, y: np.abs(np.subtract(x, y)).max(), a, b)))


class Scripted(gymnasium.Env):
    """CartPole's spaces, random observations and episodes of 5 steps that pay the action.

    `event(step)` runs before each step, and may return `{"reward": ...}` or `{"observation": ...}`.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, event=lambda step: None):
        self.event, self.steps, self.time = event, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.normal(size=4), {}

    def step(self, action):
        self.steps, self.time = self.steps + 1, self.time + 1
        result = {"observation": self.np_random.normal(size=4), "reward": float(action)}
        result |= self.event(self.steps) or {}
        return result["observation"], result["reward"], self.time == 5, False, {}
