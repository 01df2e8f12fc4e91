"""A run's folder, and loading it."""

import copy
import csv
import importlib.metadata
import json
import random
import shutil
import sys
import tomllib

import jax
import numpy as np
import optax
import pytest

import rlkit
from rlkit import storage
from tests.training.miniature import (
    Scripted,
    assert_same,
    assert_same_run,
    small_model,
    train,
)


@pytest.fixture
def run(tmp_path):
    return train(3, out=tmp_path / "run", seed=7)


def edit_record(run, **changes):
    path = run.directory / "run.json"
    record = json.loads(path.read_text())
    for name, change in changes.items():
        record[name] = record[name] | change if isinstance(change, dict) else change
    path.write_text(json.dumps(record))


def test_the_folder_holds_the_settings_versions_metrics_and_state(run):
    loaded = rlkit.load(str(run.directory))
    assert_same_run(loaded, run)
    assert (loaded.algo, loaded.env) == (run.algo, run.env)
    assert loaded.settings["versions"]["jax"] == jax.__version__
    assert loaded.settings["versions"]["mujoco"] == importlib.metadata.version("mujoco")
    settings = tomllib.loads((run.directory / "settings.toml").read_text())
    assert (settings["seed"], settings["learning_rate"], settings["hidden"]) == (7, 0.01, [8])
    assert settings["env_options"] == {"max_episode_steps": 20}
    with open(run.directory / "metrics.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    for name, column in run.history.items():
        written = np.array([float(row[name]) for row in rows], column.dtype)
        np.testing.assert_array_equal(written, column)
    with pytest.raises(ValueError, match="never overwritten"):
        loaded.save(run.directory)


def test_tensorboard_gets_each_update(tmp_path):
    from tensorboardX.proto.event_pb2 import Event

    run, logged = train(3, out=tmp_path, tensorboard=True), {}
    data = next((tmp_path / "tensorboard").iterdir()).read_bytes()
    while data:  # a length, a checksum, an event and a checksum
        size = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        for x in event.summary.value:
            logged.setdefault(x.tag, []).append((event.step, x.simple_value))
    for tag in ("train/entropy", "episode/episode_return"):
        column = run.history[tag.partition("/")[2]]
        assert logged[tag] == [
            x for x in zip(run.history["step"], column, strict=True) if x[1] == x[1]
        ]
    assert logged["time/seconds"][-1][1] > 0 and logged["time/steps_per_second"][-1][1] > 0
    assert "_hparams_/session_start_info" in logged


@pytest.mark.slow
def test_the_users_own_code_must_be_passed_to_load(tmp_path):
    run = train(1, env=Scripted, out=tmp_path / "env")
    with pytest.raises(ValueError, match="pass env="):
        rlkit.load(tmp_path / "env").evaluate()
    assert len(rlkit.load(tmp_path / "env", env=Scripted).evaluate(episodes=4)) == 4
    own = run.algo.replace(optimizer=lambda rate: optax.adam(rate))  # which compiles nothing new
    run = train(1, own, out=tmp_path / "algo")
    with pytest.raises(ValueError, match=r"optimizer came from your own code.*pass algo="):
        rlkit.load(tmp_path / "algo")
    assert_same(rlkit.load(tmp_path / "algo", own).state, run.state)


def test_loading_imports_no_module_that_a_file_names(run, tmp_path, monkeypatch):
    (tmp_path / "my_tasks.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    edit_record(run, env={"id": "my_tasks:Task-v0"})
    with pytest.raises(ValueError, match="names a module"):
        rlkit.load(run.directory).evaluate()
    assert "my_tasks" not in sys.modules


def test_an_environment_that_cannot_be_built_does_not_keep_a_run_from_loading(run):
    edit_record(run, env={"id": "FrozenLake-v1", "options": {"map_name": "5x5"}})
    with pytest.raises(rlkit.CheckpointError, match=r"5x5.*pass env="):
        rlkit.load(run.directory).evaluate()


def test_what_is_no_run_or_another_models_is_named(run, tmp_path):
    with pytest.raises(rlkit.CheckpointError, match="holds no run"):
        rlkit.load(tmp_path / "missing")
    with pytest.raises(rlkit.CheckpointError, match=r"params/policy/.*\(8,\).*\(20,\)"):
        rlkit.load(run.directory, rlkit.A3C(small_model(hidden=20)))
    with pytest.raises(TypeError, match="algo must be an algorithm"):
        rlkit.load(run.directory, "trpo")
    shutil.rmtree(run.directory / "checkpoints")
    with pytest.raises(rlkit.CheckpointError, match="no checkpoint yet"):
        rlkit.load(run.directory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 99}, "newer format 99"),
        ({"model": {"hidden": [60_000]}}, r"\(8,\).*\(60000,\)"),
        ({"model": {"hidden": [10**30]}}, "at most 65,536"),
        ({"model": {"hidden": [1] * 10**5}}, "100,000 layers"),
        ({"model": {"network": "lstm", "depth": 1e9}}, "1,000,000,001 layers"),
        ({"observation_space": {"shape": [10**4, 10**4]}}, "100,000,001 numbers"),
        ({"observation_space": {"kind": "MultiDiscrete", "n": [2] * 10**5}}, "100,001 parts"),
        ({"algorithm": "os.system"}, "run.json"),
        ({"model": json.loads("[" * 500 + "]" * 500)}, "run.json"),
    ],
)
def test_a_record_that_claims_too_much_is_refused(run, changes, message):
    edit_record(run, **changes)
    with pytest.raises(rlkit.CheckpointError, match=message):
        rlkit.load(run.directory)


