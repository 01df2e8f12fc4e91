"""On whatever device JAX sees: check reference values and exact resuming, and time TRPO and PPO.

Usage: python -m benchmarks.accelerator [MINUTES]. Sizes run from small to large, and one that
would pass the time limit (eight minutes by default) is reported as skipped. With a GPU it also
times a sweep of 1,024 runs beside Rejax, which it installs first.
"""

import concurrent.futures
import contextlib
import functools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

import rlkit
from benchmarks.results import ROOT, save
from benchmarks.turns import Side
from benchmarks.workloads import standard
from rlkit import storage

LENGTH, UPDATES = 128, 4
# (environments, runs)
SIZES = [(16, 1), (256, 1), (16, 32), (4096, 1), (16, 1024)]
REPEATED = {"trpo": "CartPole-v1", "sac": "Pendulum-v1", "ppo": "gymnasium:CartPole-v1"}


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


def repeats(name: str, task: str) -> bool:
    """Whether a command that is stopped and resumed ends, bit for bit, as one that is not."""
    command = [sys.executable, "-m", "rlkit"]
    quiet = ["--no-plot", "--no-progress", "--episodes", "0"]
    start = [*command, "train", name, task, "--schedule", "constant", *quiet]
    # Without a cache each process compiles, and so chooses its kernels, for itself.
    variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": ""}
    with tempfile.TemporaryDirectory() as root:
        run = functools.partial(subprocess.run, cwd=root, env=variables, check=True)
        run([*start, "--steps", "4096", "--out", "whole"])
        run([*start, "--steps", "2048", "--out", "parts"])
        run([*command, "resume", "parts", "--steps", "4096", *quiet])
        whole, parts = (storage.RunFolder(Path(root, x)).load()[0] for x in ("whole", "parts"))
    return all(whole[name].tobytes() == parts[name].tobytes() for name in whole)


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
    with concurrent.futures.ThreadPoolExecutor() as threads:  # the commands share the device
        repeated = list(threads.map(repeats, REPEATED, REPEATED.values()))
    table["resumes bit for bit"] = dict(zip(REPEATED, repeated, strict=True))
    print(f"resumes bit for bit: {table['resumes bit for bit']}", flush=True)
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
    return int(not (matched and all(repeated)))


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
