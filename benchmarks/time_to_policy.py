"""Wall time from the command to a training return of 3000 on Hopper, by turns with sb3-contrib.

Usage: python -m benchmarks.time_to_policy. Run nothing else meanwhile. Each run is a fresh process
with an empty compilation cache. It exits with 1 unless the median is TARGET times sooner.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import rlkit
from benchmarks.results import ROOT, save
from benchmarks.turns import peer_python, variables

TASK, RETURN, SEEDS, TARGET = "Hopper-v5", 3000, 3, 4


def timed(command: list[Any], environment: dict[str, str]) -> tuple[float, str]:
    began = time.perf_counter()
    output = subprocess.check_output(list(map(str, command)), env=environment, text=True)
    return round(time.perf_counter() - began, 1), output


def ours(seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        out, cache = Path(folder, "run"), str(Path(folder, "cache"))
        command = [sys.executable, "-m", "rlkit", "train", "trpo", TASK, "--out", out]
        command += f"--seed {seed} --stop-at {RETURN} --workers 2 --episodes 0 --no-plot".split()
        seconds, _ = timed(command, variables("rlkit", JAX_COMPILATION_CACHE_DIR=cache))
        run = rlkit.load(out)
        steps = int(run.history["step"][-1])
        return {"seconds": seconds, "steps": steps, "reached": run.stopped == "stop_at"}


def theirs(seed: int) -> dict[str, Any]:
    command = [peer_python("sb3"), ROOT / "benchmarks/peers/sb3_to_return.py", TASK, RETURN, seed]
    seconds, output = timed(command, variables("sb3"))
    return {"seconds": seconds, **json.loads(output.splitlines()[-1])}


def main() -> int:
    sides: dict[str, list[dict[str, Any]]] = {"rlkit": [], "sb3-contrib": []}
    for seed in range(SEEDS):
        for (name, results), side in zip(sides.items(), (ours, theirs), strict=True):
            results.append(side(seed))
            print(name, seed, results[-1], flush=True)
    own, peer = (statistics.median(x["seconds"] for x in results) for results in sides.values())
    save("time_to_policy", {"sides": sides, "ratio": round(peer / own, 2), "target": TARGET})
    is_met = peer / own >= TARGET and all(x["reached"] for x in sides["rlkit"])
    print(f"{peer / own:.2f} times sooner", "MISSED" * (not is_met))
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
