"""What relabelling adds to an update's time, and that time against the buffer's capacity.

Usage: python -m benchmarks.hindsight [ROUNDS]. Run nothing else meanwhile. The two sides of a pair
take turns, and a time is the difference between a long and a short run. It exits with 1 if a median
ratio is above 1.25.
"""

import statistics
import sys
import time
from typing import Any

import numpy as np

import rlkit
from benchmarks.partial_tasks import BitFlipping, Reaching
from benchmarks.results import save


class OnHost(Reaching):
    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> Any:
        return super().compute_reward(np.asarray(achieved), np.asarray(desired), info)


TARGET = 1.25
SHORT = 18  # updates, which are enough to begin learning
RELABELLING = {"hindsight": 0}, {"hindsight": 0.8}
CAPACITIES = {"capacity": 4_096}, {"capacity": 1_000_000}
GRU = {"network": "gru"}
# name: (the algorithm, the task, the updates to time, the settings of the two sides)
PAIRS: dict[str, tuple[str, Any, int, Any]] = {
    "DQN with hindsight against without, a traced reward": ("dqn", BitFlipping(), 500, RELABELLING),
    "SAC with hindsight against without, a NumPy reward": ("sac", Reaching(), 12, RELABELLING),
    "The same, a reward that cannot be traced": ("sac", OnHost(), 12, RELABELLING),
    "DQN with hindsight, a large buffer against a small": ("dqn", BitFlipping(), 2000, CAPACITIES),
    "Recurrent DQN, a large buffer against a small": (
        "dqn",
        "rlkit:CartPoleNoVelocity",
        100,
        [GRU | side for side in CAPACITIES],
    ),
}


def milliseconds(algorithm: str, task: Any, updates: int, settings: dict[str, Any]) -> float:
    def seconds(updates: int) -> float:
        began = time.perf_counter()
        rlkit.train(algorithm, task, steps=64 * updates, preset={}, progress=False, **settings)
        return time.perf_counter() - began

    seconds(SHORT)  # compiles
    return 1000 * (seconds(SHORT + updates) - seconds(SHORT)) / updates


def main(rounds: int = 5) -> int:
    table = {}
    for name, (*work, sides) in PAIRS.items():
        pairs = [[milliseconds(*work, side) for side in sides] for _ in range(rounds)]
        ratios = sorted(round(second / first, 2) for first, second in pairs)
        times = [round(statistics.median(column), 3) for column in zip(*pairs, strict=True)]
        table[name] = {"milliseconds": times, "ratio": statistics.median(ratios), "ratios": ratios}
        print(name, table[name], flush=True)
    save("hindsight", table)
    return int(any(row["ratio"] > TARGET for row in table.values()))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
