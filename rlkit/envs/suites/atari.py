"""ale-py's games with the usual preprocessing."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from rlkit.errors import import_extra
from rlkit.hyperparameters import check_count


def looks_like_id(task: str) -> bool:
    """Whether `task` is an id that importing ale-py would register."""
    return task.startswith("ALE/") or "NoFrameskip-" in task


def is_game(spec: EnvSpec) -> bool:
    """Whether ale-py registered this task."""
    return str(spec.entry_point).startswith("ale_py")


def build(spec: EnvSpec, options: Mapping[str, Any]) -> gymnasium.Env:
    """The last four frames, each the brighter of two, grey, 84 x 84, and four steps apart."""
    import_extra("cv2", "atari")
    emulator = {"obs_type": "grayscale", **options, "frameskip": 1}
    skip = check_count("frameskip", options.get("frameskip", 4))
    limit, noops = emulator.pop("max_episode_steps", None), emulator.pop("noop_max", 30)
    env: Any = gymnasium.make(spec, **emulator)
    env = gymnasium.wrappers.AtariPreprocessing(env, noop_max=noops, frame_skip=skip)
    env = gymnasium.wrappers.TransformObservation(
        gymnasium.wrappers.FrameStackObservation(env, 4),
        lambda frames: np.stack(list(frames), axis=-1),
        spaces.Box(0, 255, (84, 84, 4), np.uint8),
    )
    return env if limit in (None, -1) else gymnasium.wrappers.TimeLimit(env, limit)
