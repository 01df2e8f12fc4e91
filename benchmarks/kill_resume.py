"""Signal a run or a sweep at random moments, and check that it resumes to the same bits.

    python benchmarks/kill_resume.py [--kills 50] [--only TEXT]

The kills take the cases and the signals below in turn. Each case is one folder, whose training is
resumed and signalled again and again. It saves after every update, so many signals land in a
write. After each, a copy of the folder is resumed to the end and compared with the same work
uninterrupted.
"""

import argparse
import contextlib
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

import rlkit

LONGEST_WAIT = 0.1  # seconds from a process's first update to its first signal
UPDATES_PER_KILL = 50  # more than a process makes and saves in that time, on average
HOST = "gymnasium:CartPole-v1"
CASES: dict[str, dict[str, Any]] = {
    "a compiled run": {},
    "a Gymnasium run": {"env": HOST},
    "two workers": {"env": HOST, "workers": 2},
    "a vmapped sweep": {"seeds": 2, "members_per_batch": 2},
    "a sweep in two workers": {"env": HOST, "seeds": 2, "workers": 2},
}
KILL, TERM, INT = signal.SIGKILL, signal.SIGTERM, signal.SIGINT
# The signals, and the seconds between them. Ctrl-C goes to the whole group, as a terminal sends it.
SIGNALS = [([KILL], 0), ([TERM], 0), ([INT], 0), ([TERM, TERM], 0.01), ([INT, INT, TERM], 0.55)]


def work(case: str, updates: int, **options: Any) -> list[rlkit.Run]:
    options = {"num_envs": 4, "rollout_length": 16, "progress": False, **CASES[case], **options}
    env = rlkit.envs.make(options.pop("env", "CartPole-v1"), max_episode_steps=20)
    trpo = rlkit.TRPO(rlkit.actor_critic(env.observation_space, env.action_space, hidden=8))
    if "seeds" not in options:
        return [rlkit.train(trpo, env, steps=64 * updates, **options)]
    sweep = rlkit.sweep(trpo, env, {}, steps=64 * updates, **options)
    return [sweep.run(0, seed) for seed in sweep.seeds] if sweep.finished.all() else []


def start_and_signal(arguments: list[Any], wait: float, numbers: list[int], gap: float) -> None:
    """Resume the work in a new process, and signal that `wait` seconds after its first update."""
    command = [sys.executable, __file__, "--victim", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout is not None
        process.stdout.readline()
        time.sleep(wait)
        if process.poll() is not None:
            sys.exit(f"the work ended by itself, with status {process.returncode}")
        for number in numbers:
            with contextlib.suppress(ProcessLookupError):
                (os.killpg if number == INT else os.kill)(process.pid, number)
            time.sleep(gap)
        process.communicate(timeout=120)  # until its workers have closed the pipe too


def is_same(first: list[rlkit.Run], second: list[rlkit.Run]) -> bool:
    a, b = (jax.tree.leaves([(run.state, run.history) for run in runs]) for runs in (first, second))
    return all(np.array_equal(x, y, equal_nan=True) for x, y in zip(a, b, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    parser.add_argument("--victim", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    warnings.filterwarnings("ignore", ".* has no checkpoint, so the run starts again")
    if given.victim:
        signal.signal(INT, signal.default_int_handler)  # a background job inherits an ignored one
        case, updates, out = given.victim
        saving = {"out": out, "resume": True, "checkpoint_every": 1}
        work(case, int(updates), callback=lambda run: print(flush=True), **saving)
        return

    cases = [case for case in CASES if given.only in case]
    updates, moments, same = (
        UPDATES_PER_KILL * -(-given.kills // len(cases)),
        random.Random(given.seed),
        0,
    )
    expected = {case: work(case, updates) for case in cases}
    turns = itertools.cycle(itertools.product(SIGNALS, cases))
    with tempfile.TemporaryDirectory() as root:
        for kill, ((numbers, gap), case) in enumerate(itertools.islice(turns, given.kills)):
            folder = Path(root, case)
            start_and_signal(
                [case, updates, folder], moments.uniform(0, LONGEST_WAIT), numbers, gap
            )
            newest = max((int(path.stem) for path in folder.rglob("*.npz")), default=0)
            where = " in a write" if any(folder.rglob("*.partial")) else ""
            copy = shutil.copytree(folder, Path(root, str(kill)))
            agrees = is_same(work(case, updates, out=copy, resume=True), expected[case])
            names = "+".join(signal.Signals(number).name for number in numbers)
            verdict = "same" if agrees else "DIFFERENT"
            print(f"{case}, {names}{where} after update {newest}: {verdict}", flush=True)
            same += agrees
    print(f"{same} of {given.kills} resumed to the same state and history, bit for bit")
    sys.exit(same != given.kills)


if __name__ == "__main__":
    main()
