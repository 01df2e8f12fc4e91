"""Check the reference values, then time TRPO and PPO on whatever device JAX sees.

Usage: python -m benchmarks.accelerator [MINUTES]. Sizes run from small to large, and one that
would pass the time limit (eight minutes by default) is reported as skipped. With a GPU it also
times a sweep of 1,024 runs beside Rejax, which it installs first.
"""

import contextlib
import functools
import re
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax

import rlkit
from benchmarks.results import ROOT, save
from benchmarks.turns import Side
from benchmarks.workloads import standard

LENGTH, UPDATES = 128, 4
# (environments, runs)
SIZES = [(16, 1), (256, 1), (16, 32), (4096, 1), (16, 1024)]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return jax.block_until_ready(work()), time.perf_counter() - began


def measure(name: str, num_envs: int, runs: int) -> dict[str, float]:
    """`runs` seeds of the standard workload as one `vmap` of `train_scan`."""
    env = rlkit.envs.make("CartPole-v1")
    algo = standard(name, env)
    if name == "trpo":  # the critic's minibatch grows with the batch, as it would in use
        algo = algo.replace(value_minibatch_size=4 * num_envs)
    shape = {"updates": UPDATES, "num_envs": num_envs, "rollout_length": LENGTH}
    train = jax.jit(jax.vmap(functools.partial(rlkit.train_scan, algo, env, **shape)))
    keys = jax.random.split(jax.random.key(0), runs)
    compiled, compile_seconds = timed(lambda: train.lower(keys).compile())
    (_, history), seconds = timed(lambda: compiled(keys))
    if seconds < 5:  # a first call also allocates and loads kernels
        seconds = timed(lambda: compiled(keys))[1]
    if not history["finite"].all():
        raise RuntimeError(f"{name} was not finite at {num_envs} environments and {runs} runs")
    rate = int(history["transitions"].sum()) / seconds
    return {"steps_per_second": round(rate), "compile_seconds": round(compile_seconds, 1)}


def beside_rejax(peer: str, runs: int) -> dict[str, float]:
    """Steps per second of a PPO sweep. One process at a time, since each takes the whole device."""
    rates, steps = {}, 16 * LENGTH * UPDATES * 4
    commands = f"rlkit sweep CartPole-v1 {steps} seeds={runs}", f"{peer} ppo {steps} {runs}"
    for name, command in zip(("rlkit", "rejax"), commands, strict=True):
        with contextlib.closing(Side(command)) as side:
            side.begin()
            rates[name] = round(side.finish()["rate"])
    return rates | {"ratio": round(rates["rlkit"] / rates["rejax"], 2)}


def main(minutes: float = 8) -> int:
    deadline = time.monotonic() + 60 * minutes
    # First, and in other processes, since a JAX process takes most of an accelerator's memory.
    check = [sys.executable, "-m", "pytest", "-q", "-m", "not suite", "-k", "reference", "tests"]
    matched = subprocess.run(check, cwd=ROOT).returncode == 0
    table: dict[str, Any] = {"references_matched": matched}
    backend = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    if subprocess.check_output(backend, text=True).strip() == "gpu":
        table["a sweep of 1,024 PPO runs"] = rates = beside_rejax("rejax-cuda", 1024)
        print(f"a sweep of 1,024 PPO runs: {rates}", flush=True)
    table["device"] = device = jax.devices()[0].device_kind
    latest: dict[str, dict[str, float]] = {}
    for num_envs, runs in SIZES:
        for name in ("trpo", "ppo"):
            label = f"{name}, {num_envs} environments, {runs} runs"
            last = latest.get(name, {"steps_per_second": 1e9, "compile_seconds": 0})
            expected = 2 * num_envs * runs * LENGTH * UPDATES / last["steps_per_second"]
            if time.monotonic() + expected + 2 * last["compile_seconds"] > deadline:
                table[label] = "skipped: it would pass the time limit"
            else:
                table[label] = latest[name] = measure(name, num_envs, runs)
            print(f"{label}: {table[label]}", flush=True)
    save("accelerator-" + re.sub(r"\W+", "-", device.lower()), table)
    return int(not matched)


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
