import os
import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

import rlkit
from rlkit import report
from rlkit.training.recording import record


class Blind:
    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def reset(self, key):
        return jnp.int32(0), jnp.zeros(1)

    def step(self, state, action, key):
        return state + 1, jnp.full(1, state + 1.0), jnp.float32(0), state >= 2, jnp.bool_(False)


class Counter(Blind):
    def render(self, state):
        return np.full((2, 2, 3), state, np.uint8)


class HostCounter(gymnasium.Env):
    observation_space, action_space = Blind.observation_space, Blind.action_space
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode="rgb_array", endings=(False, True)):
        self.render_mode, self.endings = render_mode, endings

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        endings = self.endings if self.count == 3 else (False, False)
        return np.full(1, self.count, np.float32), 0.0, *endings, {}

    def render(self):
        return np.full((2, 2, 3), self.count, np.uint8)


@pytest.fixture(scope="module")
def learner():
    algo = rlkit.A3C(rlkit.actor_critic(Blind.observation_space, Blind.action_space, hidden=(2,)))
    return algo, algo.init(jax.random.key(0))


@pytest.mark.parametrize("env", [Counter(), HostCounter], ids=["compiled", "host"])
def test_every_step_is_recorded_to_the_last(learner, env, monkeypatch):
    monkeypatch.setattr(report, "write_video", lambda frames, *_: [x[0, 0, 0] for x in frames])
    assert record(*learner, env, "a.gif", episodes=50) == [0, 1, 2, 3] * 50
    assert record(*learner, env, "a.gif", episodes=2, max_steps=2) == [0, 1, 2] * 2


def test_a_terminating_step_is_recorded(learner, monkeypatch):
    monkeypatch.setattr(report, "write_video", lambda frames, *_: [x[0, 0, 0] for x in frames])
    env = rlkit.envs.make(HostCounter, endings=(True, False))
    assert record(*learner, env, "a.gif", episodes=2) == [0, 1, 2, 3] * 2


def test_frames_are_made_only_as_they_are_written(learner, monkeypatch):
    monkeypatch.setattr(report, "write_video", lambda frames, *_: next(frames).shape)
    assert record(*learner, Counter(), "a.gif", episodes=10**5) == (2, 2, 3)


def test_two_recordings_are_both_kept(learner, tmp_path):
    paths = {record(*learner, Counter(), tmp_path / "a.gif") for _ in range(2)}
    assert len(paths) == 2 and all(path.read_bytes().startswith(b"GIF") for path in paths)


@pytest.mark.parametrize("fps", [125, None])
def test_a_video_plays_at_the_tasks_own_speed(learner, fps, monkeypatch):
    monkeypatch.setattr(report, "write_video", lambda frames, path, fps: fps)
    monkeypatch.setitem(HostCounter.metadata, "render_fps", fps)
    assert record(*learner, HostCounter, "a.gif") == (fps or 30)
    assert record(*learner, HostCounter, "a.gif", fps=7) == 7


HEADLESS = """
import jax, os, rlkit
from rlkit.training.recording import record

env = rlkit.envs.make("InvertedPendulum-v5")
algo = rlkit.A3C(rlkit.actor_critic(env.observation_space, env.action_space, hidden=()))
try:
    print(record(algo, algo.init(jax.random.key(0)), env, "a.gif", max_steps=2).read_bytes()[:3])
except rlkit.errors.InputError as error:
    print(error)
assert "MUJOCO_GL" not in os.environ
"""


@pytest.mark.slow
def test_mujoco_records_without_a_screen_or_names_the_variable(tmp_path):
    variables = {k: v for k, v in os.environ.items() if not k.endswith(("DISPLAY", "MUJOCO_GL"))}
    done = subprocess.run(
        [sys.executable, "-c", HEADLESS],
        env=variables,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout == "b'GIF'\n" or "set MUJOCO_GL" in done.stdout


def test_an_environment_without_render_says_so(learner, tmp_path):
    with pytest.raises(ValueError, match=r"render\(state\)"):
        record(*learner, Blind(), tmp_path / "a.gif")


@pytest.mark.filterwarnings("ignore:.*not in the possible render_modes")
def test_a_host_task_that_cannot_draw_says_which_mode_it_lacks(learner, tmp_path, monkeypatch):
    class Unseen(HostCounter):
        metadata = {"render_modes": []}  # noqa: RUF012

        def __init__(self):
            super().__init__(render_mode=None)

    monkeypatch.setitem(gymnasium.registry, "Unseen-v0", EnvSpec("Unseen-v0", Unseen))
    with pytest.raises(ValueError, match="no rgb_array mode"):
        record(*learner, "Unseen-v0", tmp_path / "a.gif")
