"""Tasks, models and comparisons that the tests of training share, so that they compile once."""

import functools

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

import rlkit

SHAPE = {"num_envs": 4, "rollout_length": 16, "progress": False}
UPDATE = 64  # steps


def cartpole(suite=""):
    """Under a new policy, some of its episodes fall and some meet the time limit."""
    return rlkit.envs.make(f"{suite}CartPole-v1", max_episode_steps=20)


@functools.cache
def small_model(**options):
    env = cartpole()
    return rlkit.actor_critic(env.observation_space, env.action_space, **{"hidden": 8, **options})


def train(updates, algo=None, env=None, **options):
    """A short run; by default of a small TRPO on the compiled CartPole."""
    algo, env = algo or rlkit.TRPO(small_model()), env or cartpole()
    return rlkit.train(algo, env, steps=updates * UPDATE, **{**SHAPE, **options})


def assert_same(first, second):
    """Two pytrees agree in structure, dtypes and every bit."""
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for (path, a), b in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_array_equal(a, b, err_msg=jax.tree_util.keystr(path), strict=True)


def assert_same_run(first, second):
    assert list(first.history) == list(second.history)
    assert_same((first.state, first.history), (second.state, second.history))


def assert_close(first, second, tolerance=1e-4):
    for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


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
