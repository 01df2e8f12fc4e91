"""Small environments and helpers that the environment tests share."""

import importlib
import os

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import rlkit


def check_trains(name, **model_options):
    """Two small updates through `train` take real steps and move the weights."""
    env = rlkit.envs.make(name)
    model = rlkit.actor_critic(env.observation_space, env.action_space, **model_options)
    states = []
    run = rlkit.train(
        rlkit.A3C(model),
        env,
        steps=16,
        num_envs=2,
        rollout_length=4,
        progress=False,
        callback=lambda run: states.append(run.state),
    )
    assert run.history["step"][-1] >= 14 and run.history["finite"].all()
    before, after = (jax.tree.leaves(state.params["value"]) for state in states)
    assert any((a != b).any() for a, b in zip(before, after, strict=True))


def require(module):
    """Skip without an optional suite, unless RLKIT_REQUIRE_SUITES says that it must be there."""
    if os.environ.get("RLKIT_REQUIRE_SUITES"):
        return importlib.import_module(module)
    return pytest.importorskip(module)


def random_actions(env, steps, size, seed=0):
    """`[steps, size, ...]`, in the dtypes that JAX would give."""
    env.action_space.seed(seed)
    actions = np.array([[env.action_space.sample() for _ in range(size)] for _ in range(steps)])
    return actions.astype(np.float32 if actions.dtype.kind == "f" else np.int32)


class Counter(gymnasium.Env):
    """Observes `[episode, time]` in one reused buffer, and pays the time."""

    def __init__(self, length=3, cut=False, action_space=None):
        self.observation_space = spaces.Box(0, np.inf, (2,), np.float64)
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.length, self.cut = length, cut
        self.buffer, self.received, self.is_closed = np.zeros(2), [], False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[:] = (0 if seed is not None else self.buffer[0] + 1), 0
        return self.buffer, {}

    def step(self, action):
        self.received.append(action)
        self.buffer[1] += 1
        ended = bool(self.buffer[1] >= self.length)
        return self.buffer, float(self.buffer[1]), ended and not self.cut, ended and self.cut, {}

    def close(self):
        self.is_closed = True
