import dataclasses
import functools
import gc
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optuna
import pytest

import rlkit
from rlkit.errors import InputError
from rlkit.training.spec import RunSpec
from rlkit.training.sweeps.space import Proposer, check_space, told_score
from tests.training.miniature import ENV, SHAPE, UPDATE, Scripted, algorithm, assert_same_run, train
from tests.training.test_off_policy import case

SPACE = {"learning_rate": (1e-4, 0.1, "log"), "lam": (0, 1), "env.gravity": [9.8, 5.0]}


def tune(space=SPACE, **options):
    given = {"steps": 9 * UPDATE, "trials": 10, "seeds": 2, "test_seeds": 3, "progress": False}
    return rlkit.tune(algorithm(), ENV, space, **SHAPE | given | options)


@functools.cache
def result():
    return tune()


def alone(config, updates, seed):
    algo = algorithm().replace(learning_rate=config["learning_rate"], lam=config["lam"])
    return train(updates, algo, ENV.replace(gravity=config["env.gravity"]), seed=seed)


def test_each_rung_keeps_the_best_third_and_they_go_on_from_where_they_were():
    search = result().search
    updates = np.isfinite(search.history["step"]).sum(-1)[:, 0]
    assert updates[result().ranking].tolist() == [9] * 2 + [4] * 2 + [2] * 6
    for length in (2, 4, 9):  # the first update, and a ninth, a third and all of the rest
        entered = np.flatnonzero(updates >= length)
        scores = search.history["episode_return"][entered, :, length - 1].mean(1)
        kept = updates[entered] > length if length < 9 else entered == result().ranking[0]
        assert scores[kept].min() >= scores[~kept].max() - 1e-5
    assert result().best == search.configs[result().ranking[0]]
    assert_same_run(search.run(result().ranking[0], 1), alone(result().best, 9, 1))
    assert result().steps_used == np.nanmax(search.history["step"], -1).sum()
    assert result().table()["trial"].tolist() == result().ranking
    assert len(result().plot().axes) == 1 + len(SPACE)


def test_the_reported_score_is_of_seeds_that_the_search_never_used():
    assert result().test.seeds == [2, 3, 4]
    expected = [alone(result().best, 9, seed).history["episode_return"][-1] for seed in (2, 3, 4)]
    np.testing.assert_allclose(result().test_scores, expected)


def test_a_new_float_compiles_nothing_and_optuna_stays_quiet(compilations, capfd):
    before, verbosity = result().search.configs, optuna.logging.get_verbosity()
    with compilations() as names:
        assert tune(sampler_seed=1, trials=2, test_seeds=1).search.configs[0] not in before
    assert not names and not capfd.readouterr().err
    assert optuna.logging.get_verbosity() == verbosity


def test_an_interrupted_search_resumes_to_the_same_result(tmp_path):
    def interrupt(run):
        if len(run.history["step"]) == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune(out=tmp_path, callback=interrupt)
    seen = []
    again = tune(
        out=tmp_path,
        resume=True,
        callback=lambda run: seen.append(run.settings["training"]["seed"]),
    )
    assert (again.best, again.ranking) == (result().best, result().ranking)
    assert again.table().equals(result().table())
    np.testing.assert_array_equal(again.test_scores, result().test_scores)
    assert sum(seed < 2 for seed in seen) == 4 * 5 - 1  # the last rung, less what was done
    with pytest.raises(InputError, match="its trials is 10"):
        tune(out=tmp_path, resume=True, trials=11)


def test_failed_trials_end_no_search_and_change_no_proposal_when_they_are_tried_again(tmp_path):
    def fail(run):
        if run.directory.name in ("0-0", "8-0"):
            raise OSError("lost")

    options = {"trials": 9, "seeds": 1, "test_seeds": [4], "rungs": 2, "out": tmp_path}
    with pytest.warns(UserWarning, match="the first is run [08]-0"):
        first = tune(**options, callback=lambda run: "trials" in run.directory.parts and fail(run))
    assert np.flatnonzero(first.search.failed).tolist() == [0, 8]
    again = tune(**options, resume=True)
    assert (again.search.configs, again.ranking) == (first.search.configs, first.ranking)
    assert again.search.finished.all()


@pytest.mark.slow
def test_a_trial_keeps_its_replay_buffer_between_rungs_and_after_the_search():
    algo, given = algorithm("ReplayA3C"), {"trials": 2, "seeds": 1, "test_seeds": 1, "rungs": 2}
    given |= SHAPE | {"steps": 3 * UPDATE, "save_buffer": False, "progress": False}
    found = rlkit.tune(algo, ENV, {"gamma": (0.9, 1)}, **given)
    assert_same_run(run := found.search.run(found.ranking[0]), train(3, algo.replace(**found.best)))
    del found
    gc.collect()
    assert not run.directory.exists()


KILLED = """
import os, signal, sys
from tests.training.test_tuning import tune
kill = lambda run: len(run.history["step"]) == 6 and os.kill(os.getpid(), signal.SIGKILL)
tune(out=sys.argv[1], callback=kill)
"""


@pytest.mark.slow
def test_a_search_survives_sigkill(tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path], cwd=Path(__file__).parents[2])
    assert killed.returncode == -9
    assert tune(out=tmp_path, resume=True).table().equals(result().table())


