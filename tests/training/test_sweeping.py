import concurrent.futures
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest

import rlkit
from rlkit.runtime.settings import current_settings, in_thread
from tests.strict import strict_mode
from tests.training.miniature import (
    ENV,
    SHAPE,
    UPDATE,
    Scripted,
    algorithm,
    assert_close,
    assert_close_run,
    assert_same,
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
    return train(algo=algo, env=rlkit.envs.make(env, **changes), seed=seed, **options)


def assert_runs_equal_their_own_train(result, **options):
    for i, config in enumerate(result.configs):
        for j, seed in enumerate(result.seeds):
            run = own_run(config, seed, **options)
            assert_close_run(result.run(i, j), run)
            assert_close({name: x[i, j] for name, x in result.history.items()}, run.history)


@pytest.fixture
def seen():
    """A callback that notes the learning rate, the seed and the update of each call."""

    def callback(run):
        rate, seed = run.algo.learning_rate, run.settings["training"]["seed"]
        callback.calls.append((rate, seed, len(run.history["step"])))

    callback.calls = []
    return callback


def test_each_run_equals_its_own_train_and_nothing_transfers_implicitly(tmp_path):
    with jax.transfer_guard("disallow"):
        result = sweep(RATES | {"env.gravity": [9.8, 30]}, seeds=[7, 2], out=tmp_path)
    assert result.history["episode_return"].shape == (4, 2, 3)
    assert result.finished.all()
    assert_runs_equal_their_own_train(result)
    assert distance(result.run(0, 0).state.params, result.run(1, 0).state.params) > 1e-3


@pytest.mark.slow
def test_racing_threads_compile_a_float_grid_once(compilations):
    grid = {"learning_rate": [0, 0.01, np.float32(0.03)], "env.gravity": [9, 20.0]}
    algo = algorithm().replace(standardize_advantages=True)  # which no other test compiles
    with compilations() as built:
        result = sweep(grid, algo, seeds=3, members_per_batch=5, threads=4)
    assert built and len(built) == len(set(built)) and result.finished.all()
    with compilations() as built:
        sweep({"gamma": [0.5, 0.6]}, algo, seeds=4, updates=9, members_per_batch=5)
    assert not built


def test_a_diverging_run_is_marked_and_changes_no_other_in_its_batch(tmp_path, seen):
    def run(rate, **options):
        grid = {"learning_rate": [0.01, rate, 0.03, 0.1]}
        return sweep(grid, updates=6, members_per_batch=4, **options)

    healthy, mixed = run(0.02), run(1e30, out=tmp_path)
    assert mixed.diverged[:, 0].tolist() == [False, True, False, False]
    for i in (0, 2, 3):
        assert_same_run(mixed.run(i, 0), healthy.run(i, 0))
    with pytest.raises(rlkit.NonFiniteError) as alone:
        own_run({"learning_rate": 1e30}, 0, updates=6)
    assert mixed.run(1, 0).failure == str(alone.value)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(mixed.run(1, 0).state))
    assert np.isnan(mixed.history["entropy"][1, 0, -1])
    assert run(1e30, out=tmp_path, resume=True, callback=seen).diverged.sum() == 1
    assert not seen.calls


def test_runs_that_diverge_at_once_are_saved_too(tmp_path):
    for _ in range(2):
        result = sweep({"value_coef": [3e38]}, out=tmp_path, resume=True)
        assert result.diverged.all()
        assert result.history["step"].shape == (1, 1, 0)


