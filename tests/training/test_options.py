"""A field of `Options` is all that a new option needs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rlkit

FIELD = '    colour: int = setting(default=1, at_least=0, help="of the bike shed")\n'
PROGRAM = """
import rlkit
from rlkit.cli import main

def colour(folder):
    return rlkit.load(folder).settings["training"]["colour"]

def command(line, status=0):
    assert main(f"{line} --no-plot --no-progress".split()) == status

tiny = "a2c CartPole-v1 --num-envs 4 --rollout-length 16 --hidden 4 --schedule constant --steps 64"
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
    older = {"hidden": 4, "schedule": "constant", "steps": 64, "num_envs": 4, "rollout_length": 16}
    rlkit.train("a2c", "CartPole-v1", **older, out=tmp_path / "older", progress=False)
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        text=True,
    )
    assert printed.splitlines()[-2:] == ["7 7", "8 1"]
