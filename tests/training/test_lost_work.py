"""Ordinary events that must not cost a run, a file of the user's, or a right number."""

import builtins
import errno
import fcntl
import json
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import warnings
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest

import rlkit
from rlkit.errors import InputError, TrainingError
from rlkit.runtime import interrupts
from rlkit.training import loop
from tests.training.miniature import (
    ENV,
    SHAPE,
    UPDATE,
    Scripted,
    algorithm,
    assert_same_run,
    cartpole,
    sweep,
    train,
)

ROOT = Path(__file__).parents[2]


def at(update, act):
    """A callback that acts once."""
    return lambda run: act(run) and None if len(run.history["step"]) == update else None


def test_a_writer_whose_folder_was_taken_over_stops_and_touches_nothing(tmp_path):
    def take_over(run):
        shutil.rmtree(tmp_path / "run")
        train(1, out=tmp_path / "run", seed=7)

    with pytest.raises(TrainingError, match="was removed, or taken over") as caught:
        train(5, out=tmp_path / "run", checkpoint_every=1, callback=at(2, take_over))
    assert_same_run(rlkit.load(tmp_path / "run"), train(1, seed=7))
    assert len((tmp_path / "run/metrics.csv").read_text().splitlines()) == 2
    caught.value.run.save(tmp_path / "rescued")
    assert_same_run(rlkit.load(tmp_path / "rescued"), train(2))


def test_a_checkpoint_from_another_run_is_refused(tmp_path):
    train(1, out=tmp_path / "a", seed=7)
    train(2, out=tmp_path / "b")
    shutil.copytree(tmp_path / "b/checkpoints", tmp_path / "a/checkpoints", dirs_exist_ok=True)
    for use in (rlkit.load, lambda out: train(out=out, seed=7, resume=True)):
        with pytest.raises(rlkit.CheckpointError, match="from another run"):
            use(tmp_path / "a")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_no_signal_interrupts_a_save(number, tmp_path, monkeypatch):
    monkeypatch.setattr(interrupts, "ECHO_SECONDS", -1)
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def insist(run):
        signal.raise_signal(number)
        monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(number))

    try:
        assert train(9, out=tmp_path / "run", callback=at(2, insist)).stopped == "interrupted"
    except SystemExit:
        assert number == signal.SIGTERM
    run = rlkit.load(tmp_path / "run")
    with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit):
        run.save(tmp_path / "copy")
    assert_same_run(rlkit.load(tmp_path / "copy"), train(2))


def test_sigterm_ends_a_run_whose_environment_hangs(tmp_path, monkeypatch):
    def hang(step):
        if step == 40:
            signal.raise_signal(signal.SIGTERM)
            time.sleep(600)

    monkeypatch.setattr(interrupts, "PATIENCE_SECONDS", 0.3)
    with pytest.raises(SystemExit, match="143"):
        train(9, env=lambda: Scripted(hang), out=tmp_path)
    assert_same_run(rlkit.load(tmp_path), train(2, env=Scripted))


def test_the_users_own_handler_is_called_after_the_save(tmp_path):
    seen = []
    before = signal.signal(
        signal.SIGTERM, lambda *_: seen.append(rlkit.load(tmp_path).state.updates)
    )
    try:
        with pytest.raises(SystemExit, match="143"):
            train(9, out=tmp_path, callback=at(2, lambda _: signal.raise_signal(signal.SIGTERM)))
    finally:
        signal.signal(signal.SIGTERM, before)
    assert seen == [2]


