"""Kill a run with SIGKILL at random moments, and check that it resumes to the same weights.

    python benchmarks/kill_resume.py [--kills 20] [--env gymnasium:CartPole-v1]

One run is killed again and again. It saves after every update, so many kills land in a write.
After each kill a copy of its folder is resumed to the end and compared with a run that was never
interrupted.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import rlkit

LONGEST_WAIT = 0.1  # seconds from a process's first update to its kill
UPDATES_PER_KILL = 100  # more than a process can save in that time


def train(env_id: str, updates: int, **options: Any) -> rlkit.Run:
    env = rlkit.envs.make(env_id, max_episode_steps=20)
    trpo = rlkit.TRPO(rlkit.actor_critic(env.observation_space, env.action_space, hidden=8))
    shape = {"num_envs": 4, "rollout_length": 16}
    return rlkit.train(trpo, env, steps=64 * updates, progress=False, **shape, **options)


def start_and_kill(folder: Path, wait: float) -> None:
    """Resume the run in a new process, and kill that `wait` seconds after its first update."""
    command = [sys.executable, __file__, *sys.argv[1:], "--victim", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        process.stdout.readline()
        time.sleep(wait)
        if process.poll() is not None:
            sys.exit(f"the run ended by itself, with status {process.returncode}")
        process.kill()


def is_same(first: rlkit.Run, second: rlkit.Run) -> bool:
    a, b = (jax.tree.leaves((run.state, run.history)) for run in (first, second))
    return all(np.array_equal(x, y, equal_nan=True) for x, y in zip(a, b, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    parser.add_argument("--victim", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    updates = UPDATES_PER_KILL * given.kills
    if given.victim:
        saving = {"out": given.victim, "resume": True, "checkpoint_every": 1}
        train(given.env, updates, callback=lambda run: print(flush=True), **saving)
        return

    expected, moments, same = train(given.env, updates), random.Random(given.seed), 0
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, "killed")
        for kill in range(given.kills):
            start_and_kill(folder, moments.uniform(0, LONGEST_WAIT))
            newest = max((int(path.stem) for path in folder.rglob("*.npz")), default=0)
            where = " in a write" if any(folder.rglob("*.partial")) else ""
            copy = shutil.copytree(folder, Path(root, str(kill)))
            agrees = is_same(train(given.env, updates, out=copy, resume=True), expected)
            print(f"killed{where} after update {newest}: {'same' if agrees else 'DIFFERENT'}")
            same += agrees
    print(f"{same} of {given.kills} resumed to the same state and history, bit for bit")
    sys.exit(same != given.kills)


if __name__ == "__main__":
    main()