@pytest.mark.slow
def test_static_choices_make_their_own_batches_and_shorter_histories_end_in_nan():
    wider = {"model.hidden": (3, 2), "rollout_length": 24}
    result = sweep([wider, {"gamma": 0.9}, wider | {"gamma": 0.5}], seeds=2)
    lengths = np.isfinite(result.history["step"]).sum(-1)
    np.testing.assert_array_equal(lengths, [[2, 2], [3, 3], [2, 2]])
    assert {x.shape for x in result.history.values()} == {(3, 2, 3)}  # by updates, not by steps
    assert np.isnan(result.history["entropy"][0, :, 2]).all()
    assert (3, 2) in [x.shape for x in jax.tree.leaves(result.run(2, 0).state.params)]
    assert_close_run(result.run(1, 1), own_run({"gamma": 0.9}, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "field", "options"),
    [("TRPO", "max_kl", {}), ("A3C", "value_coef", {"workers": 4, "asynchronous": True})],
)
def test_a_line_search_and_asynchronous_workers_are_vmapped_too(name, field, options):
    algo = algorithm(name)
    result = sweep({field: [0.3, 0.003]}, algo=algo, updates=2, members_per_batch=2, **options)
    alone = train(2, algo=algo.replace(**{field: 0.003}), **options)
    assert_close_run(result.run(1, 0), alone)
    assert distance(result.run(0, 0).state.params, alone.state.params) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(("name", "field"), [("PPO", "clip"), ("ReplayA3C", "entropy_coef")])
def test_the_other_on_policy_algorithms_trace_with_a_float_for_each_run(name, field):
    def entropies(value):
        algo = algorithm(name).replace(**{field: value})
        return rlkit.train_scan(algo, ENV, jax.random.key(0), updates=2, **SHAPE)[1]["entropy"]

    assert jax.eval_shape(jax.vmap(entropies), np.float32([0.3, 0.2, 0.1])).shape == (3, 2)


@pytest.mark.slow
def test_threads_take_the_callers_strict_mode_in_which_a_vmapped_sweep_evaluates():
    def note(run):
        seen.add((jax.config.jax_enable_x64, jax.config.jax_numpy_rank_promotion))

    seen, options = set(), {"seeds": 2, "members_per_batch": 2, "threads": 2}
    with strict_mode():
        result = sweep({}, callback=note, evaluate_every=UPDATE, **options)
        assert_close_run(result.run(0, 1), train(seed=1, evaluate_every=UPDATE))
    assert result.finished.all() and seen == {(True, "raise")}


def test_threads_take_the_callers_transfer_guard():
    def check(run):
        assert threading.current_thread() is not threading.main_thread()
        with pytest.raises(Exception, match="Disallowed host-to-device"):
            jax.numpy.sin(np.ones(3))
        return True

    with jax.transfer_guard("disallow"):
        assert sweep({}, threads=2, callback=check).run(0).stopped == "callback"


def test_a_thread_takes_the_callers_precision():
    def precision(settings):
        with in_thread(settings):
            return jax.config.jax_default_matmul_precision

    with jax.default_matmul_precision("highest"), concurrent.futures.ThreadPoolExecutor() as pool:
        assert pool.submit(precision, current_settings()).result() == "highest"


@pytest.mark.parametrize(("room", "size", "expected"), [(9, 1, 4), (2.5, 1, 2), (9, 4, 8)])
def test_the_memory_limit_bounds_the_runs_in_flight(room, size, expected):
    with pytest.raises(ValueError, match="raise memory_limit") as refusal:
        sweep({}, memory_limit=1)
    each = 1024 * float(re.search(r"at least ([\d.]+) KiB", str(refusal.value))[1])
    under_way, counts = set(), []

    def note(run):
        seed, updates = run.settings["training"]["seed"], len(run.history["step"])
        (under_way.discard if updates == 100 else under_way.add)(seed)
        counts.append(len(under_way))

    options = {"threads": 4, "memory_limit": int(room * each), "members_per_batch": size}
    sweep({}, seeds=12, updates=100, callback=note, **options)
    assert max(counts) == expected


