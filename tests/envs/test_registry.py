import collections
import json
import subprocess
import sys

import cloudpickle
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rlkit import envs
from rlkit.errors import MissingExtraError
from tests.envs.tasks import Counter


def test_only_the_ports_and_our_own_ids_are_compiled():
    assert envs.is_compiled(envs.make("CartPole-v1"))
    for name in ("gymnasium:CartPole-v1", "FrozenLake-v1", "gymnasium.envs:CartPole-v1"):
        env = envs.make(name)
        assert isinstance(env, envs.HostEnv) and not envs.is_compiled(env)
        assert envs.make(env) is env and env.num_envs is None


def test_options_add_up_on_a_host_environment():
    first = envs.make("gymnasium:Pendulum-v1", max_episode_steps=1)
    with envs.make(first, g=2.0).open(1, 0) as pool:
        pool.reset()
        assert pool.envs[0].unwrapped.g == 2.0 and pool.step(np.zeros((1, 1))).truncated.all()
    assert first.options == {"max_episode_steps": 1}
    with envs.make(envs.make(Counter, length=7), cut=True).open(1, 0) as pool:
        assert (pool.envs[0].length, pool.envs[0].cut) == (7, True)


def test_a_function_that_calls_make_keeps_the_id_that_it_made():
    env = envs.make(envs.make(lambda: envs.make("FrozenLake-v1")), map_name="8x8")
    assert envs.describe(env) == {"id": "FrozenLake-v1", "options": {"map_name": "8x8"}}


@pytest.mark.parametrize(
    ("env", "options", "error", "message"),
    [
        ("Cartpole-v1", {}, ValueError, "did you mean 'CartPole-v1'"),
        ("Hoper", {}, ValueError, "Hopper-v5"),
        ("Recall", {}, ValueError, "did you mean 'rlkit:Recall'"),
        ("rlkit:Recal", {}, ValueError, "did you mean 'rlkit:Recall'"),
        ("envpol:CartPole-v1", {}, ValueError, "did you mean 'envpool'"),
        ("", {}, ValueError, "unknown environment"),
        ("CartPole-v1", {"gravty": 1}, TypeError, "did you mean 'gravity'"),
        ("CartPole-v1", {"max_episode_steps": 0}, ValueError, "max_episode_steps"),
        ("FrozenLake-v1", {"is_slipery": 1}, TypeError, "did you mean 'is_slippery'"),
        ("FrozenLake-v1", {"max_episode_steps": 0}, ValueError, "max_episode_steps"),
        ("Taxi-v4", {"action_mask": "no"}, TypeError, "True or False"),
        (Counter, {"lenght": 1}, TypeError, "did you mean 'length'"),
        (Counter, {"action_space": spaces.Text(3)}, TypeError, "unsupported space"),
        (Counter(), {}, TypeError, "pass a function"),
        (lambda: 3, {}, TypeError, "must return a gymnasium.Env"),
        (None, {}, TypeError, "env must be an id"),
    ],
)
def test_a_mistake_is_named(env, options, error, message):
    with pytest.raises(error, match=message):
        envs.make(env, **options)


@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [
        ("Hopper-v5", "mujoco", "mujoco"),
        ("LunarLander-v3", "Box2D", "box2d"),
        ("ale_py:ALE/Pong-v5", "ale_py", "atari"),
        ("ALE/Unregistered-v5", "ale_py", "atari"),
        ("envpool:CartPole-v1", "envpool", "envpool"),
        ("gymnax:CartPole-v1", "gymnax", "gymnax"),
        ("playground:CartpoleBalance", "mujoco_playground", "playground"),
    ],
)
def test_a_missing_suite_names_its_extra(name, package, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    for module in [
        module for module in sys.modules if module.startswith(f"gymnasium.envs.{extra}")
    ]:
        monkeypatch.delitem(sys.modules, module)
    with pytest.raises(MissingExtraError, match=rf"rlkit-jax\[{extra}\]"):
        envs.make(name)


def test_the_listing_leaves_out_missing_suites_and_marks_gymnasiums_ports(monkeypatch):
    for package in ("envpool", "gymnax", "mujoco_playground", "ale_py"):
        monkeypatch.setitem(sys.modules, package, None)
    ids = envs.available()
    assert list(ids) == ["rlkit", "gymnasium"]
    assert {"CartPole-v1", "rlkit:Catch"} <= set(ids["rlkit"])
    assert {"gymnasium:CartPole-v1", "Hopper-v5"} <= set(ids["gymnasium"])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CartPole-v1", {"gravity": np.float32(9), "max_episode_steps": 7}),
        ("rlkit:CartPoleNoVelocity", {}),
        ("gymnasium:Pendulum-v1", {"g": 2.0}),
        ("FrozenLake-v1", {"map_name": "8x8"}),
        ("Taxi-v4", {"action_mask": False}),
    ],
)
def test_a_description_survives_json(name, options):
    env = envs.make(name, **options)
    saved = json.loads(json.dumps(envs.describe(env)))
    assert saved == {"id": name, "options": options}
    rebuilt = envs.from_description(saved)
    assert type(rebuilt) is type(env) and rebuilt.observation_space == env.observation_space


def test_a_users_code_and_objects_have_no_id():
    class Heavier(type(envs.make("CartPole-v1"))):
        pass

    for env in (
        Counter,
        Heavier(),
        envs.make("FrozenLake-v1", desc=collections.deque(["SF", "FG"])),
    ):
        assert envs.describe(env)["id"] is None
        with pytest.raises(ValueError, match="pass env="):
            envs.from_description(envs.describe(env))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("named_by_file:CartPole-v1", {}),
        ("gymnasium:named_by_file:CartPole-v1", {}),
        ("FrozenLake-v1", {"map_name": "named_by_file:Id"}),
        ("FrozenLake-v1", {"desc": [{"key": "named_by_file.Id"}]}),
        ("Hopper-v5", {"xml_file": "model.xml"}),
    ],
)
def test_loading_opens_nothing_that_a_file_names(name, options, tmp_path, monkeypatch):
    (tmp_path / "named_by_file.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match="pass env="):
        envs.from_description({"id": name, "options": options})
    assert "named_by_file" not in sys.modules


@pytest.mark.slow
def test_another_process_builds_a_local_class_under_an_id_it_never_registered(monkeypatch):
    class Local(gymnasium.Env):
        observation_space = action_space = spaces.Discrete(100)

        def reset(self, *, seed=None, options=None):
            return seed, {}

    spec = gymnasium.envs.registration.EnvSpec("Local-v0", Local)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    code = (
        "import pickle, sys; env = pickle.load(sys.stdin.buffer); print(env.open(2, 40).reset());"
        "print({'envpool', 'gymnax', 'mujoco', 'ale_py', 'pygame'} & set(sys.modules))"
    )
    sent = cloudpickle.dumps(envs.make("Local-v0"))
    done = subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True, check=True)
    assert done.stdout.decode().splitlines() == ["[40 41]", "set()"]
