"""What a release saved opens, acts the same and resumes. No fixture is ever saved again."""

import collections
import functools
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import rlkit
from rlkit import storage
from rlkit.errors import InputError
from tests.saved_runs import save_fixtures as fixtures
from tests.saved_runs import save_older_defaults

SAVED = Path(fixtures.__file__).parent
CASES = fixtures.cases()
RUNS = [
    (version, name)
    for version in (1, 2, 3)
    for name in CASES
    if (SAVED / f"format-{version}-{name}").exists()
]


def copied(version, name, tmp_path):
    folder = shutil.copytree(SAVED / f"format-{version}-{name}", tmp_path / name)
    return folder, json.loads((folder / "expected.json").read_text())


def assert_acts(algo, state, expected, tolerance=1e-5):
    for name, values in fixtures.actions(algo, state, expected).items():
        np.testing.assert_allclose(values, expected[name], tolerance, tolerance, err_msg=name)


def assert_is(run, expected, tolerance=1e-5):
    for name, column in expected["history"].items():
        np.testing.assert_allclose(run.history[name], column, tolerance, tolerance, err_msg=name)
    assert_acts(run.algo, run.state, expected["actions"], tolerance)


def test_every_release_has_its_runs_and_the_present_format_has_every_algorithm():
    assert collections.Counter(version for version, _ in RUNS) == {1: 5, 2: 12, 3: 20}
    present = {type(CASES[name][0]) for version, name in RUNS if version == storage.FORMAT}
    assert present == set(rlkit.algorithms.ALGORITHMS.values())


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_a_run_loads_and_acts_the_same(version, name, tmp_path):
    folder, expected = copied(version, name, tmp_path)
    run = rlkit.load(folder)
    assert_is(run, expected["saved"])
    assert (run.best_state is not None) == ("best" in expected) == (name == "gymnasium")
    if run.best_state is not None:
        assert_acts(run.algo, run.best_state, expected["best"])
    run.save(tmp_path / "again")
    assert json.loads((tmp_path / "again/run.json").read_text())["format"] == storage.FORMAT
    assert_is(rlkit.load(tmp_path / "again"), expected["saved"])


@pytest.mark.slow
@pytest.mark.parametrize(("version", "name"), RUNS)
def test_a_run_resumes_in_mid_episode_as_its_release_would(version, name, tmp_path):
    folder, expected = copied(version, name, tmp_path)
    built_today, env, options = CASES[name]
    algo = rlkit.load(folder, built_today).algo
    assert algo == rlkit.load(folder).algo.for_task(env)
    run = fixtures.resume(folder, algo, env, options)
    assert_is(run, expected["resumed"], 1e-3)
    unlogged = np.flatnonzero(np.isnan(run.history["learning_rate"]))
    assert unlogged.tolist() == ([0, 1, 2, 3] if version == 1 else [])


