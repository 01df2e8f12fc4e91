"""The speed table: rlkit and its peers by turns, each in a fresh process.

Usage: python -m benchmarks.speed [ROUNDS]. Run nothing else meanwhile. The peers are installed by
name into environments of their own. It exits with 1 if a median ratio misses its target.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.results import ROOT, save

# The interpreter, and what to install in turn. Rejax gets the same JAX as rlkit.
PEERS = {
    "sb3": ("python3", [["torch==2.13.0"], ["sb3-contrib==2.9.2", "gymnasium[mujoco]"]]),
    "rejax": (sys.executable, [["rejax==0.1.3", "gymnax==0.0.9"]]),
}
TARGETS = {
    "TRPO, compiled CartPole": 20,
    "TRPO, Gymnasium's CartPole": 5,
    "TRPO, Hopper-v5, two workers": 2.2,
    "PPO, compiled CartPole": 1.15,
    "A sweep of 16 PPO runs": 1.3,
    "LSTM PPO, compiled CartPole": 12,
    "The whole command, cold": 2,
    "The whole command, a second time": 4,
    "Hopper-v5, two workers against one": 1.4,
    "Hopper-v5, two workers against the simulator alone": 0,
}


def install(name: str) -> None:
    folder, (python, stages) = ROOT / f".venv-{name}", PEERS[name]
    if not (folder / "ready").exists():
        subprocess.run([python, "-m", "venv", folder], check=True)
        for packages in stages:
            subprocess.run([folder / "bin/pip", "install", "-q", *packages], check=True)
        (folder / "ready").touch()


def start(*command: Any, **environment: str) -> subprocess.Popen:
    inherited = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    arguments = list(map(str, command))
    return subprocess.Popen(
        arguments, cwd=ROOT, env=inherited | environment, stdout=subprocess.PIPE
    )


def output(process: subprocess.Popen) -> bytes:
    printed = process.communicate()[0]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return printed


def measure(*command: Any) -> dict[str, float]:
    began = time.perf_counter()
    result = json.loads(output(start(*command)).splitlines()[-1])
    return result | {"seconds": time.perf_counter() - began}


def peer(name: str, *arguments: Any) -> dict[str, float]:
    return measure(ROOT / f".venv-{name}/bin/python", f"benchmarks/peers/run_{name}.py", *arguments)


def ours(*arguments: Any) -> dict[str, float]:
    return measure(sys.executable, "-m", "benchmarks.workloads", *arguments)


def whole_command(folder: str, name: str) -> dict[str, float]:
    """From the shell to the last line: it also saves, evaluates and draws the curve."""
    arguments = "train", "trpo", "CartPole-v1", "--steps", 200_000, "--out", Path(folder, name)
    began = time.perf_counter()
    output(start(sys.executable, "-m", "rlkit", *arguments, JAX_COMPILATION_CACHE_DIR=folder))
    return {"seconds": time.perf_counter() - began}


def simulator_alone() -> dict[str, float]:
    command = sys.executable, "-m", "benchmarks.workloads", "simulator", "Hopper-v5", 61_440, 2
    return {"rate": sum(json.loads(output(p))["rate"] for p in [start(*command), start(*command)])}


def one_round() -> list[tuple[dict[str, float], dict[str, float]]]:
    """Our figure and the peer's for each row of `TARGETS`, measured next to each other."""
    compiled = ours("trpo", "CartPole-v1", 1_024_000)
    sb3 = peer("sb3", "trpo", "CartPole-v1", 200_000)
    hosted = ours("trpo", "gymnasium:CartPole-v1", 204_800)
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = whole_command(folder, "first"), whole_command(folder, "second")
    one, two = ours("trpo", "Hopper-v5", 40_960), ours("trpo", "Hopper-v5", 81_920, 2)
    return [
        (compiled, sb3),
        (hosted, sb3),
        (two, peer("sb3", "trpo", "Hopper-v5", 20_480)),
        (ours("ppo", "CartPole-v1", 1_024_000), peer("rejax", 1_024_000, 1)),
        (ours("sweep", "CartPole-v1", 102_400), peer("rejax", 102_400, 16)),
        (ours("lstm-ppo", "CartPole-v1", 122_880), peer("sb3", "lstm-ppo", "CartPole-v1", 12_288)),
        (cold, {"seconds": sb3["seconds"]}),
        (warm, {"seconds": sb3["seconds"]}),
        (two, one),
        (two, simulator_alone()),
    ]


def summary(pairs: tuple[Any, ...]) -> dict[str, Any]:
    unit = "rate" if "rate" in pairs[0][0] else "seconds"
    ratios = [(a[unit] / b[unit]) ** (1 if unit == "rate" else -1) for a, b in pairs]
    medians = [
        {name: round(statistics.median(pair[side][name] for pair in pairs), 1) for name in figures}
        for side, figures in enumerate(pairs[0])
    ]
    ratio, spread = statistics.median(ratios), [round(x, 2) for x in ratios]
    return {"ratio": round(ratio, 2), "ratios": spread, "rlkit": medians[0], "peer": medians[1]}


def main(rounds: int = 3) -> int:
    for name in PEERS:
        install(name)
    measured = zip(*(one_round() for _ in range(rounds)), strict=True)
    table = {name: summary(pairs) for name, pairs in zip(TARGETS, measured, strict=True)}
    save("speed", table)
    missed = [name for name, row in table.items() if row["ratio"] < TARGETS[name]]
    for name, row in table.items():
        print(f"{name}: {row['ratio']}x {row['ratios']}", "MISSED" * (name in missed))
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
