"""The time of ReplayA3C's update against its buffer's capacity, and what saving a buffer costs.

Usage: python -m benchmarks.replay [ROUNDS]. Run nothing else meanwhile. The two capacities take
turns. A time is the difference between a long and a short run, so filling the buffer with zeros
and returning it do not count. It exits with 1 if a median ratio is above 1.5, or if saving takes
5% of a run's time. With ROUNDS 0 it times only the saving, which takes some seven minutes.
"""

import statistics
import sys
import tempfile
import time
from typing import Any
from unittest import mock

import jax

import rlkit
from benchmarks.results import save
from rlkit.training import run_files

CAPACITIES, TARGET, STEPS_PER_UPDATE = (4_096, 1_000_000), 1.5, 64
VMAP = {"seeds": 4, "members_per_batch": 4}
# name: (the environment, the updates to time, the options)
CASES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "train": ("CartPole-v1", 3_000, {}),
    "train, Gymnasium": ("gymnasium:CartPole-v1", 500, {}),
    "a vmapped sweep of 4": ("CartPole-v1", 1_200, VMAP),
    "the same, with a callback": ("CartPole-v1", 500, VMAP | {"callback": lambda run: None}),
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


def saving() -> dict[str, Any]:
    """DQN on Pong, with a buffer of 100,000 frames that is full before its first gradient step."""
    spans, write = [], run_files.save_checkpoint

    def timed(*arguments: Any, **named: Any) -> None:
        began = time.perf_counter()
        write(*arguments, **named)
        spans.append(round(time.perf_counter() - began, 2))

    settings = {"steps": 110_000, "learning_starts": 100_000, "progress": False}
    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch.object(run_files, "save_checkpoint", timed),
    ):
        began = time.perf_counter()
        run = rlkit.train("dqn", "ALE/Pong-v5", out=out, **settings)
        seconds = time.perf_counter() - began
    size = sum(x.nbytes for x in jax.tree.leaves(run.state.buffer))
    share = round(sum(spans) / seconds, 4)
    return {"buffer_mb": size // 10**6, "saves": spans, "seconds": round(seconds), "share": share}


def main(rounds: int = 5) -> int:
    table = {}
    for name, case in CASES.items() if rounds else ():
        pairs = [[milliseconds(size, *case) for size in CAPACITIES] for _ in range(rounds)]
        ratios = sorted(round(large / small, 2) for small, large in pairs)
        times = [round(statistics.median(column), 3) for column in zip(*pairs, strict=True)]
        table[name] = {"milliseconds": times, "ratio": statistics.median(ratios), "ratios": ratios}
        print(name, table[name], flush=True)
        save("replay", table)
    print(saves := saving())
    save("saving", saves)
    return int(saves["share"] >= 0.05 or any(row["ratio"] > TARGET for row in table.values()))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
