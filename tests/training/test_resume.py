"""A resumed run against an uninterrupted one."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rlkit
from tests.training.miniature import (
    UPDATE,
    Scripted,
    algorithm,
    assert_same,
    assert_same_run,
    cartpole,
    small_model,
    train,
)


def hopper():
    env = rlkit.envs.make("Hopper-v5")
    model = rlkit.actor_critic(env.observation_space, env.action_space, hidden=8)
    return {"algo": rlkit.A3C(model, schedule="constant"), "env": env}


def recurrent_ppo():
    model = small_model(network="lstm", value_network="shared")
    return rlkit.PPO(model, schedule_updates=6)


CASES = {
    "a2c": dict,
    "a2c on the host": lambda: {"env": cartpole("gymnasium:")},
    "a2c on hopper": hopper,
    "asynchronous a3c": lambda: {
        "workers": 4,
        "asynchronous": True,
    },
    "recurrent ppo": lambda: {"algo": recurrent_ppo()},
    "lstm on the host": lambda: {"algo": algorithm(network="lstm"), "env": cartpole("gymnasium:")},
    "replay": lambda: {"algo": algorithm("ReplayA3C")},
    "replay on the host": lambda: {"algo": algorithm("ReplayA3C"), "env": cartpole("gymnasium:")},
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_resuming_changes_no_bit_and_compiles_nothing(case, tmp_path, compilations):
    options, whole, parts = CASES[case](), tmp_path / "whole", tmp_path / "parts"
    train(1, out=parts, **options)
    with compilations() as names:
        expected = train(6, out=whole, **options)
        train(3, out=parts, resume=True, **options)
        loaded = rlkit.load(parts)
        options |= {"algo": loaded.algo, "env": loaded.env}
        resumed = train(6, out=parts, resume=True, **options)
    assert names == []
    assert_same_run(resumed, expected)
    for name in ("metrics.csv", "run.json", "settings.toml"):
        assert (parts / name).read_bytes() == (whole / name).read_bytes()
    with (
        np.load(parts / "checkpoints/000000000006.npz") as a,
        np.load(whole / "checkpoints/000000000006.npz") as b,
    ):
        assert_same(dict(a), dict(b))


def test_a_cut_checkpoint_is_named_and_the_one_before_it_used(tmp_path):
    whole = train(5, out=tmp_path, checkpoint_every=2 * UPDATE - 1)
    older, newest = sorted((tmp_path / "checkpoints").iterdir())
    assert (int(older.stem), int(newest.stem)) == (4, 5)
    table = (tmp_path / "metrics.csv").read_text()
    newest.write_bytes(newest.read_bytes()[:-100])
    with pytest.warns(rlkit.ResumeWarning, match=newest.name):
        assert_same_run(train(5, out=tmp_path, resume=True), whole)
    assert (tmp_path / "metrics.csv").read_text() == table


def test_a_full_disk_ends_the_run_but_loses_neither_it_nor_a_checkpoint(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill(run):
        if run.state.updates == 3:
            monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(OSError, match="No space") as caught:
        train(5, out=tmp_path, checkpoint_every=UPDATE, callback=fill)
    monkeypatch.undo()
    assert caught.value.run.state.updates == 3
    assert rlkit.load(tmp_path).state.updates == 2
    assert_same_run(train(5, out=tmp_path, resume=True), train(5))


@pytest.mark.parametrize(("share", "expected"), [(np.inf, [0, 1, 2]), (1e-9, [0, 1, 1])])
def test_checkpoints_come_by_the_clock_within_their_share_of_it(
    share, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr("rlkit.training.run_files.CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr("rlkit.training.run_files.SAVING_SHARE", share)
    saved = []
    train(3, out=tmp_path, callback=lambda _: saved.append(len(list(tmp_path.rglob("*.npz")))))
    assert saved == expected


def test_resume_starts_a_new_folder_and_leaves_a_finished_run_as_it_is(tmp_path):
    first = train(3, out=tmp_path / "a" / "b", resume=True)
    assert_same_run(first, train(3))
    assert_same_run(train(2, out=tmp_path / "a" / "b", resume=True), first)


def test_an_environment_that_does_not_replay_goes_on_from_fresh_episodes(tmp_path):
    hidden = np.random.default_rng(0)

    def build():
        return Scripted(lambda step: {"observation": hidden.normal(size=4)})

    before = train(2, env=build, out=tmp_path)
    with pytest.warns(rlkit.ResumeWarning, match="fresh episodes"):
        after = train(3, env=build, out=tmp_path, resume=True)
    assert after.state.updates == 3
    assert_same({name: x[:2] for name, x in after.history.items()}, before.history)


def test_the_step_count_goes_on_past_two_to_the_31(tmp_path):
    run = train(1)
    run.history["step"][-1] = 2**31 - 1
    run.save(tmp_path)
    with pytest.warns(rlkit.ResumeWarning, match="fresh episodes"):
        train(2, out=tmp_path, resume=True)
    assert 2**31 < rlkit.load(tmp_path).history["step"][-1] < 2**31 + UPDATE


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda: {"resume": False}, "never overwritten"),
        (lambda: {"seed": 1}, "seed is 0, and here it is 1"),
        (lambda: {"num_envs": 8}, "num_envs is 4"),
        (lambda: {"env": cartpole().replace(gravity=5)}, "gravity"),
        (lambda: {"algo": algorithm().replace(gamma=0.5)}, "gamma is 0.99"),
        (lambda: {"stagger": 8}, "stagger is 0"),
        (lambda: {"algo": rlkit.A3C(small_model(hidden=20))}, r"params.*\(8,\).*\(20,\)"),
    ],
)
def test_another_run_cannot_take_over_a_folder(changes, message, tmp_path):
    def contents():
        return {p: p.read_bytes() for p in tmp_path.rglob("*.*") if p.name != ".lock"}

    train(1, out=tmp_path)
    before = contents()
    with pytest.raises(ValueError, match=message):
        train(2, **{"out": tmp_path, "resume": True, **changes()})
    assert contents() == before


def test_a_live_run_can_be_read_but_not_written(tmp_path):
    def look(run):
        updates = len(run.history["step"])
        assert len((tmp_path / "metrics.csv").read_text().splitlines()) == 1 + updates
        assert updates == 1 or rlkit.load(tmp_path).state.updates == updates - 1
        with pytest.raises(ValueError, match="locked"):
            train(9, out=tmp_path, resume=True)

    assert train(2, out=tmp_path, checkpoint_every=1, callback=look).state.updates == 2


@pytest.mark.slow
def test_a_run_that_is_killed_twice_ends_with_the_same_weights():
    script = Path(__file__).parents[2] / "benchmarks" / "kill_resume.py"
    result = subprocess.run(
        [sys.executable, script, "--kills", "2", "--only", "compiled"],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "2 of 2" in result.stdout
