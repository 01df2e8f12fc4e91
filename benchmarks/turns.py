"""Processes that take turns at a workload: rlkit, its last release, and its peers.

Each starts once and then waits, so that the turns of two sides lie seconds apart.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.results import ROOT

RELEASE = "3c2dbb3"
_SB3 = ["sb3-contrib==2.9.2", "gymnasium[mujoco]", "ale-py", "opencv-python-headless"]
_REJAX = ["rejax==0.1.3", "gymnax==0.0.9"]
# The interpreter, and what to install in turn.
PEERS = {
    "sb3": ("python3", [["torch==2.13.0"], _SB3]),
    "sbx": ("python3", [["torch==2.13.0"], ["sbx-rl==0.28.0", "gymnasium[mujoco]"]]),
    "d3rlpy": ("python3", [["torch==2.13.0"], ["d3rlpy==2.8.1"]]),
    "rltools": (sys.executable, [["rltools[mkl]==2.2.1", "gymnasium[mujoco]"]]),
    "rejax": (sys.executable, [_REJAX]),
    "rejax-cuda": (sys.executable, [[*_REJAX, "jax[cuda12]"]]),
}


def peer_python(name: str) -> Path:
    """The interpreter of a peer's own environment, which is made at first use."""
    folder, (python, stages) = ROOT / f".venv-{name}", PEERS[name]
    if not (folder / "ready").exists():
        subprocess.run([python, "-m", "venv", folder], check=True)
        for packages in stages:
            subprocess.run([folder / "bin/pip", "install", "-q", *packages], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def source(side: str) -> Path:
    """The folder that holds the package of "rlkit" or of the "release"."""
    if side == "rlkit":
        return ROOT
    if not (folder := ROOT / f".venv-release-{RELEASE}").exists():
        archive = subprocess.check_output(["git", "archive", RELEASE, "rlkit"], cwd=ROOT)
        folder.mkdir()
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def variables(side: str, **more: str) -> dict[str, str]:
    """The environment of a side's process. It has no compilation cache unless `more` names one."""
    inherited = {name: x for name, x in os.environ.items() if not name.startswith("JAX_")}
    return inherited | ({} if side in PEERS else {"PYTHONPATH": str(source(side))}) | more


class Side:
    """One process, from a command such as "release trpo CartPole-v1 204800".

    Attributes:
        first: What it reported of its first update.
    """

    def __init__(self, command: str, **more: str) -> None:
        side, *arguments = command.split()
        python = peer_python(side) if side in PEERS else sys.executable
        script = f"peers/run_{side.removesuffix('-cuda')}.py" if side in PEERS else "workloads.py"
        self._process: Any = subprocess.Popen(
            [python, ROOT / "benchmarks" / script, *arguments],
            env=variables(side, **more),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.first = self.finish()

    def begin(self) -> None:
        print(file=self._process.stdin, flush=True)

    def finish(self) -> dict[str, float]:
        for line in self._process.stdout:
            if line.startswith("{"):
                return json.loads(line)
        raise subprocess.CalledProcessError(self._process.wait(), self._process.args)

    def close(self) -> None:
        self._process.communicate()
