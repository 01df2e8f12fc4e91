"""Wall time from the command to a good policy, by turns with peers.

Usage: python -m benchmarks.time_to_policy [TEXT], for the races whose name holds that text. Run
nothing else meanwhile. Each run is a fresh process with empty caches. Each result is saved as it
comes, and is not measured again until you delete its line.
"""

import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import rlkit
from benchmarks.results import ROOT, remembered
from benchmarks.turns import peer_python, variables

SEEDS = range(3)
PATIENCE = 400  # seconds, after which a peer gives up


class Race(NamedTuple):
    """`target` is a mean return: of evaluations so many steps apart, or with 0 of training."""

    algorithm: str
    task: str
    target: int
    peers: tuple[str, ...]
    evaluate_every: int = 0
    flags: str = ""

    @property
    def name(self) -> str:
        return f"{self.algorithm.upper()}, {self.task}"


RACES = (
    Race("sac", "Pendulum-v1", -200, ("rltools", "sbx")),
    Race("trpo", "Hopper-v5", 3000, ("sb3",), 50_000, "--steps 1e6 --workers 2"),
    Race("ppo", "Hopper-v5", 3000, ("sbx",), 50_000, "--steps 1e6 --workers 2"),
    Race("sac", "HalfCheetah-v5", 5000, ("sbx",)),
)


def timed(command: list[Any], side: str, folder: str) -> tuple[float, str]:
    """The seconds and the output of a command whose caches are in `folder`."""
    caches = {"TMPDIR": folder}
    if side == "rlkit":
        caches["JAX_COMPILATION_CACHE_DIR"] = str(Path(folder, "cache"))
    environment = variables(side, **caches)
    began = time.perf_counter()
    output = subprocess.check_output(list(map(str, command)), env=environment, text=True)
    return round(time.perf_counter() - began, 1), output


def ours(race: Race, seed: int, folder: str) -> dict[str, Any]:
    """On Gymnasium's own task, as the peers are, and not on a port of it."""
    task = f"gymnasium:{race.task}"
    if rlkit.presets.preset(race.algorithm, task).keys() - {"steps"}:
        raise SystemExit(f"{race.name} has a preset, and the race is for the defaults")
    out = Path(folder, "run")
    command = [sys.executable, "-m", "rlkit", "train", race.algorithm, task, "--out", out]
    command += f"--seed {seed} --stop-at {race.target} --episodes 0 --no-plot {race.flags}".split()
    if race.evaluate_every:
        command += ["--evaluate-every", race.evaluate_every]
    seconds, _ = timed(command, "rlkit", folder)
    run = rlkit.load(out)
    steps = int(run.history["step"][-1])
    return {"seconds": seconds, "steps": steps, "reached": run.stopped == "stop_at"}


def theirs(race: Race, peer: str, seed: int, folder: str) -> dict[str, Any]:
    command = [peer_python(peer), ROOT / "benchmarks/peers/to_return.py", peer]
    command += [race.algorithm, race.task, race.target, race.evaluate_every, seed, PATIENCE]
    seconds, output = timed(command, peer, folder)
    return {"seconds": seconds, **json.loads(output.splitlines()[-1])}


def measure(race: Race, side: str, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return ours(race, seed, folder) if side == "rlkit" else theirs(race, side, seed, folder)


def main(text: str = "") -> None:
    chosen = [race for race in RACES if text in race.name]
    for race in chosen:
        for seed in SEEDS:
            for side in ("rlkit", *race.peers):
                key = {"race": race.name, "side": side, "seed": seed}
                remembered("time_to_policy", key, functools.partial(measure, race, side, seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
