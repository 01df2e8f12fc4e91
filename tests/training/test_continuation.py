"""What may differ when a run or a sweep resumes, and what it remembers."""

import concurrent.futures
import json

import pytest

import rlkit
from rlkit.envs.tasks.classic import CartPole
from tests.training.miniature import (
    UPDATE,
    algorithm,
    distance,
    sweep,
    train,
)


class Mine(CartPole):
    pass


class Broken(concurrent.futures.Executor):
    """A sweep on it opens its folder, and trains nothing."""

    def submit(self, *_):
        raise concurrent.futures.BrokenExecutor("it has no workers")


def test_a_sweep_of_my_own_environment_refuses_other_fields(tmp_path):
    options = {"out": tmp_path, "resume": True, "executor": Broken()}
    for _ in ("begun", "resumed"):
        with pytest.raises(rlkit.WorkerError, match="it has no workers"):
            sweep({}, env=Mine(max_episode_steps=12), **options)
    for name, value in {"gravity": 1.0, "max_episode_steps": 5}.items():
        with pytest.raises(ValueError, match=f"cannot resume.*{name}"):
            sweep({}, env=Mine(max_episode_steps=12).replace(**{name: value}), **options)


@pytest.mark.parametrize("begin", [train, lambda **options: sweep({}, **options)])
def test_a_setting_that_an_older_release_lacked_must_have_this_algorithms_default(begin, tmp_path):
    begin(updates=1, out=tmp_path)
    for path in tmp_path.rglob("*.json"):
        content = json.loads(path.read_text())
        for record in content.get("runs", [content]):
            del record["hyperparameters"]["lam"], record["model"]["initial_log_std"]
        path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match=r"lam is 1\.0, and here it is 0\.95"):  # PPO's default
        begin(algo=algorithm().replace(lam=0.95), out=tmp_path, resume=True)
    assert begin(out=tmp_path, resume=True).history["step"].shape[-1] == 3


@pytest.mark.slow
def test_a_schedule_that_would_end_early_is_stretched_and_a_longer_one_is_kept(tmp_path):
    algo = algorithm().replace(schedule="linear", schedule_updates=3)
    ended = train(algo=algo, out=tmp_path)
    longer = train(6, algo=algo, out=tmp_path, resume=True)
    assert longer.algo.schedule_updates == 6
    assert distance(longer.state.params, ended.state.params) > 1e-4
    further = train(9, algo=algo.replace(schedule_updates=20), out=tmp_path, resume=True)
    assert further.history["learning_rate"][-1] == pytest.approx(0.01 * 12 / 20)


def test_a_divergence_straight_after_a_checkpoint_is_saved(tmp_path):
    def poison(run):
        run.state = run.state.replace(normalizer=run.state.normalizer.update([[float("nan")] * 4]))

    with pytest.raises(rlkit.NonFiniteError):
        train(out=tmp_path, checkpoint_every=UPDATE, callback=poison)
    assert rlkit.load(tmp_path).stopped == "diverged"


def test_the_versions_that_began_a_run_are_kept(tmp_path):
    train(1, out=tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    record["versions"]["jax"] = "0.0"
    (tmp_path / "run.json").write_text(json.dumps(record))
    for updates in (2, 3):
        train(updates, out=tmp_path, resume=True)
    assert rlkit.load(tmp_path).settings["first_versions"]["jax"] == "0.0"


def test_a_run_that_its_callback_stopped_counts_as_finished():
    result = sweep({}, threads=1, callback=lambda run: True)
    assert result.finished.all() and result.history["step"].shape == (1, 1, 1)