@pytest.mark.parametrize(
    "act",
    [
        lambda run: sys.exit(3),
        lambda run: os.chdir("other"),
        lambda run: run.history.update(mine=[1]),
    ],
)
def test_whatever_a_callback_does_leaves_a_checkpoint_that_loads(act, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("other").mkdir()
    try:
        train(2, out="run", callback=at(2, act))
    except SystemExit as ending:
        assert ending.code == 3
    assert_same_run(rlkit.load(tmp_path / "run"), train(2))


def test_rows_without_a_checkpoint_are_kept(tmp_path):
    train(5, out=tmp_path)
    rows = (tmp_path / "metrics.csv").read_text()
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.warns(rlkit.ResumeWarning, match=r"starts again.*metrics-1\.csv"):
        train(1, out=tmp_path, resume=True)
    assert (tmp_path / "metrics-1.csv").read_text() == rows


def test_resuming_with_fewer_steps_keeps_the_saved_total(tmp_path):
    train(5, out=tmp_path, callback=lambda run: len(run.history["step"]) == 3)
    train(2, out=tmp_path, resume=True)
    assert rlkit.resume(tmp_path, progress=False).state.updates == 5


def test_no_link_in_a_folder_leads_a_write_outside_it(tmp_path):
    train(1, out=(out := tmp_path / "run"))
    (outside := tmp_path / "outside").mkdir()
    for name in (
        ".run.json.partial",
        ".metrics.csv.partial",
        "..writer.partial",
        ".writer",
        "metrics.csv",
    ):
        (outside / name).write_text("mine")
        (out / name).unlink(missing_ok=True)
        (out / name).symlink_to(outside / name)
    train(2, out=out, resume=True)
    assert [path.read_text() for path in outside.iterdir()] == ["mine"] * 5
    (out / "checkpoints").rename(outside / "checkpoints")
    (out / "checkpoints").symlink_to(outside / "checkpoints")
    with pytest.raises(InputError, match="checkpoints is a link"):
        train(4, out=out, resume=True)


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_a_stale_lock_without_flock_names_its_holder_and_the_way_on(tmp_path, monkeypatch):
    def missing(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def freeze(run):  # what a job that was killed on another node leaves behind
        shutil.copytree(tmp_path / "live", tmp_path / "left")

    monkeypatch.setattr(fcntl, "flock", missing)
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "node17")
        train(2, out=tmp_path / "live", checkpoint_every=1, callback=at(2, freeze))
    with pytest.raises(
        InputError, match=rf"process {os.getpid()} on the host node17.*delete \S*\.lock"
    ):
        train(out=tmp_path / "left", resume=True)
    (tmp_path / "left/.lock").unlink()
    assert_same_run(train(out=tmp_path / "left", resume=True), train())


def test_a_log_that_cannot_be_written_ends_nothing_and_catches_up(tmp_path, monkeypatch):
    def locked(function):
        def call(*arguments, **named):
            if blocked and any(str(x).endswith("metrics.csv") for x in arguments[:2]):
                raise PermissionError(errno.EACCES, "The file is open in another program")
            return function(*arguments, **named)

        return call

    def toggle(run):
        blocked[:] = [True] * (len(run.history["step"]) < 3)

    blocked = []
    monkeypatch.setattr(builtins, "open", locked(open))
    monkeypatch.setattr(os, "replace", locked(os.replace))
    with pytest.warns(UserWarning, match="a log cannot be written") as caught:
        train(4, out=tmp_path, callback=toggle)
    assert len(caught) == 1 and len((tmp_path / "metrics.csv").read_text().splitlines()) == 5


def test_evaluate_env_is_recorded_and_checked(tmp_path):
    options = {"out": tmp_path, "resume": True, "evaluate_every": UPDATE}
    train(1, evaluate_env=ENV.replace(gravity=1), **options)
    for other in (ENV, ENV.replace(gravity=2)):
        with pytest.raises(InputError, match=r"cannot resume.*gravity"):
            train(2, evaluate_env=other, **options)
    resumed = rlkit.resume(tmp_path, steps=3 * UPDATE, progress=False)
    assert_same_run(resumed, train(evaluate_env=ENV.replace(gravity=1), evaluate_every=UPDATE))


def test_a_run_that_was_evaluated_on_its_own_environment_resumes_with_no_other(tmp_path):
    train(1, out=tmp_path, evaluate_every=UPDATE)
    with pytest.raises(InputError, match=r"evaluate_env\.id is None, and here it is 'CartPole-v1'"):
        train(2, out=tmp_path, resume=True, evaluate_env=ENV.replace(gravity=1))


def test_an_evaluation_outlives_the_non_finite_update_after_it():
    def task():
        return Scripted(lambda step: step == 20 and {"reward": np.nan})

    with pytest.raises(rlkit.NonFiniteError) as caught:
        train(env=task, evaluate_every=UPDATE)
    assert np.isfinite(caught.value.run.history["evaluation_return"]).tolist() == [True]


@pytest.mark.parametrize("suite", ["", "gymnasium:"])
def test_a_non_finite_observation_in_an_evaluation_is_an_error(suite):
    broken = lambda: Scripted(lambda step: step == 2 and {"observation": np.full(4, np.nan)})  # noqa: E731
    with pytest.raises(rlkit.NonFiniteError, match=r"observation at step \d+ of an evaluation"):
        train(1, env=cartpole(suite)).evaluate(
            broken if suite else ENV.replace(masscart=1e-3, force_mag=3e38), episodes=10
        )


@pytest.mark.slow
def test_a_periodic_evaluation_that_never_ends_is_cut_and_training_goes_on():
    class Endless(type(ENV)):
        def step(self, state, action, key):
            state, observation, reward, ended, _ = super().step(self.reset(key)[0], action, key)
            return state, observation, reward, ended, ended

    with pytest.warns(UserWarning, match="did not end"):
        run = train(2, evaluate_every=UPDATE, evaluate_episodes=1, evaluate_env=Endless())
    assert run.history["evaluation_return"].tolist() == [100_000] * 2


def test_a_simulator_with_few_licences_evaluates_and_trains_the_same():
    class Licensed(Scripted):
        def __init__(self):
            assert len(held) < 4, "no licence is left"
            held.append(self)
            super().__init__()

        def close(self):
            held.remove(self)

    held = []
    run = train(env=Licensed, evaluate_every=UPDATE, evaluate_exclusive=True)
    assert np.isfinite(run.history.pop("evaluation_return")).all()
    assert_same_run(run, train(env=Scripted))
    assert len(run.evaluate(episodes=9, num_envs=1)) == 9 and not held


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [1, 2])
def test_a_simulator_that_is_a_child_process_ends_when_it_is_told_to(workers):
    class Parent(Scripted):
        def step(self, action):
            if self.steps == 0:
                fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
                fork.start(), time.sleep(0.2), fork.terminate(), fork.join()
                command = [sys.executable, "-c", "import time; time.sleep(20)"]
                with subprocess.Popen(command) as program:
                    program.terminate()
                assert fork.exitcode == program.returncode == -signal.SIGTERM
            return super().step(action)

    assert train(1, env=Parent, workers=workers).state.updates == 1


