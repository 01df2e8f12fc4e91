import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest

import rlkit
from rlkit.training import members, memory
from rlkit.training.plan import Plan
from tests.strict import strict_mode
from tests.training.miniature import (
    ENV,
    UPDATE,
    algorithm,
    assert_close,
    assert_same_run,
    distance,
    sweep,
    train,
)

RATES = {"learning_rate": [0.01, 0.03]}
GYMNASIUM = "gymnasium:CartPole-v1"


def own_run(config, seed, env=ENV, **options):
    changes = {k.removeprefix("env."): v for k, v in config.items() if k.startswith("env.")}
    algo = algorithm().replace(**{k: v for k, v in config.items() if not k.startswith("env.")})
    return train(algo, rlkit.envs.make(env, **changes), seed=seed, **options)


def assert_members_equal_their_own_runs(result, **options):
    for i, config in enumerate(result.configs):
        for j, seed in enumerate(result.seeds):
            run = own_run(config, seed, **options)
            assert_same_run(result.run(i, j), run)
            assert_close({name: x[i, j] for name, x in result.history.items()}, run.history)


@pytest.fixture
def batches(monkeypatch):
    """The places of the members in each batch that runs."""
    run_batch, seen = members.run_batch, []

    def spy(batch, *arguments):
        seen.append([member.place for member in batch])
        return run_batch(batch, *arguments)

    monkeypatch.setattr(members, "run_batch", spy)
    return seen


def test_each_member_equals_its_own_train_and_nothing_transfers_implicitly(tmp_path):
    with jax.transfer_guard("disallow"):
        result = sweep(algorithm(), RATES | {"env.gravity": [9.8, 30]}, seeds=[7, 2], out=tmp_path)
    assert result.history["episode_return"].shape == (4, 2, 3)
    assert result.finished.all()
    assert_members_equal_their_own_runs(result)
    assert distance(result.run(0, 0).state.params, result.run(1, 0).state.params) > 1e-3


@pytest.mark.slow
def test_racing_threads_compile_a_float_grid_once(compilations, batches):
    grid = {"learning_rate": [0, 0.01, np.float32(0.03)], "env.gravity": [9, 20.0]}
    algo = algorithm()
    with compilations() as built:  # no other test has batches of 5
        result = sweep(algo, grid, seeds=3, members_per_batch=5, threads=4)
    assert sorted(map(len, batches)) == [3, 5, 5, 5]
    assert sorted(set(built) - {"jit(_keys)"}) == ["jit(_advance)", "jit(_start)"]
    assert len(built) == len(set(built))
    assert_members_equal_their_own_runs(result)
    with compilations() as built:
        sweep(algo, {"gamma": [0.5, 0.6]}, seeds=4, updates=9, members_per_batch=5)
    assert not built


@pytest.mark.slow
def test_a_diverging_member_is_marked_and_changes_no_other_in_its_batch(tmp_path, batches):
    def run(rate, **options):
        grid = {"learning_rate": [0.01, rate, 0.03, 0.1]}
        return sweep(algorithm(), grid, updates=6, members_per_batch=4, **options)

    healthy, mixed = run(0.02), run(1e30, out=tmp_path)
    assert list(map(len, batches)) == [4, 4]
    assert mixed.diverged[:, 0].tolist() == [False, True, False, False]
    for i in (0, 2, 3):
        assert_same_run(mixed.run(i, 0), healthy.run(i, 0), 0)
    with pytest.raises(rlkit.NonFiniteError) as alone:
        own_run({"learning_rate": 1e30}, 0, updates=6)
    assert mixed.run(1, 0).failure == str(alone.value)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(mixed.run(1, 0).state))
    assert np.isnan(mixed.history["entropy"][1, 0, -1])
    assert run(1e30, out=tmp_path).diverged.sum() == 1
    assert len(batches) == 2


def test_members_that_diverge_at_once_are_saved_too(tmp_path):
    for _ in range(2):
        result = sweep(algorithm(), {"value_coef": [3e38]}, out=tmp_path)
        assert result.diverged.all()
        assert result.history["step"].shape == (1, 1, 0)


