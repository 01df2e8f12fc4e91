"""The time of a CPO update against a TRPO update, at the standard sizes.

Usage: python -m benchmarks.constraints [ROUNDS]. Run nothing else meanwhile. The two take turns.
It exits with 1 if the median ratio is above 2.2.
"""

import functools
import statistics
import sys
import time
from typing import Any

import rlkit
from benchmarks.results import save
from benchmarks.workloads import TRPO_WORK

TARGET, UPDATES, STEPS_PER_UPDATE = 2.2, 100, 16 * 128


def timer(kind: Any) -> Any:
    """Seconds for an update, as `train` compiles it. Rollouts of this task cost next to nothing."""
    algo = kind.for_env("rlkit:Thrust", **TRPO_WORK)
    train = functools.partial(rlkit.train, algo, "rlkit:Thrust", num_envs=16, progress=False)
    train(steps=1)

    def seconds() -> float:
        began = time.perf_counter()
        train(steps=UPDATES * STEPS_PER_UPDATE)
        return (time.perf_counter() - began) / UPDATES

    return seconds


def main(rounds: int = 5) -> int:
    timers = [timer(kind) for kind in (rlkit.TRPO, rlkit.CPO)]
    pairs = [[seconds() for seconds in timers] for _ in range(rounds)]
    ratios = sorted(round(cpo / trpo, 2) for trpo, cpo in pairs)
    times = [round(1000 * statistics.median(column), 1) for column in zip(*pairs, strict=True)]
    table = {"milliseconds": times, "ratio": statistics.median(ratios), "ratios": ratios}
    print(table)
    save("constraints", table)
    return int(statistics.median(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
