"""Checks of an environment that runs on the host."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rlkit.descriptions.spaces import map_space
from rlkit.envs.boundary import step_advice, step_env
from rlkit.envs.host import HostEnv, Pool
from rlkit.envs.problems import Problems, random_actions
from rlkit.envs.single_pool import SinglePool

_RESET, _STEP = "observation, info", "observation, reward, terminated, truncated, info"


def play(env: HostEnv, steps: int, seed: int, problems: Problems) -> None:
    """Check the environment itself where the pool shows it, since a pool casts what it returns."""
    size = env.num_envs or 1
    with env.open(size, seed) as pool:
        if isinstance(pool, SinglePool):
            play_single(pool.envs[0], steps, seed, problems)
        else:
            _play_pool(env, pool, size, steps, seed, problems)


def _check_observation(call: str, space: Any, observation: Any, problems: Problems) -> None:
    for leaf in problems.check_layout(f"{call}'s observation", space, observation):
        problems.check_values(*leaf)


def _reset(env: Any, seed: int | None, problems: Problems) -> Any:
    """A copy of the first observation, or None if the reset went wrong."""
    with problems.catching("reset"):
        result = env.reset(seed=seed)
        if problems.check_length("reset", result, _RESET, 2):
            _check_observation("reset", env.observation_space, result[0], problems)
            return copy.deepcopy(result[0])
    return None


def play_single(env: Any, steps: int, seed: int, problems: Problems) -> None:
    """Check one `gymnasium.Env`."""
    first = _reset(env, seed, problems)
    if first is None:
        return
    if data_equivalence(first, first) and not data_equivalence(first, _reset(env, seed, problems)):
        hint = "call super().reset(seed=seed) and draw from self.np_random"
        problems.add("reset gives different observations for one seed", hint)
    with problems.catching("step"):
        for action in random_actions(env.action_space, steps, seed):
            result = step_env(env, action)
            if not problems.check_length("step", result, _STEP, 5, advice=step_advice):
                return
            observation, reward, terminated, truncated, info = result
            _check_observation("step", env.observation_space, observation, problems)
            if not isinstance(info, Mapping):
                problems.add("step's info must be a dict", f"got {type(info).__name__}")
            if problems.check_outcome(reward, terminated, truncated):
                problems.check_finite("reward", reward)
            if (np.any(terminated) or np.any(truncated)) and _reset(env, None, problems) is None:
                return


def _play_pool(
    env: HostEnv, pool: Pool, size: int, steps: int, seed: int, problems: Problems
) -> None:
    def check_batch(call: str, batch: Any) -> None:
        for index in range(size):
            row = map_space(lambda _, x, index=index: x[index], env.observation_space, batch)
            _check_observation(call, env.observation_space, row, problems)

    rounds = -(-steps // size)
    actions = np.array(random_actions(env.action_space, rounds * size, seed))
    with problems.catching("the vector environment"):
        check_batch("reset", pool.reset())
        for batch in np.split(actions, rounds):
            step = pool.step(batch)
            check_batch("step", step.observation)
            if step.final_observation is not None:
                check_batch("step", step.final_observation)
            problems.check_finite("reward", step.reward)