@pytest.mark.slow
def test_static_choices_compile_once_each_and_shorter_histories_end_in_nan(compilations):
    sweep(algorithm(), {})
    wider = {"model.hidden": (3, 2), "rollout_length": 12}
    with compilations() as built:
        result = sweep(algorithm(), [wider, {"gamma": 0.9}, wider | {"gamma": 0.5}], seeds=2)
    assert built.count("jit(_advance)") == 1
    lengths = np.isfinite(result.history["step"]).sum(-1)
    np.testing.assert_array_equal(lengths, [[2, 2], [3, 3], [2, 2]])
    assert np.isnan(result.history["entropy"][0, :, 2]).all()
    assert (3, 2) in [x.shape for x in jax.tree.leaves(result.run(2, 0).state.params)]
    assert_same_run(result.run(1, 1), own_run({"gamma": 0.9}, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "field", "options"),
    [
        ("TRPO", "max_kl", {}),
        ("PPO", "clip", {}),
        ("ReplayA3C", "entropy_coef", {}),
        ("A3C", "value_coef", {"workers": 4, "asynchronous": True}),
    ],
)
def test_every_algorithm_sweeps(name, field, options):
    algo = algorithm(name)
    result = sweep(algo, {field: [0.3, 0.003]}, updates=2, members_per_batch=2, **options)
    alone = train(algo.replace(**{field: 0.003}), updates=2, **options)
    assert_same_run(result.run(1, 0), alone)
    assert distance(result.run(0, 0).state.params, alone.state.params) > 1e-3


def test_threads_take_the_callers_jax_settings(monkeypatch):
    def settings(*arguments):
        names = "jax_enable_x64", "jax_numpy_rank_promotion", "jax_default_matmul_precision"
        seen.append([getattr(jax.config, name) for name in names])
        with pytest.raises(Exception, match="Disallowed host-to-device"):
            jax.numpy.sin(np.ones(3))
        return []

    seen = []
    monkeypatch.setattr(members, "run_batch", settings)
    with strict_mode(), jax.default_matmul_precision("highest"), jax.transfer_guard("disallow"):
        sweep(algorithm(), {})
    assert seen == [[True, "raise", "highest"]]


@pytest.mark.parametrize(
    ("room", "members_per_batch", "expected"), [(9, None, 4), (2.5, None, 2), (7, 3, 2)]
)
def test_the_memory_limit_bounds_the_batches_in_flight(
    room, members_per_batch, expected, monkeypatch
):
    def count(batches, lanes, stop):
        in_flight.append(len(lanes))
        yield from ()

    in_flight = []
    monkeypatch.setattr(members, "run_batches", count)
    each = memory.working_memory(algorithm(), ENV, Plan(8, 8, 1, False))
    sweep(
        algorithm(),
        {},
        seeds=40,
        threads=4,
        memory_limit=room * each,
        members_per_batch=members_per_batch,
    )
    assert in_flight == [expected]


def test_a_member_is_an_ordinary_run(tmp_path):
    member = sweep(algorithm(), RATES, seeds=[7, 2], out=tmp_path).run(1, 1)
    assert member.directory == tmp_path / "members" / "1-1"
    loaded = rlkit.load(member.directory)
    assert (loaded.algo.learning_rate, loaded.settings["training"]["seed"]) == (0.03, 2)
    assert_same_run(loaded, member, 0)
    np.testing.assert_array_equal(loaded.evaluate(episodes=3), member.evaluate(episodes=3))
    assert len((member.directory / "metrics.csv").read_text().splitlines()) == 1 + 3
    resumed = train(loaded.algo, seed=2, updates=5, out=member.directory, resume=True)
    assert_same_run(resumed, own_run({"learning_rate": 0.03}, 2, updates=5))


def test_more_steps_go_on_from_each_members_checkpoint(tmp_path, batches):
    sweep(algorithm(), RATES, updates=1, out=tmp_path)
    assert_members_equal_their_own_runs(sweep(algorithm(), RATES, out=tmp_path))
    assert len(batches) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {"learning_rate": [0.01, 0.02]}}, "cannot resume"),
        ({"seeds": 2}, "its seeds is"),
        ({"updates": 1}, "its steps is"),
        ({"env": ENV.replace(gravity=1)}, "gravity"),
        ({"resume": False}, "never overwritten"),
    ],
)
def test_a_folder_with_another_sweep_is_refused(changes, message, tmp_path):
    sweep(algorithm(), RATES, out=tmp_path)
    with pytest.raises(ValueError, match=message):
        sweep(algorithm(), **{"grid": RATES, "out": tmp_path} | changes)


def test_a_damaged_member_is_named(tmp_path):
    sweep(algorithm(), RATES, out=tmp_path)
    next((tmp_path / "members" / "1-0").glob("checkpoints/*.npz")).write_bytes(b"cut")
    with pytest.raises(rlkit.CheckpointError, match=r"Delete .*1-0"):
        sweep(algorithm(), RATES, out=tmp_path)


