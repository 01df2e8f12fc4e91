"""A task that needs memory, and one that needs hindsight."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import rlkit
from rlkit.envs.tasks.classic import Pendulum


class PendulumNoVelocity(Pendulum):
    """Only the cosine and the sine of the angle are observed."""

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, key: jax.Array) -> tuple[Any, jax.Array]:
        state, observation = super().reset(key)
        return state, observation[:2]

    def step(self, state: Any, action: jax.Array, key: jax.Array) -> Any:
        state, observation, *rest = super().step(state, action, key)
        return state, observation[:2], *rest


class BitFlipping(rlkit.envs.CompiledEnv):
    """Flip one bit a step, until all match a goal or there have been as many steps as bits."""

    bits: int = 15

    @property
    def observation_space(self) -> spaces.Dict:
        flags = spaces.MultiBinary(self.bits)
        return spaces.Dict(achieved_goal=flags, desired_goal=flags)

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(self.bits)

    def compute_terminated(self, achieved: Any, desired: Any, info: Any) -> Any:
        return (achieved == desired).all(-1)

    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> Any:
        return self.compute_terminated(achieved, desired, info) - 1.0

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        achieved, desired = jax.random.bernoulli(key, shape=(2, self.bits)).astype(jnp.int8)
        observation = {"achieved_goal": achieved, "desired_goal": desired}
        return (observation, jnp.int32(0)), observation

    def step(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, ...]:
        before, time = state
        achieved = before["achieved_goal"] ^ jax.nn.one_hot(action, self.bits, dtype=jnp.int8)
        observation = before | {"achieved_goal": achieved}
        goals = achieved, before["desired_goal"], {}
        is_success = self.compute_terminated(*goals)
        endings = is_success, time + 1 >= self.bits
        logs = {"is_success": jnp.float32(is_success)}
        return (observation, time + 1), observation, self.compute_reward(*goals), *endings, logs


class Reaching(rlkit.envs.CompiledEnv):
    """Move a point to within 0.05 of a goal, in episodes of 50 steps. The reward is in NumPy."""

    @property
    def observation_space(self) -> spaces.Dict:
        place = spaces.Box(-1, 1, (2,))
        return spaces.Dict(achieved_goal=place, desired_goal=place)

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-0.1, 0.1, (2,))

    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> Any:
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.05) - 1.0

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        achieved, desired = jax.random.uniform(key, (2, 2), minval=-1)
        observation = {"achieved_goal": achieved, "desired_goal": desired}
        return (observation, jnp.int32(0)), observation

    def step(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, ...]:
        before, time = state
        achieved = jnp.clip(before["achieved_goal"] + action, -1, 1)
        observation = before | {"achieved_goal": achieved}
        reward = (jnp.linalg.norm(achieved - before["desired_goal"]) < 0.05) - 1.0
        return (observation, time + 1), observation, reward, jnp.bool_(False), time + 1 >= 50