@pytest.mark.parametrize("size", [1, 4])
def test_a_run_that_raises_is_marked_and_costs_no_other(size, tmp_path):
    def fragile(run):
        if run.settings["training"]["seed"] == 1 and len(run.history["step"]) == 2:
            raise ZeroDivisionError("a bug of mine")

    options = {"seeds": 4, "members_per_batch": size, "out": tmp_path, "resume": True}
    with pytest.warns(UserWarning, match=r"(?s)run 0-1.*seed 1.*in fragile.*a bug of mine"):
        result = sweep({}, callback=fragile, **options)
    for one in (result, rlkit.load_sweep(tmp_path)):
        assert (one.failed == ~one.finished).all() and one.failed.tolist() == [[0, 1, 0, 0]]
        assert (
            "in fragile" in one.errors[0, 1]
            and np.isnan(one.scores()[0, 1])
            and "1 failed" in repr(one)
        )
    assert sweep({}, **options).finished.all()
    with pytest.raises(ZeroDivisionError):  # with nothing to return
        sweep({}, callback=lambda run: 1 / 0)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_host_run_that_raises_or_kills_its_worker_costs_no_other(workers):
    class Fragile(Scripted):
        def __init__(self, fault="none"):
            events = {"crash": lambda step: os._exit(1), "step": lambda step: 1 / 0}
            super().__init__(events.get(fault, lambda step: None))
            self.fault = fault

        def reset(self, seed=None, options=None):
            assert not (self.fault == "build" and seed), "it does not start"
            return super().reset(seed=seed)

    def remark(run):
        warnings.warn("mind the gap", RuntimeWarning, stacklevel=1)

    causes = {"crash": "died"} if workers > 1 else {}
    causes |= {"build": "does not start", "step": "ZeroDivisionError"}
    grid = {"env.fault": [*causes, "none", "none"]}
    with (
        pytest.warns(UserWarning, match=f"{len(causes)} of the sweep's . runs failed"),
        pytest.warns(RuntimeWarning, match="mind the gap"),
    ):
        result = sweep(grid, env=Fragile, workers=workers, callback=remark)
    assert result.finished[:, 0].tolist() == [False] * len(causes) + [True, True]
    for index, cause in enumerate(causes.values()):
        assert cause in result.errors[index, 0]


def test_a_run_that_was_taken_further_scores_at_the_sweeps_length(tmp_path):
    first = sweep({}, seeds=2, out=tmp_path)
    rlkit.resume(tmp_path / "members/0-1", steps=40 * UPDATE, progress=False)
    for again in (sweep({}, seeds=2, out=tmp_path, resume=True), rlkit.load_sweep(tmp_path)):
        np.testing.assert_array_equal(again.scores(), first.scores())
        assert again.history["step"].shape == (1, 2, 3)