@pytest.mark.slow
@pytest.mark.parametrize(("version", "size"), [(1, 1), (1, 4), (2, 1), (3, 1)])
def test_an_unfinished_sweep_loads_and_resumes(version, size, tmp_path):
    folder, expected = copied(version, "sweep", tmp_path)
    loaded = rlkit.load_sweep(folder)
    assert loaded.finished.tolist() == [[True, False], [False, False]]
    for name, saved in expected["saved"].items():
        assert_is(loaded.run(*map(int, name.split("-"))), saved)
    options = fixtures.SHAPE | {"seeds": [5, 6], "steps": 4 * fixtures.UPDATE, "out": folder}
    options["resume"] = True
    first = loaded.run(0, 0)
    if size == 1:
        whole = rlkit.resume(folder, progress=False)
    else:  # runs at four different updates share one vmap
        whole = rlkit.sweep(first.algo, first.env, fixtures.GRID, members_per_batch=4, **options)
    assert whole.finished.all()
    for name, resumed in expected["resumed"].items():
        assert_is(whole.run(*map(int, name.split("-"))), resumed, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("version", [2, 3])
def test_a_search_is_taken_up_with_its_result(version, tmp_path):
    folder, expected = copied(version, "search", tmp_path)
    checkpoints = {path: path.read_bytes() for path in folder.rglob("checkpoints/*")}
    result = rlkit.tune(
        "a2c", fixtures.SEARCHED, fixtures.SPACE, out=folder, resume=True, **fixtures.SEARCH
    )
    assert {"best": result.best, "test_scores": result.test_scores.tolist()} == expected
    assert checkpoints and all(path.read_bytes() == saved for path, saved in checkpoints.items())


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_agent_loads_acts_the_same_and_learns_on(version, tmp_path):
    (folder, expected), agent = copied(version, "agent", tmp_path), fixtures.new_agent()
    agent.load(folder)
    assert agent.steps == expected["saved"]["steps"]
    assert_acts(agent.algo, agent.state, expected["saved"]["actions"])
    agent.save(tmp_path / "again")
    (agent := fixtures.new_agent()).load(tmp_path / "again")
    assert fixtures.drive(agent, 32) == expected["resumed"]["sent"]
    assert_acts(agent.algo, agent.state, expected["resumed"]["actions"], 1e-3)


@pytest.mark.slow
def test_a_run_saved_on_python_3_11_acts_and_resumes(tmp_path):
    folder = shutil.copytree(SAVED / "format-1", tmp_path / "run")
    run, given = rlkit.load(folder), json.loads((folder / "actions.json").read_text())
    assert run.settings["versions"]["python"].startswith("3.11")
    observation = np.array(given["observation"], np.float32)
    first = np.ones(len(observation), bool)
    step = run.algo.act(run.state, (), observation, first, jax.random.key(0), deterministic=True)
    assert step.env_action.tolist() == given["action"]
    np.testing.assert_allclose(step.log_prob, given["log_prob"], atol=1e-5)
    np.testing.assert_allclose(step.value, given["value"], atol=1e-5)

    options = {**run.settings["training"], "steps": 21 * fixtures.UPDATE}
    resumed = rlkit.train(run.algo, run.env, **options, out=folder, resume=True, progress=False)
    for name, column in run.history.items():
        np.testing.assert_array_equal(resumed.history[name][:20], column, strict=True)
    for name, value in given["next_update"].items():
        assert resumed.history[name][20] == pytest.approx(value)


@pytest.mark.slow
@pytest.mark.parametrize("case", save_older_defaults.CASES)
def test_a_run_of_ones_own_code_keeps_the_model_settings_that_it_was_saved_with(case, tmp_path):
    out = shutil.copytree(
        Path(save_older_defaults.__file__).parent / "older-defaults-1" / case, tmp_path / case
    )
    rebuilt, given = rlkit.load(out), rlkit.load(out, save_older_defaults.algorithm(case))
    assert given.algo.model.recipe == rebuilt.algo.model.recipe
    assert given.algo.model.recipe != save_older_defaults.algorithm(case).model.recipe
    env = functools.partial(save_older_defaults.Noise, save_older_defaults.CASES[case][0])
    assert rlkit.resume(out, steps=24, env=env, progress=False).state.updates == 3


def test_the_migration_writes_out_what_the_release_took_for_granted(tmp_path):
    settings = rlkit.load(copied(2, "dqn", tmp_path)[0]).settings
    added = {"normalize_values": False, "warmup_steps": None, "huber_threshold": 1.0}
    assert added.items() <= settings["hyperparameters"].items()
    assert settings["model"]["clip_observations"] is True
    sac = rlkit.load(copied(2, "sac", tmp_path)[0]).algo
    assert sac.policy_delay == 1 and sac.model.recipe["layer_norm"] is False
    assert rlkit.load(shutil.copytree(SAVED / "format-1", tmp_path / "1")).algo.final_max_kl is None


def test_older_weights_whose_scaling_is_unknown_are_refused_until_the_model_says_it(tmp_path):
    folder, expected = copied(2, "gymnasium", tmp_path)
    recipe_built = rlkit.load(folder).algo.model
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | {"model": "<custom>"}))

    def by_hand(**scaling):
        spaces = recipe_built.observation_space, recipe_built.action_space
        modules = (network.module for network in recipe_built.networks.values())
        return rlkit.TRPO(rlkit.ActorCritic(*spaces, *modules, **scaling))

    with pytest.raises(InputError, match="clip_observations=True"):
        rlkit.load(folder, by_hand())
    run = rlkit.load(folder, by_hand(clip_observations=True, scale_actions=False))
    assert_is(run, expected["saved"])
    with pytest.raises(InputError, match="scale_actions and layer_norm as they were"):
        rlkit.Agent(rlkit.A3C.for_env("Pendulum-v1")).load(SAVED / "format-2-agent")