def test_options_that_act_between_updates_reach_each_member():
    def prune(run):
        return run.algo.learning_rate > 0.02

    result = sweep(algorithm(), RATES, callback=prune, evaluate_every=UPDATE, evaluate_episodes=3)
    assert [result.run(i).stopped for i in range(2)] == [None, "callback"]
    assert np.isfinite(result.history["evaluation_return"][:, 0]).sum(-1).tolist() == [3, 1]
    assert_close(result.run(0).state, train(algorithm()).state, 0)


def test_an_interrupted_sweep_keeps_what_finished_and_resumes(tmp_path, batches, monkeypatch):
    run_batch = members.run_batch

    def interrupt_the_third(batch, size, device, halt):
        if len(batches) == 2:
            signal.raise_signal(signal.SIGINT)
            assert halt.wait(60)
        return run_batch(batch, size, device, halt)

    with monkeypatch.context() as patch:
        patch.setattr(members, "run_batch", interrupt_the_third)
        part = sweep(algorithm(), RATES, seeds=2, threads=1, out=tmp_path)
    assert part.finished.tolist() == [[True, True], [False, False]]
    batches.clear()
    whole = sweep(algorithm(), RATES, seeds=2, out=tmp_path)
    assert sorted(batches) == [[(1, 0)], [(1, 1)]]
    assert_close(whole.history, sweep(algorithm(), RATES, seeds=2).history, 0)


KILLED_WHILE_SAVING = """
import os, signal, sys
from tests.training.miniature import algorithm, sweep

def replace(source, target, replace=os.replace):
    if "1-0" in str(target) and str(target).endswith(".npz"):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target)

os.replace = replace
sweep(algorithm(), {"learning_rate": [0.01, 0.03]}, seeds=2, threads=1, out=sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGKILL")
def test_a_killed_sweep_resumes_and_repeats_no_finished_member(tmp_path, batches):
    expected = sweep(algorithm(), RATES, seeds=2)
    command = [sys.executable, "-c", KILLED_WHILE_SAVING, tmp_path]
    child = subprocess.run(command, cwd=Path(__file__).parents[2], timeout=600)
    assert child.returncode == -signal.SIGKILL
    batches.clear()
    result = sweep(algorithm(), RATES, seeds=2, out=tmp_path)
    assert sorted(batches) == [[(1, 0)], [(1, 1)]]
    for i, j in np.ndindex(2, 2):
        assert_same_run(result.run(i, j), expected.run(i, j), 0)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_gymnasium_members_run_one_by_one_or_in_workers(workers, tmp_path, monkeypatch):
    def run():
        return sweep(algorithm(), grid, GYMNASIUM, workers=workers, out=tmp_path)

    grid = [{"env.max_episode_steps": 5}, {"learning_rate": 1e30}, {"gamma": 0.5}]
    result = run()
    assert result.diverged[:, 0].tolist() == [False, True, False]
    assert np.nanmax(result.history["episode_length"][0]) == 5
    for i in (0, 2):
        assert_same_run(result.run(i), own_run(grid[i], 0, GYMNASIUM), 0)
    monkeypatch.delattr(members, "train")
    monkeypatch.delattr(members, "Worker")
    assert_close(run().history, result.history, 0)


def test_an_interrupted_member_on_the_host_goes_on_from_where_it_stopped(tmp_path):
    def interrupt(run):
        updates.append(len(run.history["step"]))
        if updates == [1, 2, 3, 1]:
            signal.raise_signal(signal.SIGINT)

    updates, options = [], {"env": GYMNASIUM, "out": tmp_path, "callback": interrupt}
    assert sweep(algorithm(), RATES, **options).finished[:, 0].tolist() == [True, False]
    assert_members_equal_their_own_runs(sweep(algorithm(), RATES, **options), env=GYMNASIUM)
    assert updates == [1, 2, 3, 1, 2, 3]


def test_workers_cannot_share_a_vector_environment():
    vector = gymnasium.make_vec("CartPole-v1", 8, vectorization_mode="sync")
    with pytest.raises(ValueError, match="cannot share a vector environment"):
        sweep(algorithm(), RATES, vector, workers=2)


@pytest.mark.slow
def test_a_sweep_runs_in_strict_mode():
    with strict_mode():
        assert_same_run(sweep(algorithm(), {}).run(0), train(algorithm()))