def test_a_folder_from_another_configuration_or_seed_is_refused(tmp_path):
    sweep(grid := {"gamma": [0.5, 0.9]}, seeds=2, out=tmp_path)
    for source, setting in (("1-0", "gamma"), ("0-1", "seed")):
        shutil.rmtree(tmp_path / "members/0-0")
        shutil.copytree(tmp_path / "members" / source, tmp_path / "members/0-0")
        for use in (
            lambda: sweep(grid, seeds=2, out=tmp_path, resume=True),
            lambda: rlkit.load_sweep(tmp_path),
        ):
            with pytest.raises(rlkit.CheckpointError, match=rf"{setting} is .*Delete .*0-0"):
                use()


def test_resuming_a_sweep_opens_no_file_that_it_names(tmp_path):
    sweep({}, updates=1, out=tmp_path)
    saved = json.loads((tmp_path / "sweep.json").read_text())
    saved["configs"] = [{"env.xml_file": "/secret.xml"}]
    saved["runs"][0]["env"] = {"id": "Hopper-v5", "options": {"xml_file": "/secret.xml"}}
    (tmp_path / "sweep.json").write_text(json.dumps(saved))
    for env in (None, "Hopper-v5", "Walker2d-v5"):
        with pytest.raises(InputError, match="may name a module or a file"):
            rlkit.resume(tmp_path, env=env)


def test_a_vmapped_sweep_says_what_train_says():
    with pytest.raises(InputError, match="unknown environment 'NoSuchEnv'"):
        sweep({}, evaluate_env="NoSuchEnv")


def halve_the_rate(run):
    run.algo = run.algo.replace(learning_rate=run.algo.learning_rate / 2)


@pytest.mark.parametrize("cut", [1, 2])  # the second evaluation follows the last update
def test_an_evaluation_that_a_signal_cuts_short_is_made_on_resuming(cut, tmp_path, monkeypatch):
    options = {"evaluate_every": 2 * UPDATE, "callback": halve_the_rate, "resume": True}
    whole, play, calls = train(4, out=tmp_path / "whole", **options), loop.play_batch, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == cut:
            raise KeyboardInterrupt
        return play(*arguments)

    monkeypatch.setattr(loop, "play_batch", interrupted)
    assert train(4, out=tmp_path / "cut", **options).stopped == "interrupted"
    assert_same_run(train(4, out=tmp_path / "cut", **options), whole)
    assert_same_run(rlkit.load(tmp_path / "cut"), whole)
    assert (tmp_path / "cut/metrics.csv").read_text() == (
        tmp_path / "whole/metrics.csv"
    ).read_text()


def test_a_callback_that_exits_keeps_its_changes(tmp_path):
    def leave(run):
        halve_the_rate(run)
        sys.exit()

    with pytest.raises(SystemExit):
        train(out=tmp_path, callback=at(2, leave))
    assert_same_run(train(out=tmp_path, resume=True), train(callback=at(2, halve_the_rate)))


def test_a_callback_s_stop_outlasts_a_signal_in_the_same_update():
    assert (
        train(callback=lambda run: signal.raise_signal(signal.SIGINT) or True).stopped == "callback"
    )


def test_the_training_environment_as_evaluate_env_does_not_follow_a_curriculum():
    def harder(run):
        run.env = run.env.replace(gravity=run.env.gravity * 10)

    same, copy, following = (
        train(evaluate_every=UPDATE, callback=harder, evaluate_env=env).history["evaluation_return"]
        for env in (ENV, cartpole(), None)
    )
    assert same.tolist() == copy.tolist() != following.tolist()


@pytest.mark.slow
def test_a_sweep_resumes_with_its_evaluate_env_and_survives_another(tmp_path):
    options = {"evaluate_every": UPDATE, "out": tmp_path, "resume": True}
    sweep({"env.gravity": [9.8, 15.0]}, evaluate_env=ENV, **options)
    before = (tmp_path / "sweep.json").read_bytes()
    with pytest.raises(InputError, match="evaluate_env"):
        sweep({"env.gravity": [9.8, 15.0]}, evaluate_env=ENV.replace(gravity=1.0), **options)
    assert (tmp_path / "sweep.json").read_bytes() == before
    longer = rlkit.resume(tmp_path, steps=4 * UPDATE, progress=False)
    assert longer.history["evaluation_return"].shape == (2, 1, 4)


