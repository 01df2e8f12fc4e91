"""How arguments become a `RunSpec`. A field of `Options` is all that a new option needs."""

import concurrent.futures
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import rlkit
from rlkit.training.resolving import resolve
from rlkit.training.sweeps.halving import Halving
from rlkit.training.sweeps.specs import SpecMaker
from tests.training.miniature import ENV, algorithm, assert_same_run, sweep, train

FIELD = '    colour: int = setting(default=1, at_least=0, help="of the bike shed")\n'
PROGRAM = """
import rlkit
from rlkit.cli import main

def colour(folder):
    return rlkit.load(folder).settings["training"]["colour"]

def command(line, status=0):
    assert main(f"{line} --no-plot --no-progress".split()) == status

tiny = "a2c CartPole-v1 --env-option max_episode_steps=20 --num-envs 4 --rollout-length 16"
tiny += " --hidden 8 --head-scale 1 --schedule constant --steps 64"
command(f"train {tiny} --episodes 0 --colour -1", status=2)
command(f"train {tiny} --episodes 0 --colour 7 --out a")
rlkit.resume("a", steps=128, progress=False)
command("sweep --config a/settings.toml --seeds 1 --out b")
rlkit.resume("b", steps=192, progress=False)
print(colour("a"), colour("b/members/0-0"))
rlkit.resume("b", steps=256, colour=8, progress=False)
rlkit.resume("older", steps=1, progress=False)
print(colour("b/members/0-0"), colour("older"))
"""


@pytest.mark.slow
def test_a_new_field_reaches_the_command_configs_sweeps_records_and_resuming(tmp_path):
    shutil.copytree(Path(rlkit.__file__).parent, tmp_path / "rlkit")
    options = tmp_path / "rlkit/training/options.py"
    anchor = "    tensorboard: bool"
    options.write_text(options.read_text().replace(anchor, FIELD + anchor))
    train(1, out=tmp_path / "older")
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        text=True,
    )
    assert printed.splitlines()[-2:] == ["7 7", "8 1"]


def test_none_leaves_a_preset_or_a_saved_run_its_rollouts():
    left_out = dict.fromkeys(("steps", "num_envs", "rollout_length", "workers"))
    preset = {"steps": 7, "num_envs": 2, "rollout_length": 5}
    options = resolve("a2c", ENV, left_out | {"preset": preset}).options
    assert (options.steps, options.num_envs, options.rollout_length) == (7, 2, 5)


def test_a_grids_model_keys_change_a_whole_model_and_nothing_else():
    maker = SpecMaker("a2c", ENV, {"model": algorithm().model})
    (spec,) = maker.specs([{"model.hidden": (3,)}])
    assert spec.algo.model.recipe == algorithm().model.recipe | {"hidden": (3,)}
    with pytest.raises(ValueError, match=r"unknown grid key 'model\.gamma'"):
        SpecMaker("a2c", ENV, {}).specs([{"model.gamma": 0.5}])
    with pytest.raises(ValueError, match="hidden would have no effect"):
        resolve("a2c", ENV, {"model": algorithm().model, "hidden": (3,)})


@pytest.mark.slow
def test_a_run_that_trained_elsewhere_is_recorded_as_its_caller_described_it(tmp_path):
    settings = {"optimizer": "rmsprop_tf", "activation": jax.nn.elu, "hidden": (4,)}
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        trained = sweep({}, "a2c", updates=1, executor=pool, out=tmp_path, **settings)
    assert_same_run(rlkit.load_sweep(tmp_path).run(0), trained.run(0))


def test_a_resumed_search_gives_each_trial_the_workers_that_it_had(tmp_path, monkeypatch):
    def stop(halving, proposer):
        (spec,) = halving._maker.specs([{"num_envs": 6}])
        raise InterruptedError(spec.options.workers)

    monkeypatch.setattr(Halving, "search", stop)
    for _ in ("begun", "resumed"):
        with pytest.raises(InterruptedError, match="3"):
            rlkit.tune("a3c", ENV, {"num_envs": (4, 16)}, steps=None, out=tmp_path, resume=True)
