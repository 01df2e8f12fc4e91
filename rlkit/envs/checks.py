"""Plays an environment with random actions, to tell its author what is wrong with it."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space

from rlkit.envs.boundary import reset_env, step_env
from rlkit.envs.check_compiled import AsGymnasium, trace
from rlkit.envs.host import HostEnv
from rlkit.envs.layers import layers_of
from rlkit.envs.masks import MASK, allowed_action, has_mask, mask_method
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
    space = env.observation_space
    with env.open(size, seed) as pool, problems.catching("reset or step"):
        if isinstance(pool, SinglePool):
            _play(pool.envs[0], steps, seed, problems)
            return
        rounds = math.ceil(steps / size)
        size *= len(env.agents) or 1
        observation = pool.reset()
        problems.check_observation("reset", space, observation, size)
        generator = np.random.default_rng(seed)
        for actions in _random_actions(batch_space(env.action_space, size), rounds, seed):
            if has_mask(space):
                masks = [take(observation[MASK], row) for row in range(size)]
                allowed = [_random_allowed(env.action_space, mask, generator) for mask in masks]
                actions = jax.tree.map(lambda *rows: np.stack(rows), *allowed)
            step = pool.step(actions)
            observation = step.observation
            problems.check_finite("reward", step.reward)
            problems.check_observation("step", space, step.observation, size)
            if not pool.pauses:
                problems.check_observation("step", space, step.final_observation, size)


def _play(env: gymnasium.Env, steps: int, seed: int, problems: Problems) -> None:
    """Check one `gymnasium.Env`."""
    generator = np.random.default_rng(seed)
    mask = None

    def reset(seed: int | None = None) -> Any:
        nonlocal mask
        observation, info = reset_env(env, seed=seed)
        problems.check_observation("reset", env.observation_space, observation)
        mask = _mask_of(env, observation, info)
        return copy.deepcopy(observation)

    with problems.catching("reset or step"):
        first = reset(seed)
        # An observation with NaN does not equal itself.
        if data_equivalence(first, first) and not data_equivalence(first, reset(seed)):
            hint = "call super().reset(seed=seed) and draw from self.np_random"
            problems.add("reset gives different observations for one seed", hint)
        for action in _random_actions(env.action_space, steps, seed):
            if mask is not None:
                action = _random_allowed(env.action_space, mask, generator)
            observation, reward, terminated, truncated, info = step_env(env, action)
            problems.check_observation("step", env.observation_space, observation)
            problems.check_outcome(reward, terminated, truncated)
            if not isinstance(info, Mapping):
                problems.add("step's info must be a dict", f"got {type(info).__name__}")
            if np.any(terminated) or np.any(truncated):
                reset()
            else:
                mask = _mask_of(env, observation, info)


def _mask_of(env: gymnasium.Env, observation: Any, info: Any) -> Any:
    """The action mask, wherever the environment keeps it; None if it has none."""
    for holder in (observation, info):
        if isinstance(holder, Mapping) and MASK in holder:
            return holder[MASK]
    method = mask_method(layers_of(env))
    return method() if method else None


def _random_allowed(space: gymnasium.Space, mask: Any, generator: np.random.Generator) -> Any:
    """An action that `mask` allows. Each choice is the allowed one with the largest weight."""
    weighted = jax.tree.map(lambda flags: flags * generator.uniform(1, 2, np.shape(flags)), mask)
    return allowed_action(space, weighted)


def _random_actions(space: gymnasium.Space, count: int, seed: int) -> list[Any]:
    """Samples of `space`, whose own generator is left alone."""
    space = copy.deepcopy(space)
    space.seed(seed)
    return [space.sample() for _ in range(count)]
