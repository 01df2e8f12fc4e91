import errno
import json
import shlex
import signal
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from rlkit import load, storage
from rlkit.report import Progress

pytestmark = pytest.mark.slow

# The programs of tests/training/miniature.py, so that they need no compilation of their own.
TINY = "--num-envs 4 --rollout-length 16 --hidden 8 --head-scale 1 --schedule constant --steps 256"
POLE = f"CartPole-v1 --env-option max_episode_steps=20 {TINY}"
TRAIN = f"train a2c {POLE} --no-plot --episodes 0"
SWEEP = f"sweep a2c {POLE} --seeds 2 --threads 1 --members-per-batch 1"
# Two names for one program.
BOTH = "a2c,a3c --workers 1 --no-asynchronous"


def assert_same_weights(one, other):
    jax.tree.map(np.testing.assert_array_equal, load(one).state.params, load(other).state.params)


def press_ctrl_c(patch):
    patch.setattr(Progress, "update", lambda *_: signal.raise_signal(signal.SIGINT))


def test_train_saves_to_fresh_folders_and_reports(rlkit):
    result = rlkit(f"train a2c {POLE} --episodes 3 --gamma 0.5")
    lines = dict(line.split(": ") for line in result.out.splitlines())
    run = load(lines["saved in"])
    assert run.algo.gamma == 0.5 and len(run.history["step"]) == 4
    assert lines["evaluation return"].startswith(f"{run.evaluate(episodes=3).mean():.2f} ")
    assert "mean of 3 episodes, 95% interval" in lines["random return"]
    assert rlkit("diagnose", lines["saved in"]).out == f"too short: {lines['too short']}\n"
    assert Path(lines["learning curve"]).read_bytes().startswith(b"\x89PNG")
    assert "256/256 steps" in result.err
    result = rlkit(f"{TRAIN} --no-progress")
    assert result.out.startswith(f"saved in: {Path('runs/a2c-CartPole-v1-2')}\ntoo short")
    assert result.err == ""


def test_saved_settings_train_the_same_run(rlkit):
    rlkit(f"{TRAIN} --out a --seed 3 --learning-rate 0.02 --env-option gravity=5")
    rlkit("train --config a/settings.toml --out b --no-plot --episodes 0")
    assert_same_weights("a", "b")
    assert "never overwritten" in rlkit(f"{TRAIN} --out a", status=2).err


def test_ctrl_c_saves_and_resume_goes_on_exactly(rlkit, monkeypatch):
    rlkit(f"{TRAIN} --out whole --steps 512")
    with monkeypatch.context() as patch:
        press_ctrl_c(patch)
        assert "rlkit resume cut" in rlkit(f"{TRAIN} --out cut", status=130).err
    assert len(load("cut").history["step"]) == 1
    rlkit("resume cut --no-plot --episodes 0")
    assert len(load("cut").history["step"]) == 4
    rlkit("resume cut --steps 512 --no-plot --episodes 0")
    assert_same_weights("whole", "cut")


def test_evaluate_plot_and_record(rlkit):
    rlkit(f"{TRAIN} --out a --evaluate-every 128 --evaluate-episodes 3")
    rlkit(f"{TRAIN} --out b")
    result = json.loads(rlkit("evaluate a --json --episodes 3 --best").out)
    assert result["mean"] == pytest.approx(np.nanmax(load("a").history["evaluation_return"]))
    result = json.loads(rlkit("evaluate a --json --episodes 3 --stochastic --seed 4").out)
    assert result["returns"] == load("a").evaluate(episodes=3, deterministic=False, seed=4).tolist()
    short = "--env gymnasium:CartPole-v1 --env-option max_episode_steps=2e0"
    assert json.loads(rlkit(f"evaluate a --json --episodes 2 {short}").out)["returns"] == [2, 2]
    assert "no best policy" in rlkit("evaluate b --best", status=2).err
    assert rlkit("plot a b --metric episode_return,entropy --out c.svg").out == "c.svg\n"
    assert "entropy" in Path("c.svg").read_text()
    videos = [Path(rlkit("record a --max-steps 2").out.strip()) for _ in range(2)]
    assert [video.name for video in videos] == ["video.mp4", "video-1.mp4"]
    assert all(b"ftyp" in video.read_bytes() for video in videos)


def test_a_sweep_is_interrupted_resumed_and_drawn(rlkit, monkeypatch):
    line = f"{SWEEP} --grid learning-rate=0,0.01 --no-plot"
    assert "best: learning_rate=" in rlkit(f"{line} --out whole").out
    with monkeypatch.context() as patch:
        press_ctrl_c(patch)
        assert "rlkit resume cut" in rlkit(f"{line} --out cut", status=130).err
    assert not Path("cut/members/1-1").exists()
    rlkit("resume cut --no-plot --members-per-batch 1")
    assert Path("cut/table.csv").read_text() == Path("whole/table.csv").read_text()
    assert Path(rlkit("plot cut").out.strip()).exists()
    assert "name one of its runs" in rlkit("evaluate cut", status=2).err


def test_a_file_of_the_users_is_kept_and_one_of_ours_is_replaced(rlkit):
    Path("out").mkdir()
    for name in ("table.csv", "learning_curve.png"):
        Path("out", name).write_text("mine")
    for steps in (256, 320):
        assert (
            str(Path("out/table-1.csv")) in rlkit(f"{SWEEP} --out out --resume --steps {steps}").out
        )
    assert [Path("out", name).read_text() for name in ("table.csv", "learning_curve.png")] == [
        "mine"
    ] * 2
    assert len(list(Path("out").glob("table*"))) == 2


