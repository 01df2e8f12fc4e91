"""Videos of a policy."""

import contextlib
import functools
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from rlkit import envs, report
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.hyperparameters import check_count
from rlkit.training.collector import actor
from rlkit.training.plan import check_fit, check_seed, host_seed, seed_key
from rlkit.training.rollout import reset_envs, step_envs

Frames = Generator[np.ndarray, None, None]


def record(
    algo: Algorithm,
    state: LearnerState,
    env: Any,
    path: str | os.PathLike[str],
    *,
    episodes: int = 1,
    deterministic: bool = True,
    seed: int = 0,
    fps: float = 30,
    max_steps: int = 10_000,
) -> Path:
    """Film whole episodes, one after another, and return the file's path.

    Args:
        algo: The algorithm.
        state: Its learner state.
        env: Anything that `rlkit.envs.make` takes. A compiled one needs `render(state)`.
        path: Ends in `.mp4` or `.gif`. If it exists, the next free name is used.
        episodes: How many.
        deterministic: Take each distribution's mode.
        seed: Decides the episodes.
        fps: Frames per second. There is a frame for each start and each step, except a step
            after which a vector environment resets at once.
        max_steps: An episode that is longer is cut here.
    """
    env = envs.make(env)
    check_fit(algo, env)
    episodes, max_steps = check_count("episodes", episodes), check_count("max_steps", max_steps)
    if envs.is_compiled(env):
        envs.check_structure(env)
        if not callable(getattr(env, "render", None)):
            raise ValueError(
                "this environment cannot be filmed: give it render(state) -> uint8 [H, W, 3]"
            )
    film = _compiled_frames if envs.is_compiled(env) else _hosted_frames
    frames = film(algo, state, env, episodes, max_steps, check_seed(seed), bool(deterministic))
    with contextlib.closing(frames):
        return report.write_video(frames, path, fps)


def _compiled_frames(
    algo: Algorithm,
    state: LearnerState,
    env: Any,
    episodes: int,
    max_steps: int,
    seed: int,
    deterministic: bool,
) -> Frames:
    fixed, key = jax.device_put((algo, state.for_acting(), env)), seed_key(seed)

    def picture(scene: tuple[Any, ...]) -> np.ndarray:
        return env.render(jax.tree.map(_first_instance, scene[0]))

    for episode in range(episodes):
        scene = _start(fixed[0], fixed[2], key, episode)
        yield picture(scene)
        for index in range(max_steps):
            scene, ended = _advance(*fixed, scene, index == 0, deterministic)
            yield picture(scene)
            if ended:
                break


def _first_instance(leaf: Array) -> Any:
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return leaf[0] if is_key else np.asarray(leaf)[0]


@jax.jit
def _start(algo: Algorithm, env: Any, key: Array, episode: int) -> tuple[Any, ...]:
    keys = jax.random.split(jax.random.fold_in(key, episode))
    return *reset_envs(env, keys[1:]), algo.initial_carry(1), keys[0]


@functools.partial(jax.jit, static_argnames="deterministic")
def _advance(
    algo: Algorithm, state: LearnerState, env: Any, scene: Any, first: Any, deterministic: bool
) -> tuple[tuple[Any, ...], Array]:
    env_state, observation, carry, key = scene
    keys = jax.random.split(key, 3)
    chosen = algo.act(state, carry, observation, first[None], keys[1], deterministic)
    *after, _, terminated, truncated, _ = step_envs(env, env_state, chosen.env_action, keys[2:])
    return (*after, chosen.carry, keys[0]), (terminated | truncated)[0]


def _hosted_frames(
    algo: Algorithm,
    state: LearnerState,
    env: envs.HostEnv,
    episodes: int,
    max_steps: int,
    seed: int,
    deterministic: bool,
) -> Frames:
    width, index = env.num_envs or 1, np.uint32(0)
    act = actor(algo, state, seed_key(seed), deterministic)
    with env.open(width, host_seed(1, seed), render=True) as pool:
        begun = False  # whether the pool has already started the next episode
        for _ in range(episodes):
            if not begun:
                observation = pool.reset()
            first, carry, begun = np.ones(width, bool), algo.initial_carry(width), False
            yield pool.render()
            for _ in range(max_steps):
                _, action, _, carry = act(carry, observation, first, index)
                step = pool.step(np.asarray(action))
                observation, first, index = step.observation, step.first, index + np.uint32(1)
                if begun := bool(first[0]):
                    break
                yield pool.render()
                if step.terminated[0] or step.truncated[0]:
                    break
