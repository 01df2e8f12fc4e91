"""A user's own module, as the shell and `rlkit.envs.make` name it."""

import gymnasium
import numpy as np
from gymnasium import spaces

import rlkit


class Battery(gymnasium.Env):
    """Pays for meeting a demand in watts. With `unit`, the same task has actions in [-1, 1]."""

    def __init__(self, unit=False, hours=24):
        self.unit, self.hours = unit, hours
        self.observation_space = spaces.Dict(
            {"demand": spaces.Box(-2000, 6000, (1,)), "charge": spaces.Box(0, 1, (1,))}
        )
        self.action_space = spaces.Box(-1, 1, (1,)) if unit else spaces.Box(-3000, 7000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.charge = 0, 0.5
        return self.observe(), {}

    def observe(self):
        self.demand = self.np_random.uniform(-2000, 6000)
        return {"demand": np.float32([self.demand]), "charge": np.float32([self.charge])}

    def step(self, action):
        watts = 2000 + 5000 * float(action[0]) if self.unit else float(action[0])
        reward = 1 - abs(watts - self.demand) / 5000
        self.hour, self.charge = self.hour + 1, np.clip(self.charge - watts / 2e5, 0, 1)
        return self.observe(), reward, self.hour == self.hours, False, {"wear": 1.0}


class Shorter(gymnasium.wrappers.TimeLimit):
    def __init__(self, env):
        super().__init__(env, 6)


def short_battery():
    return Battery(hours=3)


def compiled_pole(gravity=9.8):
    return rlkit.envs.make("CartPole-v1", gravity=gravity, max_episode_steps=20)
