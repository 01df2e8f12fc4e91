"""How time and memory grow with the work, each size in a fresh process.

Usage: python -m benchmarks.scaling {growth,endurance}. Run nothing else during "growth".
"""

import json
import subprocess
import sys
import time
from typing import Any

import jax
import psutil

import rlkit
from benchmarks.results import peak_memory, save

STANDARD = {"num_envs": 16, "rollout_length": 128, "width": 64, "runs": 0, "updates": 100}
GROWTH = {
    "standard": {},
    "10x environments": {"num_envs": 160, "updates": 20},
    "10x rollout length": {"rollout_length": 1280, "updates": 20},
    "10x width": {"width": 640, "updates": 5},
    "4 runs": {"runs": 4, "updates": 20},
    "40 runs": {"runs": 40, "updates": 20},
}
ENDURANCE = {
    "256 runs of 5 updates": {"runs": 256, "updates": 5},
    "256 runs of 50 updates": {"runs": 256, "updates": 50},
}


def trpo(width: int = 64) -> tuple[Any, Any]:
    env = rlkit.envs.make("CartPole-v1")
    model = rlkit.actor_critic(env.observation_space, env.action_space, hidden=(width, width))
    return rlkit.TRPO(model), env


def measure(
    num_envs: int, rollout_length: int, width: int, runs: int, updates: int
) -> dict[str, Any]:
    """TRPO on compiled CartPole: one `train`, or a `sweep` of `runs` seeds."""
    shape = {"num_envs": num_envs, "rollout_length": rollout_length, "progress": False}
    algo, env = trpo(width)

    def work(steps: int, runs: int) -> Any:
        if runs:
            return rlkit.sweep(algo, env, {}, seeds=runs, steps=steps, **shape)
        return rlkit.train(algo, env, steps=steps, **shape)

    work(1, min(runs, 2))
    began = time.perf_counter()
    result = work(updates * num_envs * rollout_length, runs)
    return {
        "milliseconds_per_update": round(1000 * (time.perf_counter() - began) / updates, 1),
        "history_mb": round(sum(x.nbytes for x in result.history.values()) / 1e6, 2),
        "peak_mb": peak_memory() // 10**6,
    }


def long_run() -> dict[str, Any]:
    """The resident memory after each tenth of 50 million steps of A2C, at the standard batch."""
    marks: list[int] = []

    def note(run: Any) -> None:
        if len(run.history["step"]) % 2441 == 0:
            marks.append(psutil.Process().memory_info().rss // 10**6)

    algo, env = trpo()
    options: dict[str, Any] = {"rollout_length": 128, "callback": note, "progress": False}
    run = rlkit.train(rlkit.A3C(algo.model), env, steps=50_000_000, **options)
    history = sum(x.nbytes for x in run.history.values())
    return {"resident_mb": marks, "history_mb": round(history / 1e6, 2)}


def matrix_gflops() -> int:
    """The arithmetic limit: the best rate of a large float32 matrix product under XLA."""
    x, product, seconds = jax.numpy.ones((2048, 2048)), jax.jit(jax.numpy.dot), []
    for _ in range(10):
        began = time.perf_counter()
        product(x, x).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return round(2 * 2048**3 / min(seconds) / 1e9)


def main(mode: str, settings: str = "") -> None:
    if mode == "one":
        print(json.dumps(measure(**json.loads(settings))))
        return
    table: dict[str, Any] = {}
    for name, changes in {"growth": GROWTH, "endurance": ENDURANCE}[mode].items():
        command = [
            sys.executable,
            "-m",
            "benchmarks.scaling",
            "one",
            json.dumps(STANDARD | changes),
        ]
        table[name] = json.loads(subprocess.check_output(command))
        print(name, table[name], flush=True)
    if mode == "endurance":
        table["50 million steps"] = long_run()
        print(table["50 million steps"])
    else:
        table["matrix_gflops"] = matrix_gflops()
    save(mode, table)


if __name__ == "__main__":
    main(*sys.argv[1:])
