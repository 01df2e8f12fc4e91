import os
import subprocess
import sys
from pathlib import Path

import pytest

from rlkit import __version__
from rlkit.cli import inspection, process


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "did you mean 'train'"),
        ("train trpo", "ENV is missing"),
        ("train tpro CartPole-v1", "did you mean 'trpo'"),
        ("train trpo CartPol-v1", "CartPole-v1"),
        ("train trpo CartPole-v1 --gama 1", "did you mean '--gamma'"),
        ("train trpo CartPole-v1 --gam 1", "unknown argument --gam"),
        ("train trpo CartPole-v1 --gamma 99", "gamma must be at least 0 and at most 1"),
        ("train trpo CartPole-v1 --clip 0.1", "--clip is a setting of ppo"),
        ("train trpo CartPole-v1 --steps many", "steps must be a whole number"),
        ("train trpo CartPole-v1 --steps 0", "steps must be at least 1"),
        ("train trpo CartPole-v1 --asynchronous", "cannot run asynchronously"),
        ("train trpo CartPole-v1 --env-option gravity", "NAME=VALUE"),
        ("train trpo CartPole-v1 --env-option gravty=1", "did you mean 'gravity'"),
        ("train trpo FrozenLake-v1 --env-option map_name=9x9", "9x9"),
        ("train trpo CartPole-v1 --resume", "needs --out"),
        ("train --config absent.toml", "absent.toml: No such file"),
        ("sweep trpo CartPole-v1 --grid maxkl=1", "did you mean 'max_kl'"),
        ("sweep trpo CartPole-v1 --grid max_kl=", "max_kl is empty"),
        ("sweep trpo CartPole-v1 --grid gamma=0.9,2", "gamma must be"),
        ("sweep trpo CartPole-v1 --grid seed=1,2", "give them as --seeds"),
        ("sweep trpo CartPole-v1 --grid model=mlp", "model"),
        ("sweep trpo CartPole-v1 --grid lam=1 --grid lam=0", "lam is set twice"),
        ("tune trpo CartPole-v1 --gamma 0.9 --lam 0.9 --max-kl 0.1", "nothing to tune"),
        ("train trpo CartPole-v1 --devices some", "devices must be a count"),
        ("train trpo CartPole-v1 --network-option gamma=1", "a setting of its own"),
        ("train trpo CartPole-v1 more", "unknown argument more"),
        ("train trpo CartPole-v1 --lr 1", "did you mean '--learning-rate'"),
        ("train trpo CartPole-v1 --hidden 1,024", "one number or several"),
        ("train trpo CartPole-v1 --hidden 1,500", "one number or several"),
        ("sweep trpo CartPole-v1 --grid max_kl=0,01", "one number or several"),
        ("train trpo CartPole-v1 --hidden 1e7", "at most 65,536"),
        ("train ppo CartPole-v1 --epochs 1e9", "at most 10,000"),
        ("train trpo CartPole-v1 --episodes 1e9", "at most 100,000"),
        ("sweep trpo CartPole-v1 --threads 1e9", "at most 1,024"),
        ("train trpo CartPole-v1 --steps 1e30", "steps must be at least 1 and at most"),
        ("train trpo CartPole-v1 --network gru --network-option depth=1000000", "at most 100"),
        ("train trpo FrozenLake-v1 --num-envs 1e6", "at most 16,384"),
        ("evaluate", "required: DIR"),
        ("evaluate absent", "holds no run"),
        ("resume absent", "holds no run"),
        ("plot absent", "holds no run"),
        ("envs CratPole-v1", "did you mean 'CartPole-v1'"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(rlkit, line, message):
    result = rlkit(line, status=2)
    assert message in result.err and len(result.err.splitlines()) == 1
    assert result.out == "" and not list(Path().iterdir())


def test_a_bug_is_not_taken_for_the_users_mistake(rlkit, monkeypatch):
    monkeypatch.setattr(inspection, "available", lambda: int("a bug"))
    with pytest.raises(ValueError, match="a bug"):
        rlkit("envs")


def test_help_has_the_algorithms_own_flags(rlkit):
    text = rlkit("train ppo --help").out
    assert "--clip X" in text and "--no-normalize-observations" in text and "--max-kl" not in text
    assert "--max-kl" in rlkit("sweep --help").out
    assert "--metric NAME" in rlkit("plot --help").out
    assert rlkit("", status=2).err == rlkit("--help").out


def test_envs_lists_ids_with_their_suites(rlkit):
    lines = [line.split()[:2] for line in rlkit("envs cartpole-v1").out.splitlines()]
    assert ["CartPole-v1", "rlkit"] in lines and ["gymnasium:CartPole-v1", "gymnasium"] in lines


def test_only_results_reach_standard_output(rlkit, monkeypatch):
    monkeypatch.setattr(inspection, "available", lambda: print("a banner") or {"suite": ["A"]})
    result = rlkit("envs")
    assert (result.out, result.err) == ("A  suite\n", "a banner\n")


@pytest.fixture
def fresh(monkeypatch, tmp_path):
    """The environment variables of a Linux process without a screen that has not imported JAX."""
    monkeypatch.setattr(process, "sys", type("sys", (), {"modules": {}, "platform": "linux"}))
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path / "cache")})
    return os.environ


def test_the_users_choices_stand(fresh, tmp_path):
    fresh.update(JAX_COMPILATION_CACHE_DIR=str(tmp_path), MUJOCO_GL="osmesa")
    process.prepare_process(renders=True)
    assert (fresh["JAX_COMPILATION_CACHE_DIR"], fresh["MUJOCO_GL"]) == (str(tmp_path), "osmesa")


def test_an_unusable_cache_folder_is_no_error(fresh, tmp_path):
    (tmp_path / "cache").touch()
    process.prepare_process(renders=True)
    assert "JAX_COMPILATION_CACHE_DIR" not in fresh and fresh["MUJOCO_GL"] == "egl"


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "text"), [("--help", "evaluate"), ("--version", __version__)])
def test_help_and_version_import_no_jax(flag, text):
    command = [sys.executable, "-X", "importtime", "-m", "rlkit", flag]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert text in done.stdout and "rlkit.cli" in imported and not {"jax", "numpy"} & imported


@pytest.mark.slow
def test_a_second_command_finds_its_programs_in_the_cache(tmp_path):
    variables = {k: v for k, v in os.environ.items() if not k.startswith("JAX_COMPILATION")}
    variables |= {name: str(tmp_path) for name in ("XDG_CACHE_HOME", "HOME", "LOCALAPPDATA")}
    line = "-m rlkit train a2c CartPole-v1 --steps 64 --hidden 4 --no-plot --episodes 0 --seed"
    entries = []
    for seed in "01":
        command = [sys.executable, *line.split(), seed, "--no-progress"]
        done = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        entries.append(
            {x: x.stat().st_mtime_ns for x in tmp_path.glob("**/rlkit/jax/cpython-3*/*-cache")}
        )
    assert entries[0] and entries[0] == entries[1]


@pytest.mark.slow
def test_training_begins_without_the_libraries_that_only_reports_need():
    code = "import sys, rlkit.cli.training; print({'scipy.stats', 'matplotlib'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
