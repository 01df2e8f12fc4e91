"""EnvPool's tasks, which step in C++ threads, as `HostEnv`."""

import dataclasses
import functools
import warnings
from typing import Any

import envpool
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers.vector import TransformObservation

from rlkit.envs.host import HostEnv
from rlkit.envs.layers import Recorder
from rlkit.envs.options import EnvOptions, check_flags, check_names
from rlkit.envs.probing import from_vector_probe
from rlkit.envs.vector_pool import VectorPool
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.hyperparameters import check_count, check_flag

_SET_BY_THE_POOL = {"num_envs", "batch_size", "seed", "env_seed", "max_num_players"}


def tasks() -> list[str]:
    """Every task's name."""
    return envpool.list_all_envs()


def _channels_last(env: Any) -> TransformObservation:
    """Move the channels, or Atari's stacked frames, to the last axis, as a convolution expects."""

    def moved(frames: np.ndarray) -> np.ndarray:
        # Plane by plane is several times as fast as copying a transposed view.
        return np.stack(list(frames.swapaxes(0, 1)), axis=-1)

    channels, *size = env.single_observation_space.shape
    space = spaces.Box(0, 255, (*size, channels), np.uint8)
    return TransformObservation(env, moved, single_observation_space=space)


def _open(task: str, options: EnvOptions, num_envs: int, seed: int, render: bool) -> VectorPool:
    seeds = [(seed + index) % 2**31 for index in range(num_envs)]
    options = {**options, "render_mode": "rgb_array"} if render else options
    with warnings.catch_warnings():
        # EnvPool declares float32 spaces with float64 bounds, which no user can change.
        warnings.filterwarnings("ignore", ".*precision lowered")
        env: Any = envpool.make_gymnasium(task, num_envs=num_envs, env_seed=seeds, **options)
        is_atari = {"stack_num", "noop_max"} <= env.config.keys()
        has_pixels = is_atari or options.get("from_pixels")
        if has_pixels and len(env.single_observation_space.shape) == 3:
            env = _channels_last(env)
        return VectorPool(env, seed, owned=True, recorder=Recorder())


def make(task: str, /, **options: Any) -> HostEnv:
    """The task `envpool:task`. `options` are EnvPool's own."""
    if task not in tasks():
        raise InputError(f"unknown EnvPool environment {task!r}{suggest(task, tasks())}")
    check_flag("from_pixels", options.get("from_pixels", False))
    config = envpool.make_spec(task, from_pixels=options.get("from_pixels", False)).config
    if config.max_num_players > 1:
        raise InputError(f"envpool:{task} has several players, and rlkit trains one agent")
    reserved = sorted(options.keys() & _SET_BY_THE_POOL)
    if reserved:
        raise InputTypeError(f"envpool:{task} has no option {reserved[0]!r}; rlkit sets it")
    check_names(f"envpool:{task}", options, {*config._fields, "from_pixels"} - _SET_BY_THE_POOL)
    check_flags(config._asdict(), options)
    if "max_episode_steps" in options:  # it may be a whole float, such as 1e3
        limit = options["max_episode_steps"]
        options["max_episode_steps"] = check_count("max_episode_steps", limit)
    opener = functools.partial(_open, task, options)
    with opener(1, 0, False) as probe:
        return dataclasses.replace(
            from_vector_probe(probe.env, lambda: probe.env, wants_mask=False, is_owned=False),
            opener=opener,
            source=functools.partial(make, task),
            id=f"envpool:{task}",
            options=options,
            num_envs=None,
            traits={"class": task},
        )
