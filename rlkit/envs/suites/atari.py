"""ale-py's games with the usual preprocessing."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from rlkit.envs.boundary import ResetResult
from rlkit.envs.options import EnvOptions
from rlkit.errors import import_extra
from rlkit.hyperparameters import check_count

_FRAMES_PER_SECOND = 60


def looks_like_id(task: str) -> bool:
    """Whether `task` is an id that importing ale-py would register."""
    return task.startswith("ALE/") or "NoFrameskip-" in task


def is_game(spec: EnvSpec) -> bool:
    """Whether ale-py registered this task."""
    return str(spec.entry_point).startswith("ale_py")


class _PressFire(gymnasium.Wrapper):
    """Presses FIRE at the start and after a lost life, where some games wait for it for ever."""

    def __init__(self, env: Any, fire: int) -> None:
        super().__init__(env)
        self._fire = fire

    def reset(self, **arguments: Any) -> ResetResult:
        self.env.reset(**arguments)
        observation, reward, _, _, info = self.env.step(self._fire)
        self._lives = info["lives"]
        self._owed = float(reward)  # which the next step pays
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, *ending, info = self.env.step(action)
        total = float(reward) + self._owed
        self._owed = 0.0
        if info["lives"] < self._lives and not any(ending):
            observation, reward, *ending, info = self.env.step(self._fire)
            total += float(reward)
        self._lives = info["lives"]
        return observation, total, *ending, info


def build(spec: EnvSpec, options: EnvOptions) -> gymnasium.Env:
    """The last four frames at 84 x 84, grey or with `obs_type="rgb"` in colour; or the RAM.

    Frames are four steps apart and each the brighter of two, unless `frameskip` is a range.
    """
    emulator = {"obs_type": "grayscale", **options}
    limit = emulator.pop("max_episode_steps", None)
    noops = emulator.pop("noop_max", None)
    is_picture = emulator["obs_type"] != "ram"
    skip = spec.kwargs.get("frameskip")
    skip = emulator.pop("frameskip", skip if isinstance(skip, tuple) else 4)
    skip = tuple(skip) if np.iterable(skip) else check_count("frameskip", skip)
    is_pooled = isinstance(skip, int) and is_picture
    env: Any = gymnasium.make(spec, **emulator, frameskip=1 if is_pooled else skip)
    env.metadata = {**env.metadata, "render_fps": _FRAMES_PER_SECOND / np.mean(skip)}
    meanings = env.unwrapped.get_action_meanings()
    if noops is None:
        noops = 30 if meanings[0] == "NOOP" else 0
    if is_picture:
        import_extra("cv2", "atari")
        env = gymnasium.wrappers.AtariPreprocessing(
            env,
            noop_max=noops,
            frame_skip=skip if is_pooled else 1,  # type: ignore[arg-type]
            grayscale_obs=emulator["obs_type"] != "rgb",
            grayscale_newaxis=True,
        )
    if "FIRE" in meanings and isinstance(env.action_space, spaces.Discrete):
        env = _PressFire(env, meanings.index("FIRE"))
    if is_picture:
        env = gymnasium.wrappers.TransformObservation(
            gymnasium.wrappers.FrameStackObservation(env, 4),
            lambda frames: np.concatenate(list(frames), axis=-1),
            spaces.Box(0, 255, (84, 84, 4 * env.observation_space.shape[-1]), np.uint8),
        )
    return env if limit in (None, -1) else gymnasium.wrappers.TimeLimit(env, limit)
