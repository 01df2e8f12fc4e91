"""Every command that rlkit documents or advises works, and a config trains what it describes."""

import json
import shlex
import sys
from pathlib import Path

import pytest

import rlkit as library
from tests.cli.test_commands import (
    BOTH,
    MINE,
    POLE,
    SWEEP,
    TINY,
    TRAIN,
    assert_same_weights,
    press_ctrl_c,
)
from tests.envs.test_descriptions import CAVE, SECRET

pytestmark = pytest.mark.slow

QUIET = "--no-plot --episodes 0"
TUNE = "--trials 2 --rungs 1 --seeds 1 --test-seeds 1 --no-plot --space lam=0.5:1"


def advised(text):
    return shlex.split(text.strip().rpartition("run: rlkit ")[2])


def test_a_sweep_is_resumed_with_a_new_target_and_a_run_takes_no_flag_of_a_sweep(rlkit):
    rlkit(f"{SWEEP} --steps 1280 --stop-at 1 --out a --no-plot")
    assert library.load("a/members/0-0").stopped == "stop_at"
    assert "--resume" in rlkit(f"{SWEEP} --out a", status=2).err
    rlkit("resume a --stop-at 400 --no-plot")
    assert len(library.load("a/members/0-0").history["step"]) == 20
    assert "no argument 'threads'" in rlkit("resume a/members/0-0 --threads 2", status=2).err


def test_the_command_that_tune_prints_trains_the_winner_on_ones_own_task(rlkit, monkeypatch):
    Path("tuned_tasks.py").write_text(MINE.replace("Paid", "Tuned"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    task = "tuned_tasks:Tuned-v0 --env-option wage=5 --env-option table=a.csv"
    out = rlkit(f"tune a2c {task} {TINY} {TUNE} --out a").out
    rlkit("", *advised(out), "--seed", 1, "--out", "b", *QUIET.split())
    assert_same_weights("b", "a/test/members/0-0")


def test_a_config_starts_from_the_weights_that_its_run_did_or_is_refused(rlkit):
    rlkit(f"{TRAIN} --out source --seed 7")
    rlkit(f"tune a2c {POLE} {TUNE} --start-from source --freeze torso --out a")
    rlkit(f"train --config a/best.toml --seed 1 --out b {QUIET}")
    assert_same_weights("b", "a/test/members/0-0")
    run = library.load("b")
    shape = {"steps": 256, "num_envs": 4, "rollout_length": 16, "progress": False}
    library.train(run.algo, run.env, start_from=run.state, out="c", **shape)
    assert "pass --start-from" in rlkit("train --config c/settings.toml", status=2).err
    rlkit(f"train --config c/settings.toml --start-from b --out d {QUIET}")
    assert_same_weights("d", "c")
    rlkit(f"resume source --steps 320 {QUIET}")
    assert "no longer holds" in rlkit("train --config b/settings.toml", status=2).err


def test_a_sweep_begins_at_its_configs_seed(rlkit):
    rlkit(f"{TRAIN} --out a --seed 3")
    rlkit("sweep --config a/settings.toml --seeds 2 --out b --no-plot")
    assert library.load_sweep("b").seeds == [3, 4]


def test_a_task_with_discrete_observations_trains_and_evaluate_reports_its_signal(rlkit):
    task = "FrozenLake-v1 --env-option is_slippery=false"
    assert "evaluation return" in rlkit(f"train A2C {task} {TINY} --no-plot --out a").out
    assert library.load("a").history["episodes"].sum() > 0
    figures = json.loads(rlkit("evaluate a --signal prob --json").out)
    assert figures["final_prob"] == 1 and figures["episode_prob"] >= 1
    assert "evaluation final_prob: 1.00" in rlkit("evaluate a --signal prob").out


@pytest.mark.parametrize(
    "command",
    [
        f"sweep a2c {CAVE} {TINY} --seeds 1 --grid env.api_key={SECRET}",
        f"sweep {BOTH} {CAVE},{CAVE} {TINY} --seeds 1 --env-option api_key={SECRET}",
        f"tune a2c {CAVE} {TINY} {TUNE} --space env.api_key={SECRET}",
    ],
    ids=["grid", "tasks", "search"],
)
def test_a_sweep_or_a_search_neither_saves_nor_shows_a_secret(rlkit, command):
    printed = rlkit(f"{command} --out a --no-plot")
    again = rlkit(f"{command} --out a --no-plot --resume")
    assert SECRET not in printed.out + printed.err + again.out + again.err
    files = [path for path in Path("a").rglob("*") if path.is_file()]
    assert files and not any(SECRET.encode() in path.read_bytes() for path in files)


def test_the_advice_to_resume_asks_for_a_secret_without_showing_it(rlkit, monkeypatch):
    with monkeypatch.context() as patch:
        press_ctrl_c(patch)
        line = f"train a2c {CAVE} {TINY} --env-option api_key={SECRET} --out a"
        advice = rlkit(line, status=130).err
    assert SECRET not in advice
    rlkit("", *advised(advice.replace("api_key=...", f"api_key={SECRET}")), *QUIET.split())
