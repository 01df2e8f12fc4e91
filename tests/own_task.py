"""A user's own module, as the shell and `rlkit.envs.make` name it."""

import gymnasium
import jax
import jax.numpy as jnp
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


class Board(rlkit.envs.CompiledEnv):
    """A 6 x 6 board of codes 0 and 1, with one 2. Each of four steps pays for naming its half."""

    high: int = 255
    action_space = spaces.Discrete(2)

    @property
    def observation_space(self):
        return spaces.Box(0, self.high, (6, 6), np.uint8)

    def at(self, time, key):
        keys = jax.random.split(key)
        cell = jax.random.randint(keys[0], (), 0, 36)
        board = jax.random.bernoulli(keys[1], 0.3, (36,)).astype(np.uint8).at[cell].set(2)
        return (time, cell), board.reshape(6, 6)

    def reset(self, key):
        return self.at(jnp.int32(0), key)

    def step(self, state, action, key):
        time, cell = state
        return *self.at(time + 1, key), jnp.float32(action == cell // 18), time == 3, False
