"""Choose the tuned settings for a task that rlkit knows."""

import contextlib
import importlib
import re
from typing import Any

import gymnasium

from rlkit.algorithms.registry import registered_name
from rlkit.envs.suites import atari
from rlkit.envs.tasks.costs import SPEED_LIMITS
from rlkit.presets.tables import (
    ATARI,
    CLASSIC_CONTROL,
    LUNAR_LANDER,
    MINATAR,
    MINATAR_SIZES,
    MUJOCO,
    MUJOCO_TASKS,
    OURS,
    SWIMMER,
)

__all__ = ["preset"]


def preset(algorithm: str, env_id: str, env: Any = None) -> dict[str, Any]:
    """What `algorithm` does better on a task than by its defaults; nothing for an unknown task.

    With `env`, it leaves out a stagger if that is a vector environment, which cannot wait.

    Example:
        >>> preset("ppo", "gymnasium:MountainCar-v0"), preset("ppo", "battery:Battery")
        ({'steps': 1000000}, {})
    """
    algorithm = registered_name(algorithm)
    task = env_id.rpartition(":")[2]
    name = re.sub(r"-v\d+$", "", task.removeprefix("Safe") if env_id in SPEED_LIMITS else task)
    tables = [table for key, table in CLASSIC_CONTROL.items() if task in (key, key[:-3])]
    if name == "Swimmer":
        tables += [MUJOCO, SWIMMER]
    elif name == "LunarLander":
        tables += [LUNAR_LANDER]
    elif name in MUJOCO_TASKS or env_id.startswith("playground:"):
        tables += [MUJOCO]
    elif task.endswith("-MinAtar"):
        tables += [{algorithm: MINATAR_SIZES}, MINATAR]
    elif _is_atari(env_id, task):
        tables += [ATARI]
    tables += [OURS.get(env_id, {})]
    settings = {key: value for table in tables for key, value in table.get(algorithm, {}).items()}
    if getattr(env, "in_lockstep", False):
        settings.pop("stagger", None)
    return settings


def _is_atari(env_id: str, task: str) -> bool:
    # EnvPool names its games -v5, as it does its newest MuJoCo tasks, which were matched before.
    in_envpool = env_id.startswith("envpool:") and env_id.endswith("-v5")
    if in_envpool or atari.looks_like_id(task):
        return True
    if task not in gymnasium.registry and ":" not in env_id.removeprefix("ale_py:"):
        with contextlib.suppress(ImportError):  # it also registers ids such as Pong-v4
            importlib.import_module("ale_py")
    return any(
        atari.is_game(spec) for spec in gymnasium.registry.values() if task in (spec.id, spec.name)
    )
