"""IQL beside d3rlpy's, on the same logs with the same sizes and number of gradient steps.

Usage: python -m benchmarks.offline_peer speed|scores. For the speed, run nothing else meanwhile.
"""

import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import rlkit
from benchmarks.making_logs import mujoco_episodes, mujoco_logs
from benchmarks.offline import MUJOCO, SEEDS
from benchmarks.results import ROOT, remembered, save
from benchmarks.turns import peer_python

TIMED_STEPS = 1500
ROUNDS = 3
EPISODES = 20


def run_peer(task: str, quality: str, steps: int, seed: int, out: Any = "-") -> float:
    """Train d3rlpy, and return its gradient steps per second."""
    parts: dict[str, list[np.ndarray]] = {}
    for episode in mujoco_episodes(task, quality):
        is_last = np.arange(len(episode["rewards"]))[::-1] == 0
        arrays = {name: episode[name] for name in ("actions", "rewards")}
        arrays["observations"] = episode["observations"][:-1]
        arrays["terminals"] = is_last & episode["terminations"]
        arrays["timeouts"] = is_last & ~arrays["terminals"]
        for name, array in arrays.items():
            parts.setdefault(name, []).append(np.float32(array))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "logs.npz")
        np.savez(path, **{name: np.concatenate(x) for name, x in parts.items()})
        script = ROOT / "benchmarks/peers/run_d3rlpy.py"
        command = [peer_python("d3rlpy"), script, path, str(steps), str(seed), out]
        return float(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def own_rate(task: str, quality: str) -> float:
    times = []
    data = mujoco_logs(task, quality)
    note = lambda run: times.append((time.perf_counter(), run.history["step"][-1]))  # noqa: E731
    rlkit.train("iql", data, steps=TIMED_STEPS, callback=note, progress=False)
    seconds, steps = np.subtract(times[-1], times[0])
    return steps / seconds


def speed() -> None:
    logs = "HalfCheetah-v5", "mixed"
    rounds = [(own_rate(*logs), run_peer(*logs, TIMED_STEPS, 0)) for _ in range(ROUNDS)]
    own, peer = np.round(rounds).T.tolist()
    print(own, peer)
    save("offline_speed", {"rlkit": own, "d3rlpy": peer})


def peer_score(task: str, quality: str, seed: int) -> dict[str, Any]:
    """Its policy is played here, since its own Gymnasium has older versions of the tasks."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy.npz")
        run_peer(task, quality, rlkit.IQL.default_steps, seed, path)
        weights = dict(np.load(path))

    def layer(name: str, x: np.ndarray) -> np.ndarray:
        return weights[f"{name}.weight"] @ x + weights[f"{name}.bias"]

    env = gymnasium.make(task)
    total = 0.0
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=1000 * seed + episode)
        terminated = truncated = False
        while not (terminated or truncated):
            x = (observation - weights["mean"].ravel()) / weights["std"].ravel()
            for index in (0, 2):
                x = np.maximum(layer(f"_encoder._layers.{index}", x), 0)
            observation, reward, terminated, truncated, _ = env.step(np.tanh(layer("_mu", x)))
            total += reward
    return {"score": round(total / EPISODES)}


if __name__ == "__main__":
    if sys.argv[1] == "speed":
        speed()
    else:
        for seed in SEEDS:
            for task, quality in MUJOCO:
                key = {"task": task, "quality": quality, "seed": seed}
                if quality != "last":
                    remembered("offline_d3rlpy", key, functools.partial(peer_score, **key))