@pytest.mark.slow
def test_one_run_s_failed_evaluation_leaves_its_batch_training():
    calls = []

    def fail_once():
        calls.append(None)
        if len(calls) == 1:
            raise OSError("the simulator is busy")

    failing = rlkit.envs.make(lambda: Scripted(lambda step: fail_once() if step == 3 else None))
    options = {"evaluate_every": UPDATE, "evaluate_env": failing, "members_per_batch": 4}
    with pytest.warns(UserWarning, match="1 of the sweep's 4 runs failed"):
        result = sweep({"gamma": [0.9, 0.99]}, seeds=2, **options)
    assert result.failed.ravel().tolist() == [True, False, False, False]


@pytest.mark.slow
def test_a_callback_may_put_back_a_state_whose_buffer_was_written_over():
    kept = []

    def roll_back(run):
        kept.append(run.state)
        run.state = kept[0]

    run = train(algo=algorithm("ReplayA3C"), callback=roll_back)
    assert len(kept) == 3
    assert jax.tree.all(jax.tree.map(np.array_equal, run.state.params, kept[0].params))


@pytest.mark.slow
def test_a_checkpoint_holds_a_state_that_was_put_back_with_the_present_buffer(tmp_path):
    kept = []

    def roll_back(run):
        kept.append(run.state)
        run.state = kept[0]

    options = {"algo": algorithm("ReplayA3C"), "callback": roll_back}
    whole = train(**options)
    kept.clear()
    train(**options, out=tmp_path, checkpoint_every=UPDATE)
    assert_same_run(rlkit.load(tmp_path), whole)


def test_a_refused_writer_leaves_the_folder_to_the_run_that_has_it(tmp_path):
    train(1, out=tmp_path)
    folder = rlkit.storage.RunFolder(tmp_path)
    with folder.lock(hold=False):  # as a run in a vmapped batch does
        with pytest.raises(InputError, match="already holds a run"):
            train(out=tmp_path)
        folder.writer.check()


def test_a_failure_right_after_a_checkpoint_is_saved_with_its_cause(tmp_path):
    def make(fails):
        return lambda: Scripted(lambda step: 1 / 0 if fails and step > 20 else None)

    with pytest.raises(ZeroDivisionError):
        train(env=make(True), out=tmp_path, checkpoint_every=UPDATE)
    assert "ZeroDivisionError" in rlkit.load(tmp_path).failure
    assert_same_run(train(env=make(False), out=tmp_path, resume=True), train(env=make(False)))


def test_an_ending_that_the_recorder_misses_is_an_error():
    class Impatient(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:3], True, {}

    def make(ending):
        recorded = gymnasium.wrappers.RecordEpisodeStatistics(Scripted())
        return ending(gymnasium.wrappers.TransformReward(recorded, lambda reward: 100 * reward))

    with pytest.raises(InputError, match="outside RecordEpisodeStatistics"):
        rlkit.envs.make(make, ending=lambda env: gymnasium.wrappers.TimeLimit(env, 4))
    for env in (lambda: make(Impatient), gymnasium.vector.SyncVectorEnv([lambda: make(Impatient)])):
        with rlkit.envs.make(env).open(1, 0) as pool:
            pool.reset()
            with pytest.raises(InputError, match="outside RecordEpisodeStatistics"):
                pool.step(np.zeros(1, int))


def test_episodes_that_never_began_do_not_count_in_a_periodic_evaluation(monkeypatch):
    play = loop.play_batch
    monkeypatch.setattr(loop, "play_batch", lambda x, rules: play(x, rules.replace(max_steps=3)))
    options = {"evaluate_every": UPDATE, "evaluate_exclusive": True}  # 10 episodes, 4 instances
    with pytest.warns(UserWarning, match="did not end"):
        run = train(1, env=lambda: Scripted(lambda step: {"reward": -1.0}), **options)
    assert run.history["evaluation_return"].tolist() == [-3]


def test_steps_may_mean_until_the_callback_stops_it(tmp_path):
    options = {"steps": sys.maxsize, "out": tmp_path, "progress": False, **SHAPE}
    assert_same_run(rlkit.train(algorithm(), ENV, callback=lambda run: True, **options), train(1))
    assert_same_run(rlkit.load(tmp_path), train(1))
