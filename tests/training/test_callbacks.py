"""What a callback may change, log and keep."""

import copy
import csv
import itertools

import jax.numpy as jnp
import numpy as np
import pytest

import rlkit
from rlkit.errors import InputError
from tests.training.miniature import (
    ENV,
    UPDATE,
    algorithm,
    assert_close_run,
    assert_same,
    assert_same_run,
    cartpole,
    distance,
    small_model,
    sweep,
    train,
)
from tests.training.test_off_policy import case

both_drivers = pytest.mark.parametrize("suite", ["", "gymnasium:"], ids=["compiled", "host"])


def anneal(run):
    """The learning rate halves at each update, and a compiled task's gravity grows."""
    run.algo = run.algo.replace(learning_rate=run.algo.learning_rate / 2, gamma=0.9)
    if rlkit.envs.is_compiled(run.env):
        run.env = run.env.replace(gravity=run.env.gravity + 10)


@both_drivers
def test_new_floats_hold_from_the_next_update_and_compile_nothing(suite, compilations):
    def freeze(run):
        states.append(run.state)
        run.algo = run.algo.replace(learning_rate=np.float32(0) if len(states) == 2 else 0.01)

    states = []
    train(1, env=cartpole(suite))
    with compilations() as built:
        run = train(4, env=cartpole(suite), callback=freeze)
    assert not built
    moved = [distance(a.params, b.params) > 0 for a, b in itertools.pairwise(states)]
    assert moved == [True, False, True]
    assert run.history["learning_rate"] == pytest.approx([0.01, 0.01, 0, 0.01])


def test_a_curriculum_reaches_the_environment():
    def harder(run):
        run.env = run.env.replace(force_mag=1000)

    lengths = train(3, callback=harder).history["episode_length"]
    assert lengths[0] > 8 and lengths[2] < 4


@both_drivers
@pytest.mark.parametrize("floats", ["starting", "checkpoint's"])
def test_changed_floats_are_saved_loaded_and_resumed(suite, floats, tmp_path):
    env, options = cartpole(suite), {"callback": anneal, "out": tmp_path, "resume": True}
    train(2, env=env, **options)
    loaded = rlkit.load(tmp_path)
    assert loaded.algo == algorithm().replace(learning_rate=0.0025, gamma=0.9)
    assert suite or loaded.env.gravity == pytest.approx(29.8)
    given = (algorithm(), env) if floats == "starting" else (loaded.algo, loaded.env)
    with pytest.raises(InputError, match=r"learning_rate is 0\.01, and here it is 0\.005"):
        train(4, given[0].replace(learning_rate=0.005), env, **options)
    train(3, *given, **options)
    resumed = rlkit.resume(tmp_path, steps=4 * UPDATE, callback=anneal, progress=False)
    assert_same_run(resumed, train(4, env=env, callback=anneal))
    assert resumed.settings["hyperparameters"]["learning_rate"] == 0.01


@pytest.mark.slow
def test_each_run_of_a_vmapped_batch_has_its_own_changes(tmp_path, compilations):
    def some(run):
        return anneal(run) if run.settings["training"]["seed"] % 2 else None

    options = {"seeds": 4, "members_per_batch": 2}
    sweep({}, updates=1, callback=some, out=tmp_path, **options)
    with compilations() as built:
        result = sweep({}, callback=some, out=tmp_path, resume=True, **options)
    assert set(built) <= {"jit(_keys)"}  # no rollout and no update
    for seed in (2, 3):
        assert_close_run(result.run(0, seed), train(seed=seed, callback=some))
    assert [result.run(0, seed).algo.gamma for seed in (2, 3)] == [0.99, 0.9]


@pytest.mark.parametrize(
    ("suite", "name", "change"),
    [
        ("", "algo", lambda run: run.algo.replace(scale_rewards=False)),
        ("", "algo", lambda run: run.algo.replace(max_grad_norm=None)),
        ("", "algo", lambda run: run.algo.replace(gamma=[0.9, 0.8])),
        ("", "algo", lambda run: rlkit.PPO(small_model())),
        ("", "algo", lambda run: None),
        ("", "env", lambda run: ENV.replace(max_episode_steps=5)),
        ("", "env", lambda run: "CartPole-v1"),
        ("gymnasium:", "env", lambda run: cartpole("gymnasium:")),
    ],
)
def test_any_other_replacement_is_an_error_and_the_run_is_saved(suite, name, change, tmp_path):
    with pytest.raises(InputError, match=f"replace run.{name} only by a copy with other floats"):
        train(
            env=cartpole(suite), out=tmp_path, callback=lambda run: setattr(run, name, change(run))
        )
    loaded = rlkit.load(tmp_path)
    assert (loaded.algo, loaded.state.updates) == (algorithm(), 1)


def test_logged_numbers_join_the_row_in_the_history_the_csv_and_the_checkpoint(tmp_path):
    def log(run):
        updates = len(run.history["step"])
        run.log(count=2**40 + updates)
        if updates == 2:
            run.log(late=jnp.float32(0.5), flag=True)
        assert run.history["count"][-1] == 2**40 + updates

    train(2, out=tmp_path, callback=log)
    run = train(4, out=tmp_path, resume=True, callback=log)
    expected = {"count": 2**40 + np.arange(1, 5), "late": [np.nan, 0.5, np.nan, np.nan]}
    with open(tmp_path / "metrics.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    for name, column in expected.items():
        np.testing.assert_array_equal(rlkit.load(tmp_path).history[name], column)
        np.testing.assert_array_equal([float(row[name]) for row in rows], column)
    assert [int(row["step"]) for row in rows] == run.history["step"].tolist()
    with pytest.raises(RuntimeError, match="in a callback"):
        run.log(count=1)


@pytest.mark.parametrize("values", [{"entropy": 1}, {"step": 1}, {"x": [1, 2]}, {"x": "1"}])
def test_a_log_that_would_replace_a_column_or_is_no_number_is_refused(values):
    with pytest.raises(InputError, match=rf"run\.log .*{next(iter(values))}"):
        train(1, callback=lambda run: run.log(**values))


@pytest.mark.parametrize(
    ("answer", "stops"),
    [
        (np.True_, True),
        (jnp.array(True), True),
        (jnp.float32(1), False),
        (1, False),
        ("yes", False),
    ],
)
def test_only_a_boolean_stops_a_run(answer, stops):
    assert train(2, callback=lambda run: answer).stopped == ("callback" if stops else None)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2])
def test_all_of_a_kept_state_but_its_replay_buffer_stays_valid(size):
    def keep(run):
        assert int(run.state.buffer.size) >= run.history["step"][-1]
        kept.append(copy.copy(run))

    kept, algo = [], case()["algo"]
    result = sweep({}, algo, seeds=size, members_per_batch=size, callback=keep)
    assert [int(run.state.updates) for run in kept[::size]] == [1, 2, 3]
    assert distance(kept[0].state.params, result.run(0).state.params) > 0
    assert_same(kept[-size].state, result.run(0).state)


def test_the_wall_time_adds_up_over_resumes_and_stays_out_of_the_history(tmp_path):
    first = train(200, out=tmp_path)
    assert rlkit.load(tmp_path).seconds == pytest.approx(first.seconds, abs=1e-3)
    assert 0 < first.seconds < train(201, out=tmp_path, resume=True).seconds + 1e-3
    assert not any("second" in name for name in first.history)
