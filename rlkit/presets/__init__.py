"""Choose the tuned settings for a task, and suit them to its spaces."""

import contextlib
import importlib
import re
from typing import Any

import gymnasium

from rlkit.algorithms.registry import algorithm_named
from rlkit.envs.suites import atari
from rlkit.envs.tasks.costs import SPEED_LIMITS
from rlkit.networks.actions import is_far_from_unit
from rlkit.networks.observations import is_image
from rlkit.presets.tables import (
    ATARI,
    CLASSIC_CONTROL,
    GENERAL,
    LUNAR_LANDER,
    MINATAR,
    MUJOCO,
    MUJOCO_TASKS,
    OURS,
    PIXELS,
)
from rlkit.spaces import space_leaves

__all__ = ["preset"]


def preset(algorithm: str, env_id: str, env: Any = None) -> dict[str, Any]:
    """The settings for `algorithm` on a task: general ones, then its family's, then its own.

    With `env`, they also suit its spaces: a CNN for images, and scaled actions for bounds that
    are far from [-1, 1]. A schedule comes without `schedule_updates`, which `train` sets.

    Example:
        >>> preset("trpo", "gymnasium:CartPole-v1")
        {'steps': 200000}
    """
    algorithm_named(algorithm)
    task = env_id.rpartition(":")[2]
    name = re.sub(r"-v\d+$", "", task.removeprefix("Safe") if env_id in SPEED_LIMITS else task)
    classic = next((x for key, x in CLASSIC_CONTROL.items() if task in (key, key[:-3])), {})
    tables = [GENERAL, classic]
    if name in MUJOCO_TASKS:
        tables += [MUJOCO, MUJOCO_TASKS[name]]
    elif name == "LunarLander":
        tables += [LUNAR_LANDER]
    elif env_id.startswith("playground:"):
        tables += [MUJOCO]
    elif task.endswith("-MinAtar"):
        tables += [{algorithm: {**PIXELS, "hidden": (128,), "steps": 5_000_000}}, MINATAR]
    elif _is_atari(env_id):
        tables += [ATARI]
    tables += [OURS.get(env_id, {})]
    settings = {key: value for table in tables for key, value in table.get(algorithm, {}).items()}
    return {"steps": 200_000} | (settings if env is None else _suited(settings, env))


def _suited(settings: dict[str, Any], env: Any) -> dict[str, Any]:
    parts = [space for _, space in space_leaves(env.observation_space)]
    if any(map(_is_picture, parts)):
        settings = PIXELS | settings
    elif all(len(space.shape) < 2 for space in parts) and settings.get("network") == "cnn":
        settings = settings | {"network": "mlp"}  # such as a game's RAM
    if getattr(env, "in_lockstep", False):
        settings = {name: value for name, value in settings.items() if name != "stagger"}
    return settings | ({"scale_actions": True} if is_far_from_unit(env.action_space) else {})


def _is_picture(space: Any) -> bool:
    """An image to the encoder, and large enough to convolve, as a small table of bytes is not."""
    return (
        isinstance(space, gymnasium.spaces.Box) and is_image(space) and sorted(space.shape)[-2] >= 5
    )


def _is_atari(env_id: str) -> bool:
    # EnvPool names its games -v5, as it does its newest MuJoCo tasks, which were matched before.
    in_envpool = env_id.startswith("envpool:") and env_id.endswith("-v5")
    if in_envpool or atari.looks_like_id(task := env_id.rpartition(":")[2]):
        return True
    if task not in gymnasium.registry and ":" not in env_id.removeprefix("ale_py:"):
        with contextlib.suppress(ImportError):  # it also registers ids such as Pong-v4
            importlib.import_module("ale_py")
    return any(
        atari.is_game(spec) for spec in gymnasium.registry.values() if task in (spec.id, spec.name)
    )
