"""Runs small enough to compile quickly, and alike enough to share their compilations."""

import functools

import jax
import numpy as np

import rlkit

ENV = rlkit.envs.make("CartPole-v1", max_episode_steps=12)  # both kinds of ending, and soon
SHAPE = {"num_envs": 8, "rollout_length": 8}
UPDATE = 64  # steps
SETTINGS = {
    "TRPO": {"cg_iterations": 3, "damping": 0.1, "value_minibatch_size": 32},
    "A3C": {},
    "PPO": {"epochs": 2, "minibatches": 2},
    "ReplayA3C": {"capacity": 128, "batch_size": 16},
}


@functools.cache
def algorithm(name="A3C", network="mlp"):
    spaces = ENV.observation_space, ENV.action_space
    model = rlkit.actor_critic(*spaces, network=network, hidden=(6,), head_scale=1.0)
    return getattr(rlkit, name)(model, learning_rate=0.01, **SETTINGS[name])


def train(algo, env=ENV, updates=3, **options):
    return rlkit.train(algo, env, steps=updates * UPDATE, **SHAPE | {"progress": False} | options)


def sweep(algo, grid, env=ENV, updates=3, **options):
    options = SHAPE | {"seeds": 1, "steps": updates * UPDATE, "progress": False} | options
    return rlkit.sweep(algo, env, grid, **options)


def assert_close(got, expected, tolerance=1e-4):
    """Two like pytrees agree. A tolerance of 0 asks for equal bits."""

    def compare(path, a, b):
        a, b = (np.asarray(x, np.float64) for x in (a, b))
        np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=jax.tree_util.keystr(path))

    jax.tree.map_with_path(compare, got, expected)


def assert_same_run(got, expected, tolerance=1e-4):
    assert len(expected.history["step"])
    assert_close((got.state, got.history), (expected.state, expected.history), tolerance)


def distance(a, b):
    """The largest difference between two like pytrees."""
    return max(jax.tree.leaves(jax.tree.map(lambda x, y: np.abs(np.subtract(x, y)).max(), a, b)))
