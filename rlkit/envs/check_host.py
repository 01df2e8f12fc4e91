"""Checks of an environment that runs on the host."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rlkit.envs.boundary import reset_env, step_env
from rlkit.envs.host import HostEnv
from rlkit.envs.problems import Problems, random_actions
from rlkit.envs.single_pool import SinglePool


def play(env: HostEnv, steps: int, seed: int, problems: Problems) -> None:
    """Check the environment itself where the pool shows it, since a pool casts what it returns."""
    size = env.num_envs or 1
    space = env.observation_space
    with env.open(size, seed) as pool:
        if isinstance(pool, SinglePool):
            play_single(pool.envs[0], steps, seed, problems)
            return
        rounds = math.ceil(steps / size)
        actions = np.array(random_actions(env.action_space, rounds * size, seed))
        with problems.catching("the vector environment"):
            problems.check_batch("reset's observation", space, pool.reset())
            for batch in np.split(actions, rounds):
                step = pool.step(batch)
                problems.check_batch("step's observation", space, step.observation)
                if step.final_observation is not None:
                    problems.check_batch("step's observation", space, step.final_observation)
                problems.check_finite("reward", step.reward)


def play_single(env: gymnasium.Env, steps: int, seed: int, problems: Problems) -> None:
    """Check one `gymnasium.Env`."""
    first = _reset(env, seed, problems)
    if first is None:
        return
    # An observation with NaN does not equal itself.
    if data_equivalence(first, first) and not data_equivalence(first, _reset(env, seed, problems)):
        hint = "call super().reset(seed=seed) and draw from self.np_random"
        problems.add("reset gives different observations for one seed", hint)
    with problems.catching("step"):
        for action in random_actions(env.action_space, steps, seed):
            observation, reward, terminated, truncated, info = step_env(env, action)
            problems.check_observation("step's observation", env.observation_space, observation)
            if not isinstance(info, Mapping):
                problems.add("step's info must be a dict", f"got {type(info).__name__}")
            if problems.check_outcome(reward, terminated, truncated):
                problems.check_finite("reward", reward)
            if (np.any(terminated) or np.any(truncated)) and _reset(env, None, problems) is None:
                return


def _reset(env: gymnasium.Env, seed: int | None, problems: Problems) -> Any:
    """A copy of the first observation, or None if the reset went wrong."""
    with problems.catching("reset"):
        observation, _ = reset_env(env, seed=seed)
        problems.check_observation("reset's observation", env.observation_space, observation)
        return copy.deepcopy(observation)
    return None
