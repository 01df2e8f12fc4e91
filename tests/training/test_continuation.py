"""What may differ when a run or a sweep goes on, and what it remembers."""

import json

import pytest

import rlkit
from rlkit.envs.classic import CartPole
from rlkit.training import records
from tests.training.miniature import UPDATE, algorithm, assert_close, distance, sweep, train


class Mine(CartPole):
    pass


def test_a_sweep_of_my_own_environment_refuses_other_fields(tmp_path):
    env = Mine(max_episode_steps=12)
    first = sweep(algorithm(), {}, env, out=tmp_path)
    assert_close(sweep(algorithm(), {}, env, out=tmp_path).history, first.history, 0)
    for name, value in {"gravity": 1.0, "max_episode_steps": 5}.items():
        with pytest.raises(ValueError, match=f"cannot resume.*{name}"):
            sweep(algorithm(), {}, env.replace(**{name: value}), out=tmp_path)


@pytest.mark.parametrize("prefix", [lambda x: x, lambda x: {"runs": {"0": x}}])
def test_a_setting_that_an_older_release_lacked_must_have_its_default(prefix):
    saved = prefix({"hyperparameters": {}, "model": {}})
    given = {"hyperparameters": {"max_kl": 0.01}, "model": {"hidden": [64, 64]}}
    records.check_same(saved, prefix(given), "it")
    with pytest.raises(ValueError, match="max_kl"):
        records.check_same(saved, prefix({"hyperparameters": {"max_kl": 0.5}}), "it")


def test_a_schedule_that_ends_early_is_named_and_can_be_stretched(tmp_path):
    algo = algorithm().replace(schedule="linear", schedule_updates=3)
    ended = train(algo, out=tmp_path)
    with pytest.warns(UserWarning, match="learning rate is 0 after schedule_updates=3"):
        idle = train(algo, updates=6, out=tmp_path, resume=True)
    assert distance(idle.state.params, ended.state.params) == 0
    further = train(algo.replace(schedule_updates=9), updates=9, out=tmp_path, resume=True)
    assert distance(further.state.params, ended.state.params) > 1e-4


def test_a_divergence_straight_after_a_checkpoint_is_saved(tmp_path):
    def poison(run):
        run.state = run.state.replace(normalizer=run.state.normalizer.update([[float("nan")] * 4]))

    with pytest.raises(rlkit.NonFiniteError):
        train(algorithm(), out=tmp_path, checkpoint_every=UPDATE, callback=poison)
    assert rlkit.load(tmp_path).stopped == "diverged"


def test_the_versions_that_began_a_run_are_kept(tmp_path):
    train(algorithm(), updates=1, out=tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    record["versions"]["jax"] = "0.0"
    (tmp_path / "run.json").write_text(json.dumps(record))
    for updates in (2, 3):
        train(algorithm(), updates=updates, out=tmp_path, resume=True)
    assert rlkit.load(tmp_path).settings["first_versions"]["jax"] == "0.0"


def test_a_member_that_its_callback_stopped_counts_as_finished():
    result = sweep(algorithm(), {}, threads=1, callback=lambda run: True)
    assert result.finished.all() and result.history["step"].shape == (1, 1, 1)


def test_history_grows_by_updates_and_not_by_steps():
    histories = [
        sweep(algorithm(), {}, rollout_length=length, steps=3 * 8 * length).history
        for length in (8, 80)
    ]
    assert {x.shape for history in histories for x in history.values()} == {(1, 1, 3)}
