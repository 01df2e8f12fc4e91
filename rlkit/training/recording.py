"""Videos of a policy."""

import contextlib
import itertools
import os
import sys
import traceback
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rlkit import envs, report
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.errors import InputError
from rlkit.pytrees import take
from rlkit.training.drivers.compiled_rollout import reset_envs, step_envs
from rlkit.training.evaluation import Player, Rules, play_pool
from rlkit.training.keys import host_seed, seed_key


def record(  # noqa: PLR0913 (the manual shows these arguments)
    algo: Algorithm,
    state: LearnerState,
    env: Any,
    path: str | os.PathLike[str],
    *,
    episodes: int = 1,
    deterministic: bool | None = None,
    seed: int = 0,
    fps: float | None = None,
    max_steps: int = 10_000,
) -> Path:
    """Record whole episodes, one after another, and return the file's path.

    Args:
        algo: The algorithm.
        state: Its learner state.
        env: Anything that `rlkit.envs.make` takes. A compiled one needs `render(state)`.
        path: Ends in `.mp4` or `.gif`. If it exists, the next free name is used.
        episodes: How many.
        deterministic: Take each distribution's mode; by default, unless there is a cost limit.
        seed: Decides the episodes.
        fps: Frames per second; by default the task's own speed, or else 30. There is a frame for
            each start and each step, except a step after which a vector environment resets at once.
        max_steps: An episode that is longer ends here.
    """
    player = Player.checked(algo, state, env, seed)
    deterministic = algo.takes_mode(deterministic)
    rules = Rules(episodes=episodes, max_steps=max_steps, deterministic=deterministic)
    if fps is None:
        fps = float(np.clip(getattr(player.env, "render_fps", None) or 30, 0.1, 1000))
    with (
        _headless(),
        _open(player) as pool,
        contextlib.closing(_frames(player, pool, rules)) as frames,
    ):
        return report.write_video(frames, path, fps)


@contextlib.contextmanager
def _headless() -> Iterator[None]:
    """Without a screen, MuJoCo draws through EGL. Gymnasium reads the choice at the first frame."""
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    ours = not has_screen and "MUJOCO_GL" not in os.environ and "mujoco" in sys.modules
    try:
        if ours:
            os.environ["MUJOCO_GL"] = "egl"
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if not any(
            frame.filename.endswith(("mujoco_rendering.py", "renderer.py")) for frame in frames
        ):
            raise
        raise InputError(
            f"MuJoCo cannot draw with MUJOCO_GL={os.environ.get('MUJOCO_GL', '')} ({error!r}). "
            "Without a screen, install EGL or OSMesa, and set MUJOCO_GL to egl or osmesa before "
            "Python starts"
        ) from error
    finally:
        if ours:
            del os.environ["MUJOCO_GL"]


def _open(player: Player) -> envs.Pool:
    if envs.is_compiled(player.env):
        return _CompiledPool(player.env, player.seed)
    return player.env.open(player.env.num_envs or 1, host_seed(1, player.seed), render=True)


def _frames(player: Player, pool: envs.Pool, rules: Rules) -> Generator[np.ndarray]:
    for episode in range(rules.episodes):
        own = player._replace(seed=host_seed(2, player.seed, episode))
        steps = play_pool(own, pool, rules.deterministic)
        for step in itertools.islice(steps, rules.max_steps + 1):
            if pool.pauses or not step.ended[0]:  # else the pool shows the next episode already
                yield pool.render()
            if step.ended[0]:
                break


class _CompiledPool(envs.Pool):
    """One compiled environment, stepped from Python for one episode after each `reset`."""

    def __init__(self, env: Any, seed: int) -> None:
        if not callable(getattr(env, "render", None)):
            raise InputError(
                "this environment cannot be recorded: it has no rgb_array mode. Give it "
                "render(state) -> uint8 [H, W, 3]"
            )
        self._env = env
        self._key = seed_key(seed)

    def reset(self) -> Any:
        self._state, observation, _ = _reset(self._env, self._keys())
        return jax.device_get(observation)

    def step(self, actions: Any) -> envs.Step:
        self._state, step, *_ = _step(self._env, self._state, actions, self._keys())
        return jax.device_get(step)

    def render(self) -> np.ndarray:
        return self._env.render(take(jax.device_get(self._state), 0))

    def close(self) -> None:
        pass

    def _keys(self) -> jax.Array:
        self._key, key = jax.random.split(self._key)
        return key[None]


_reset = jax.jit(reset_envs)
_step = jax.jit(step_envs)
