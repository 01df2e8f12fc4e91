"""Runs of models whose defaults have changed since format 1. Run it with that release installed."""

import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import rlkit

VECTOR = spaces.Box(-1, 1, (2,), np.float32)
CASES = {
    "privileged": (spaces.Dict({"state": VECTOR, "privileged_state": VECTOR}), {}),
    "stacked": (spaces.Box(0, 255, (2, 3, 8, 8), np.uint8), {"network": "cnn", "channels": (2,)}),
}


class Noise(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), float(action), bool(action), False, {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample()


def algorithm(case):
    space, options = CASES[case]
    return rlkit.A3C(rlkit.actor_critic(space, Noise.action_space, hidden=(4,), **options))


def train(case, steps, out):
    options = {"num_envs": 2, "rollout_length": 4, "resume": True, "progress": False}
    return rlkit.train(
        algorithm(case), lambda: Noise(CASES[case][0]), steps=steps, out=out, **options
    )


if __name__ == "__main__":
    for name in CASES:
        train(name, 8, Path(sys.argv[1]) / name)
