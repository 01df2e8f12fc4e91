"""Plays an environment with random actions, to tell its author what is wrong with it."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rlkit.descriptions.spaces import seeded
from rlkit.envs.boundary import reset_env, step_env
from rlkit.envs.check_compiled import AsGymnasium, trace
from rlkit.envs.host import HostEnv
from rlkit.envs.layers import method_of
from rlkit.envs.masks import MASK, MASK_METHOD, allowed_action, has_mask, reported_mask
from rlkit.envs.problems import Problems
from rlkit.envs.registry import make
from rlkit.envs.single_pool import SinglePool
from rlkit.hyperparameters import check_count
from rlkit.pytrees import take


def check(env: Any, *, steps: int = 1000, seed: int = 0) -> None:
    """Play `env` with random allowed actions, and raise one error that lists every problem found.

    It looks at shapes, dtypes, values outside the space or not finite, a state whose structure
    changes, code that `jit` cannot trace, and a reset that ignores its seed.

    Args:
        env: Anything that `make` takes, or one `gymnasium.Env`.
        steps: How many steps to play, over as many episodes as that takes.
        seed: Of the resets and the actions.

    Raises:
        ValueError: If there is any problem.
    """
    steps = check_count("steps", steps)
    seed = check_count("seed", seed, at_least=0)
    problems = Problems(strict=True)
    if isinstance(env, gymnasium.vector.VectorEnv) or not isinstance(env, gymnasium.Env):
        env = make(env)
    if isinstance(env, HostEnv):
        _play_pool(env, steps, seed, problems)
    elif problems.check_spaces(env):
        if isinstance(env, gymnasium.Env):
            _play(env, steps, seed, problems)
        elif trace(env, problems):
            _play(AsGymnasium(env), steps, seed, problems)
    problems.report()


def check_structure(env: Any) -> None:
    """The part of `check` that compiles and runs nothing. A host environment always passes.

    It allows what a driver can cast without loss, such as an integer reward or a weak type.

    Raises:
        ValueError: If a compiled environment's shapes, dtypes or state cannot be trained on.
    """
    env = make(env)
    problems = Problems(strict=False)
    if not isinstance(env, HostEnv) and problems.check_spaces(env):
        trace(env, problems)
    problems.report()


def _play_pool(env: HostEnv, steps: int, seed: int, problems: Problems) -> None:
    """Check the environment itself where the pool shows it, since a pool casts what it returns."""
    size = env.num_envs or 1
    with env.open(size, seed) as pool, problems.catching("reset or step"):
        if isinstance(pool, SinglePool):
            _play(pool.envs[0], steps, seed, problems)
            return
        rows = size * (len(env.agents) or 1)
        space = env.observation_space
        action_space = seeded(env.action_space, seed)
        observation = pool.reset()
        problems.check_observation("reset", space, observation, rows)
        for _ in range(0, steps, size):
            masks = observation[MASK] if has_mask(space) else None
            actions = [allowed_action(action_space, take(masks, row)) for row in range(rows)]
            step = pool.step(jax.tree.map(lambda *parts: np.stack(parts), *actions))
            observation = step.observation
            problems.check_finite("reward", step.reward)
            problems.check_observation("step", space, observation, rows)
            if not pool.pauses:
                problems.check_observation("step", space, step.final_observation, rows)


def _play(env: gymnasium.Env, steps: int, seed: int, problems: Problems) -> None:
    """Check one `gymnasium.Env`."""
    action_space = seeded(env.action_space, seed)
    mask_method = method_of(env, MASK_METHOD)

    def reset(seed: int | None = None) -> Any:
        observation, info = reset_env(env, seed=seed)
        problems.check_observation("reset", env.observation_space, observation)
        return observation, info

    with problems.catching("reset or step"):
        first = copy.deepcopy(reset(seed)[0])
        observation, info = reset(seed)
        # An observation with NaN does not equal itself.
        if data_equivalence(first, first) and not data_equivalence(first, observation):
            hint = "call super().reset(seed=seed) and draw from self.np_random"
            problems.add("reset gives different observations for one seed", hint)
        for _ in range(steps):
            is_observed = isinstance(observation, Mapping) and MASK in observation
            mask = observation[MASK] if is_observed else reported_mask(info, mask_method)
            action = allowed_action(action_space, mask)
            observation, reward, terminated, truncated, info = step_env(env, action)
            problems.check_observation("step", env.observation_space, observation)
            problems.check_outcome(reward, terminated, truncated)
            if not isinstance(info, Mapping):
                problems.add("step's info must be a dict", f"got {type(info).__name__}")
                info = {}
            if np.any(terminated) or np.any(truncated):
                observation, info = reset()
