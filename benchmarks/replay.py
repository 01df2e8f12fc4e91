"""The time of ReplayA3C's update against the capacity of its replay buffer.

Usage: python -m benchmarks.replay [ROUNDS]. Run nothing else meanwhile. The two capacities take
turns. A time is the difference between a long and a short run, so filling the buffer with zeros
and returning it do not count. It exits with 1 if a median ratio is above 1.5.
"""

import statistics
import sys
import time
from typing import Any

import rlkit
from benchmarks.results import save

CAPACITIES, TARGET, STEPS_PER_UPDATE = (4_096, 1_000_000), 1.5, 64
VMAP = {"seeds": 4, "members_per_batch": 4}
# name: (the environment, the updates to time, the options)
CASES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "train": ("CartPole-v1", 8_000, {}),
    "train, Gymnasium": ("gymnasium:CartPole-v1", 1_000, {}),
    "a vmapped sweep of 4": ("CartPole-v1", 12_000, VMAP),
    "the same, with a callback": ("CartPole-v1", 1_500, VMAP | {"callback": lambda run: None}),
}


def milliseconds(capacity: int, task: str, updates: int, options: dict[str, Any]) -> float:
    env = rlkit.envs.make(task)
    model = rlkit.actor_critic(env.observation_space, env.action_space)
    algo = rlkit.ReplayA3C(model, capacity=capacity)

    def seconds(updates: int) -> float:
        given = {"steps": updates * STEPS_PER_UPDATE, "progress": False, **options}
        began = time.perf_counter()
        rlkit.sweep(algo, env, {}, **given) if options else rlkit.train(algo, env, **given)
        return time.perf_counter() - began

    seconds(1)  # compiles
    return 1000 * (seconds(10 + updates) - seconds(10)) / updates


def main(rounds: int = 5) -> int:
    table = {}
    for name, case in CASES.items():
        pairs = [[milliseconds(size, *case) for size in CAPACITIES] for _ in range(rounds)]
        ratios = sorted(round(large / small, 2) for small, large in pairs)
        times = [round(statistics.median(column), 3) for column in zip(*pairs, strict=True)]
        table[name] = {"milliseconds": times, "ratio": statistics.median(ratios), "ratios": ratios}
        print(name, table[name], flush=True)
    save("replay", table)
    return int(any(row["ratio"] > TARGET for row in table.values()))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