def test_trials_are_not_stopped_before_any_episode_has_ended():
    class Long(Scripted):
        def step(self, action):
            return *super().step(action)[:2], self.time == 40, False, {}

    given = SHAPE | {"steps": 3 * UPDATE, "trials": 3, "seeds": 1, "test_seeds": 1, "rungs": 2}
    search = rlkit.tune(algorithm(), Long, {"lam": (0, 1)}, **given, progress=False).search
    assert np.isfinite(search.history["step"]).sum(-1).tolist() == [[3]] * 3


def test_no_trial_is_dropped_before_its_policy_has_learnt():
    given = SHAPE | {"steps": 9 * UPDATE, "trials": 3, "seeds": 1, "test_seeds": 1}
    space = {"learning_rate": (1e-4, 0.1, "log")}
    history = rlkit.tune(case()["algo"], ENV, space, **given, progress=False).search.history
    last = np.isfinite(history["step"]).sum(-1)[:, 0] - 1
    assert sorted(last) == [2, 2, 8]
    assert all(history["gradient_steps"][i, 0, :row].sum() > 0 for i, row in enumerate(last))


@pytest.mark.slow
def test_a_warm_trial_is_not_dropped_while_only_its_critic_learns():
    algo, source = algorithm().replace(warmup_steps=8 * UPDATE), algorithm().init(jax.random.key(0))
    given = SHAPE | {"steps": 9 * UPDATE, "trials": 3, "seeds": 1, "test_seeds": 1}
    found = rlkit.tune(algo, ENV, SPACE, **given, start_from=source, progress=False)
    assert np.isfinite(found.search.history["step"]).sum(-1).min() == 4 + 1 + 1


@pytest.mark.parametrize("trials", [12, 20])
def test_no_configuration_is_tried_twice(trials):
    space = {"lam": [0.8, 0.9, 1.0], "gamma": [0.9, 0.95, 0.99, 1.0]}
    configs = tune(space, trials=trials, seeds=1, test_seeds=1, steps=UPDATE).search.configs
    assert len({tuple(x.values()) for x in configs}) == len(configs) == 12


def test_a_range_of_whole_numbers_is_drawn_without_repeats():
    proposer = Proposer(check_space({"num_envs": (1, 30)}), RunSpec(algorithm(), ENV, None), 30, 0)
    drawn = []
    for trial in range(30):
        drawn.append(proposer.ask()["num_envs"])
        proposer.tell([trial], [-drawn[-1]])
    assert sorted(drawn) == list(range(1, 31))


def test_proposals_move_towards_a_limit_that_no_trial_has_kept():
    proposer = Proposer(check_space({"lam": (0, 1)}), RunSpec(algorithm(), ENV, None), 60, 0)
    distances = []
    for trial in range(60):
        distances.append(abs(proposer.ask()["lam"] - 0.3))
        proposer.tell([trial], [told_score(score=distances[-1], excess=1 + distances[-1])])
    assert np.median(distances[30:]) < np.median(distances[:30]) / 2
    assert told_score(score=1e30, excess=1e-30) < told_score(score=-1e30, excess=0)


def test_the_table_stacks_the_trials_steps_once(monkeypatch):
    calls, real = [], np.nan_to_num
    fresh = dataclasses.replace(result())
    monkeypatch.setattr(np, "nan_to_num", lambda x, **more: calls.append(x) or real(x, **more))
    fresh.table()
    assert sum(np.ndim(x) == 3 for x in calls) == 1


def test_proposals_keep_their_kinds_and_move_towards_good_scores():
    space = {"lam": (0, 1), "num_envs": (1, 64, "log"), "model.hidden": [(8,), (4, 4)]}
    proposer, drawn = Proposer(check_space(space), RunSpec(algorithm(), ENV, None), 60, 0), []
    for trial in range(60):
        drawn.append(proposer.ask())
        lam = drawn[-1]["lam"]
        proposer.tell([trial], [None if lam > 0.8 else -abs(lam - 0.3)])
    assert {type(x["num_envs"]) for x in drawn} == {int}
    assert {x["model.hidden"] for x in drawn} == {(8,), (4, 4)}
    distances = np.abs([x["lam"] - 0.3 for x in drawn])
    assert np.median(distances[30:]) < np.median(distances[:30]) / 2


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"space": {"lam": (0.5, 0.5)}}, "range of lam is empty"),
        ({"space": {"lam": (1, 0.5)}}, "range of lam is empty or reversed"),
        ({"space": {"lam": (0, 1, "log")}}, "must stay above 0"),
        ({"space": {"lam": (0, np.inf)}}, "must be finite"),
        ({"space": {"lam": (0.1, 0.5, 0.9)}}, "a choice is a list"),
        ({"space": {"lam": []}}, "space's lam is empty"),
        ({"space": {"lam": (0, 2)}}, "lam must be at least 0 and at most 1"),
        ({"space": {"num_envs": (1.5, 4)}}, "whole number"),
        ({"space": {"lamb": (0, 1)}}, "did you mean 'lam'"),
        ({"space": {"algorithm": ["trpo", "ppo"], "max_kl": (0.01, 0.1)}}, "for ppo"),
        ({"space": {}}, "space must map"),
        ({"test_seeds": [1, 7]}, r"the search uses \[1\]"),
        ({"reduction": 1}, "reduction must be at least 2"),
        ({"trails": 3}, "did you mean 'trials'"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_written(given, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        tune(**given, out=tmp_path / "a")
    assert not list(tmp_path.iterdir())
