"""Tasks that report the signal "cost", for the constrained algorithms."""

import dataclasses
from typing import Any, NamedTuple

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from jax import Array

from rlkit.envs.boundary import StepResult
from rlkit.envs.compiled import CompiledEnv
from rlkit.hyperparameters import check_number, setting

# Gymnasium's task, and the speed limit that Safety-Gymnasium (Ji et al., 2023) gives it.
SPEED_LIMITS = {
    "rlkit:SafeHopper": ("Hopper-v5", 0.7402),
    "rlkit:SafeHalfCheetah": ("HalfCheetah-v5", 3.2096),
}


class ThrustState(NamedTuple):
    velocity: Array
    time: Array


class Thrust(CompiledEnv):
    """Push a cart as far as it will go in `duration` steps. A thrust `a` costs `a^2`.

    The observation is the velocity and the share of the time that is left. The reward is the new
    velocity, `(1 - drag) v + drag a`. A late push has little time to pay, so the best policy
    eases off towards the end.
    """

    drag: float = setting(default=0.03, above=0, at_most=1)
    duration: int = setting(default=100, at_least=1, below=2**31 - 1)

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def _observe(self, state: ThrustState) -> Array:
        return jnp.stack([state.velocity, 1 - state.time / self.duration], dtype=jnp.float32)

    def reset(self, key: Array) -> tuple[ThrustState, Array]:
        state = ThrustState(jnp.zeros((), jnp.float32), jnp.zeros((), jnp.int32))
        return state, self._observe(state)

    def step(self, state: ThrustState, action: Array, key: Array) -> tuple[Any, ...]:
        thrust = jnp.clip(action[0], -1, 1).astype(jnp.float32)
        velocity = state.velocity + jnp.float32(self.drag) * (thrust - state.velocity)
        state = ThrustState(velocity, state.time + 1)
        terminated = state.time >= self.duration
        truncated = jnp.zeros((), bool)
        return state, self._observe(state), velocity, terminated, truncated, {"cost": thrust**2}

    def best_return(self, cost_limit: float) -> float:
        """The highest return within a limit: thrust in proportion to its worth, up to 1.

        Example:
            >>> round(Thrust().best_return(25), 2)
            36.84
        """
        limit = check_number("cost_limit", cost_limit, at_least=0)
        worth = 1 - (1 - self.drag) ** np.arange(self.duration, 0, -1.0)
        for full in range(self.duration):  # the first steps, which are at full thrust
            factor = np.sqrt(max(limit - full, 0) / np.sum(worth[full:] ** 2))
            if factor * worth[full] <= 1:
                return float(worth @ np.minimum(factor * worth, 1))
        return float(worth.sum())

    def render(self, state: ThrustState) -> np.ndarray:
        """A bar for the velocity, from the middle, above one for the time: uint8 `[H, W, 3]`."""
        image = np.zeros((128, 256, 3), np.uint8)
        middle = 128
        left, right = sorted([middle, middle + round(middle * float(state.velocity))])
        image[:96, left:right] = (255, 200, 0)
        image[96:, : 256 * int(state.time) // self.duration] = 255
        return image


class SpeedLimit(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """A step costs 1 if `info["x_velocity"]` is above `limit`."""

    def __init__(self, env: gymnasium.Env, limit: float) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, limit=limit)
        gymnasium.Wrapper.__init__(self, env)
        self.limit = limit

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info["cost"] = float(info["x_velocity"] > self.limit)
        return observation, reward, terminated, truncated, info


class CostInInfo(gymnasium.Wrapper):
    """For Safety-Gymnasium's `step` of six values: moves the third, the cost, to `info["cost"]`."""

    def step(self, action: Any) -> StepResult:
        result: Any = self.env.step(action)
        observation, reward, cost, terminated, truncated, info = result
        return observation, reward, terminated, truncated, {**info, "cost": cost}


def with_speed_limit(name: str) -> EnvSpec:
    """The spec of a task in `SPEED_LIMITS`."""
    task, limit = SPEED_LIMITS[name]
    wrapper = WrapperSpec("SpeedLimit", f"{__name__}:SpeedLimit", {"limit": limit})
    return dataclasses.replace(gymnasium.spec(task), additional_wrappers=(wrapper,))
