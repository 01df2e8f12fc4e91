"""RLtools' SAC with its defaults, on Gymnasium's Pendulum, in an environment of its own.

Usage: run_rltools.py sac ENV STEPS. It answers as benchmarks/workloads.py does.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import rltools


def trainer(build: Callable[[], gymnasium.Env], seed: int) -> Any:
    """A run without end, whose actions lie in [-1, 1]. The first call compiles C++."""

    def seeded() -> gymnasium.Env:
        env = gymnasium.wrappers.RescaleAction(build(), -1, 1)
        env.reset(seed=seed)
        return env

    limits = {"STEP_LIMIT": 10**7, "REPLAY_BUFFER_CAP": 100_000}
    return rltools.SAC(seeded, enable_evaluation=False, **limits).State(seed)


def main(_: str, task: str, steps: str) -> None:
    began = time.perf_counter()
    state = trainer(lambda: gymnasium.make(task), seed=0)
    for _ in range(128):  # it learns from the 100th step on
        state.step()
    print(json.dumps({"first_update_seconds": time.perf_counter() - began}), flush=True)
    while sys.stdin.readline():
        began = time.perf_counter()
        for _ in range(int(steps)):
            state.step()
        print(json.dumps({"rate": int(steps) / (time.perf_counter() - began)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