MINE = """
import gymnasium
from tests.training.miniature import Scripted

def build(wage=1, table=None):
    return Scripted(lambda step: {"reward": float(wage)})

gymnasium.register("Paid-v0", build)
"""


def test_every_command_that_is_advised_works_as_printed(rlkit, monkeypatch):
    def follow(command, flag):
        refusal = rlkit(command, status=2).err
        advice = refusal.strip().rpartition("; pass ")[2]
        assert advice.startswith(flag), refusal
        return f"{command} {' '.join(shlex.split(advice))}"

    Path("paid_tasks.py").write_text(MINE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with monkeypatch.context() as patch:
        press_ctrl_c(patch)
        line = f"train a2c paid_tasks:Paid-v0 {TINY} --env-option wage=5 --env-option table=a.csv"
        stopped = rlkit(f"{line} --out a", status=130)
    advised = shlex.split(stopped.err.strip().rpartition("run: rlkit ")[2])
    assert "evaluation return: 25.00" in rlkit("", *advised).out
    assert "25.00" in rlkit(follow(follow("evaluate a", "--env "), "--env-option ")).out
    assert (
        "no rgb_array mode"
        in rlkit(follow(follow("record a", "--env "), "--env-option "), status=2).err
    )


def test_naming_the_saved_id_keeps_its_options(rlkit, monkeypatch):
    Path("waged_tasks.py").write_text(MINE.replace("Paid", "Waged"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    rlkit(f"train a2c waged_tasks:Waged-v0 {TINY} --env-option wage=5 --out a --no-plot")
    result = rlkit("evaluate a --env waged_tasks:Waged-v0 --episodes 2 --json")
    assert json.loads(result.out)["returns"] == [25, 25]


def test_a_grid_of_wrappers_finds_them_in_the_current_folder(rlkit, monkeypatch):
    Path("local_wrappers.py").write_text("from tests.own_task import Shorter")
    monkeypatch.setattr(sys, "path", list(sys.path))
    grid = "--grid env.wrappers=local_wrappers:Shorter --seeds 1"
    assert "saved in" in rlkit(f"sweep a2c gymnasium:CartPole-v1 {TINY} {grid} --no-plot").out


def test_a_list_of_configurations_resumes(rlkit):
    Path("c.toml").write_text("[[grid]]\nlearning_rate = 0.01\n[[grid]]\ngamma = 0.9")
    rlkit(f"{SWEEP} --config c.toml --out a --no-plot")
    rlkit("resume a --steps 320 --no-plot")
    assert len(load("a/members/1-1").history["step"]) == 5


def test_failures_have_status_1(rlkit, monkeypatch):
    wild = "--env-option gravity=3e38"
    assert "non-finite" in rlkit(f"{TRAIN} {wild}", status=1).err
    assert "every run diverged" in rlkit(f"{SWEEP} {wild} --no-plot", status=1).err

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device", "file")

    monkeypatch.setattr(storage.RunFolder, "save", full)
    assert "file: No space left" in rlkit(TRAIN, status=1).err


def test_one_command_compares_algorithms_on_tasks(rlkit):
    shape = TINY + " --seeds 2 --env-option max_episode_steps=20"
    out = rlkit(f"sweep {BOTH} CartPole-v1,gymnasium:CartPole-v1 {shape} --out a").out
    assert "beats a3c" in out and "best: algorithm=" in out
    assert Path("a/across_tasks.csv").read_text().startswith("algorithm,runs,diverged,iqm,")
    assert Path("a/learning_curve.png").exists()
    hosted = {"id": "gymnasium:CartPole-v1", "options": {"max_episode_steps": 20}}
    assert load("a/members/3-0").settings["env"] == hosted
    assert (
        "for ppo, " in rlkit(f"sweep trpo,ppo CartPole-v1 {shape} --grid max_kl=0.1", status=2).err
    )
    Path("c.toml").write_text('[grid]\nenv = ["os:getcwd"]')
    assert "names a module" in rlkit("sweep a2c --config c.toml", status=2).err
    assert "is not on" in rlkit("sweep a2c CartPole-v1 --config c.toml", status=2).err


def test_tune_needs_no_space_and_leaves_a_given_setting_alone(rlkit):
    rlkit(f"tune a2c {POLE} --lam 0.5 --trials 2 --rungs 1 --seeds 1 --test-seeds 1 --out a")
    columns = Path("a/table.csv").read_text().splitlines()[0].split(",")
    assert {"gamma", "learning_rate"} <= set(columns) and "lam" not in columns
    assert load("a/test/members/0-0").algo.lam == 0.5


def test_tune_writes_a_config_that_trains_the_winner(rlkit):
    line = f"tune a2c {POLE} --trials 3 --rungs 2 --seeds 1 --test-seeds 2 --out a"
    Path("c.toml").write_text('[space]\nlam = "0.5:1"\ngamma = [0.9, 0.99]')
    out = rlkit(f"{line} --config c.toml --space learning-rate=1e-4:0.1:log").out
    assert "score on fresh seeds" in out and "rlkit train --config a/best.toml" in out
    rlkit("train --config a/best.toml --seed 1 --out b --no-plot --episodes 0")
    assert Path("b/metrics.csv").read_text() == Path("a/test/members/0-0/metrics.csv").read_text()
    assert len(Path("a/table.csv").read_text().splitlines()) == 4
    assert "repeat its call" in rlkit("resume a", status=2).err
    for space, cause in (
        ("lam=1:0.5", "reversed"),
        ("lam=0.1,1,log", "0.1:1:log"),
        ("lam=", "empty"),
    ):
        assert cause in rlkit(f"{line} --space {space}", status=2).err