def test_a_run_of_a_sweep_is_an_ordinary_one(tmp_path):
    member = sweep(RATES, seeds=[7, 2], out=tmp_path).run(1, 1)
    assert member.directory == tmp_path / "members" / "1-1"
    loaded = rlkit.load(member.directory)
    assert (loaded.algo.learning_rate, loaded.settings["training"]["seed"]) == (0.03, 2)
    assert_same_run(loaded, member)
    np.testing.assert_array_equal(loaded.evaluate(episodes=3), member.evaluate(episodes=3))
    assert len((member.directory / "metrics.csv").read_text().splitlines()) == 1 + 3
    resumed = train(5, algo=loaded.algo, seed=2, out=member.directory, resume=True)
    assert_close_run(resumed, own_run({"learning_rate": 0.03}, 2, updates=5))


@pytest.mark.parametrize("size", [1, 4])
def test_more_steps_resume_from_each_runs_checkpoint(size, tmp_path, seen):
    options = {"seeds": 2, "members_per_batch": size}
    sweep(RATES, updates=1, out=tmp_path, **options)
    longer = sweep(RATES, out=tmp_path, resume=True, callback=seen, **options)
    assert sorted(update for *_, update in seen.calls) == [2] * 4 + [3] * 4
    assert_same(longer.history, sweep(RATES, **options).history)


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
    sweep(RATES, out=tmp_path)
    with pytest.raises(ValueError, match=message):
        sweep(**{"grid": RATES, "out": tmp_path, "resume": True} | changes)


def test_a_damaged_run_is_named(tmp_path):
    sweep(RATES, out=tmp_path)
    next((tmp_path / "members" / "1-0").glob("checkpoints/*.npz")).write_bytes(b"cut")
    with pytest.raises(rlkit.CheckpointError, match=r"Delete .*1-0"):
        sweep(RATES, out=tmp_path, resume=True)


def test_a_vmapped_batch_evaluates_calls_back_and_checkpoints_each_run(tmp_path, seen):
    def prune(run):
        seen(run)
        run.log(updates=run.state.updates)
        saved.append(len(list(run.directory.glob("checkpoints/*.npz"))))
        return run.algo.learning_rate > 0.02 and run.settings["training"]["seed"] == 0

    saved, options = [], {"evaluate_every": UPDATE, "evaluate_episodes": 3}
    saving = {"out": tmp_path, "checkpoint_every": 1}
    result = sweep(RATES, seeds=2, members_per_batch=4, callback=prune, **saving, **options)
    assert [update for *_, update in seen.calls] == [1] * 4 + [2] * 3 + [3] * 3  # in step
    assert saved == [0] * 4 + [1] * 3 + [2] * 3
    stopped = result.run(1, 0)
    assert (stopped.stopped, stopped.state.updates) == ("callback", 1)
    for i, j, updates in [(0, 0, 3), (0, 1, 3), (1, 0, 1), (1, 1, 3)]:
        alone, run = own_run(result.configs[i], j, updates=updates, **options), result.run(i, j)
        assert run.history.pop("updates").tolist() == [1, 2, 3][:updates]
        assert_close_run(run, alone)
        assert_close(rlkit.load(run.directory).best_state, alone.best_state)


@pytest.mark.parametrize("size", [1, 4])
def test_an_interrupted_sweep_saves_the_runs_under_way_and_resumes_them(size, tmp_path, seen):
    def interrupt(run):
        seen(run)
        if seen.calls[-1] == (0.03, 0, 2):
            signal.raise_signal(signal.SIGINT)

    options = {"seeds": 2, "members_per_batch": size}
    part = sweep(RATES, out=tmp_path, callback=interrupt, **options)
    assert part.finished.tolist() == [[size == 1] * 2, [False, False]]
    assert rlkit.load(tmp_path / "members/1-0").stopped == "interrupted"
    whole = sweep(RATES, out=tmp_path, resume=True, callback=seen, **options)
    assert len(seen.calls) == len(set(seen.calls)) == 4 * 3  # no update was made twice
    expected = sweep(RATES, **options)
    for place in np.ndindex(2, 2):
        assert_same_run(whole.run(*place), expected.run(*place))