ODD = [None, True, -1, 0, 1.5, 10**30, float("nan"), "", "x", "<custom>", [], [[]], {}, {"x": 1}]


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def mutated(content, draw):
    """A copy with one entry, at any depth, removed or replaced."""
    content = copy.deepcopy(content)
    parent, key = draw.choice(list(places(content)))
    parent[key] = draw.choice(
        [*ODD, np.zeros((2, 2)), np.array(1j)] if "state/updates" in content else ODD
    )
    if draw.random() < 0.2:
        del parent[key]
    return content


def is_usable(folder):
    """Whether the folder gives a run that works. Anything but a clear error fails the test."""
    try:
        run = rlkit.load(folder)
    except ValueError as error:
        assert isinstance(error, rlkit.CheckpointError) or "pass algo=" in str(error)
        return False
    assert "updates=3" in repr(run)
    run.save(folder.with_name("copy"))
    shutil.rmtree(folder.with_name("copy"))
    return True


def test_a_record_without_one_training_option_gives_a_run_or_a_clear_error(run):
    record, usable = json.loads((path := run.directory / "run.json").read_text()), {}
    for name in record["training"]:
        others = {key: x for key, x in record["training"].items() if key != name}
        path.write_text(json.dumps(record | {"training": others}))
        usable[name] = is_usable(run.directory)
    assert usable["save_buffer"] and not usable["steps"]


@pytest.mark.slow
def test_any_changed_record_gives_a_run_or_a_clear_error(run):
    path, draw, outcomes = run.directory / "run.json", random.Random(0), set()
    record = json.loads(path.read_text())
    for _ in range(100):
        path.write_text(json.dumps(mutated(record, draw)))
        outcomes.add(is_usable(run.directory))
    assert outcomes == {True, False}
    for text in (
        b"",
        b"[]",
        b"{}",
        b"\xff\xfe\x00",
        b"[" * 10**5,
        json.dumps(record)[:99].encode(),
    ):
        path.write_bytes(text)
        assert not is_usable(run.directory)


@pytest.mark.slow
def test_any_changed_checkpoint_gives_a_run_or_a_clear_error(run):
    (path,), draw, outcomes = (
        storage.RunFolder(run.directory).checkpoints(),
        random.Random(0),
        set(),
    )
    arrays, header = storage.read_archive(path)
    for _ in range(30):
        changed = {name: np.asarray(x) for name, x in mutated(arrays, draw).items()}
        numeric = {name: x for name, x in changed.items() if x.dtype != object}
        for content in ((numeric, header), (arrays, mutated(header, draw))):
            storage.write_archive(path, *content)
            outcomes.add(is_usable(run.directory))
    assert outcomes == {True, False}
