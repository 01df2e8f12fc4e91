"""The defaults on the tasks of real_tasks.py, beside those of Stable-Baselines3.

Usage: python -m benchmarks.real_units rlkit|sb3 [--seeds N] [--only TEXT]. Each result is saved
as it comes, and one that is saved is not measured again: delete its line to repeat it. It exits
with 1 if rlkit closes less than 90% of a gap, as a mean of the seeds.
"""

import argparse
import functools
import json
import subprocess
import sys

import numpy as np

import rlkit
from benchmarks import real_tasks
from benchmarks.results import RESULTS, ROOT, remembered
from benchmarks.turns import peer_python

TARGET = 0.9


def train_rlkit(algorithm: str, task: type[real_tasks.Task], seed: int) -> float:
    """The share of the gap that the final policy closes."""
    steps = real_tasks.STEPS[algorithm]
    run = rlkit.train(algorithm, task, steps=steps, seed=seed, progress=False)
    return real_tasks.gap_closed(task, run.policy())


def train_sb3(algorithm: str, task: type[real_tasks.Task], seed: int) -> float:
    """The same for the peer, in its own environment."""
    script = "benchmarks.peers.sb3_real_tasks"
    command = [peer_python("sb3"), "-m", script, algorithm, task.__name__, str(seed)]
    return float(subprocess.check_output(command, cwd=ROOT))


LIBRARIES = {"rlkit": train_rlkit, "sb3": train_sb3}


def saved_gaps(library: str, algorithm: str, task: type[real_tasks.Task]) -> dict[int, float]:
    """The share of the gap that each saved seed closed."""
    path = RESULTS / f"real_units_{library}.jsonl"
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    wanted = algorithm, task.__name__
    return {row["seed"]: row["gap"] for row in rows if (row["algorithm"], row["task"]) == wanted}


def measure(library: str, algorithm: str, task: type[real_tasks.Task], seeds: int) -> float:
    """The mean over the seeds, after training those that are not saved."""

    def gap(seed: int) -> dict[str, float]:
        return {"gap": round(LIBRARIES[library](algorithm, task, seed), 3)}

    for seed in range(seeds):
        key = {"algorithm": algorithm, "task": task.__name__, "seed": seed}
        remembered(f"real_units_{library}", key, functools.partial(gap, seed))
    gaps = list(saved_gaps(library, algorithm, task).values())
    print(f"{algorithm} {task.__name__}: {np.mean(gaps):.2f} of {gaps}", flush=True)
    return float(np.mean(gaps))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="", help="the pairs that hold this text: 'sac Battery'")
    given = parser.parse_args()
    means = [
        measure(given.library, algorithm, task, given.seeds)
        for task in real_tasks.TASKS
        for algorithm in real_tasks.algorithms_for(task)
        if given.only in f"{algorithm} {task.__name__}"
    ]
    return int(given.library == "rlkit" and min(means) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