def test_a_run_that_owes_its_last_evaluation_is_unfinished_on_disk_too(tmp_path):
    def interrupt(step):
        if step == 3:
            raise KeyboardInterrupt

    options = {"evaluate_every": 3 * UPDATE, "evaluate_env": lambda: Scripted(interrupt)}
    assert sweep({}, out=tmp_path, **options).unfinished.all()
    loaded = rlkit.load_sweep(tmp_path)
    assert loaded.unfinished.all() and loaded.history["step"].shape == (1, 1, 3)


def test_python_loads_and_resumes_a_sweep_from_its_folder(tmp_path):
    grid = [{"learning_rate": 0.03}, {"gamma": 0.9, "env.gravity": 5.0}]
    first = sweep(
        grid, updates=1, seeds=[4, 2], out=tmp_path, evaluate_every=UPDATE, evaluate_episodes=3
    )
    loaded = rlkit.load_sweep(tmp_path)
    assert (loaded.configs, loaded.seeds, loaded.summary()) == (grid, [4, 2], first.summary())
    assert_same_run(loaded.run(1, 1), first.run(1, 1))
    longer = rlkit.resume(tmp_path, steps=3 * UPDATE, progress=False)
    assert_runs_equal_their_own_train(longer, evaluate_every=UPDATE, evaluate_episodes=3)


KILLED_WHILE_SAVING = """
import os, signal, sys
from tests.training.miniature import sweep

def replace(source, target, replace=os.replace):
    if "1-0" in str(target) and str(target).endswith(".npz"):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target)

os.replace = replace
sweep({"learning_rate": [0.01, 0.03]}, seeds=2, threads=1, out=sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGKILL")
def test_a_killed_sweep_resumes_and_repeats_no_finished_run(tmp_path, seen):
    expected = sweep(RATES, seeds=2)
    command = [sys.executable, "-c", KILLED_WHILE_SAVING, tmp_path]
    child = subprocess.run(command, cwd=Path(__file__).parents[2], timeout=600)
    assert child.returncode == -signal.SIGKILL
    with pytest.warns(rlkit.ResumeWarning, match="1-0 has no checkpoint"):
        result = sweep(RATES, seeds=2, out=tmp_path, resume=True, callback=seen)
    assert {rate for rate, *_ in seen.calls} == {0.03}
    for i, j in np.ndindex(2, 2):
        assert_same_run(result.run(i, j), expected.run(i, j))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_gymnasium_runs_train_one_by_one_or_in_workers(workers, tmp_path):
    def run(**options):
        return sweep(grid, env=GYMNASIUM, workers=workers, out=tmp_path, resume=True, **options)

    grid = [{"env.max_episode_steps": 5}, {"learning_rate": 1e30}, {"gamma": 0.5}]
    result = run()
    assert result.diverged[:, 0].tolist() == [False, True, False]
    assert np.nanmax(result.history["episode_length"][0]) == 5
    for i in (0, 2):
        assert_same_run(result.run(i), own_run(grid[i], 0, GYMNASIUM))
    assert_same(run(callback=lambda run: 1 / 0).history, result.history)  # nothing trains again


def test_an_interrupted_run_on_the_host_resumes_from_where_it_stopped(tmp_path):
    def interrupt(run):
        updates.append(len(run.history["step"]))
        if updates == [1, 2, 3, 1]:
            signal.raise_signal(signal.SIGINT)

    updates, options = [], {"env": GYMNASIUM, "out": tmp_path, "callback": interrupt}
    assert sweep(RATES, **options).finished[:, 0].tolist() == [True, False]
    assert_runs_equal_their_own_train(sweep(RATES, resume=True, **options), env=GYMNASIUM)
    assert updates == [1, 2, 3, 1, 2, 3]


def test_workers_cannot_share_a_vector_environment():
    vector = gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="sync")
    with pytest.raises(ValueError, match="cannot share a vector environment"):
        sweep(RATES, env=vector, workers=2)
