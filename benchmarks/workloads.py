"""rlkit on the standard workload: 16 environments x 128 steps, separate 64-64 tanh networks.

Usage: python -m benchmarks.workloads {trpo,ppo,lstm-ppo,sweep,simulator} ENV STEPS [WORKERS].
Prints one line of JSON. The rate counts real transitions and leaves out start-up.
"""

import json
import sys
import time
from typing import Any

import numpy as np

import rlkit

SHAPE: dict[str, Any] = {"num_envs": 16, "rollout_length": 128, "progress": False}


def standard(name: str, env: Any) -> Any:
    """The algorithm of a workload. Its defaults are the standard settings."""
    network = {"network": "lstm", "hidden": (64,)} if name == "lstm-ppo" else {}
    model = rlkit.actor_critic(env.observation_space, env.action_space, **network)
    return (rlkit.TRPO if name == "trpo" else rlkit.PPO)(model)


def compiled(name: str, env: Any, steps: int) -> dict[str, float]:
    """A whole second call of `train` or `sweep`, after a first one that compiles."""
    algo = standard(name, env)

    def transitions(steps: int) -> int:
        if name != "sweep":
            return int(rlkit.train(algo, env, steps=steps, **SHAPE).history["step"][-1])
        sweep = rlkit.sweep(algo, env, {}, seeds=16, steps=steps, **SHAPE)
        return int(sweep.history["step"][..., -1].sum())

    began = time.perf_counter()
    transitions(1)
    first, began = time.perf_counter() - began, time.perf_counter()
    return {
        "rate": transitions(steps) / (time.perf_counter() - began),
        "first_update_seconds": first,
    }


def hosted(name: str, env: Any, steps: int, workers: int) -> dict[str, float]:
    """From the end of the first update, since each call starts its workers anew."""
    algo, times = standard(name, env), [time.perf_counter()]

    def note(run: Any) -> None:
        times.append(time.perf_counter())

    count = rlkit.train(algo, env, steps=steps, workers=workers, callback=note, **SHAPE).history[
        "step"
    ]
    rate = float(count[-1] - count[0]) / (times[-1] - times[1])
    return {"rate": rate, "first_update_seconds": times[1] - times[0]}


def simulator(env: Any, steps: int, workers: int) -> dict[str, float]:
    """One worker's share of the environments under random actions, with no policy or learner."""
    width, space = 16 // workers, env.action_space
    actions = np.random.default_rng(0).normal(size=(steps // 16, width, *space.shape))
    with env.open(width, 0) as pool:
        pool.reset()
        began = time.perf_counter()
        for action in actions:
            pool.step(action)
        return {"rate": len(actions) * width / (time.perf_counter() - began)}


def main(name: str, task: str, steps: str, workers: str = "1") -> None:
    env = rlkit.envs.make(task)
    if name == "simulator":
        result = simulator(env, int(steps), int(workers))
    elif rlkit.envs.is_compiled(env):
        result = compiled(name, env, int(steps))
    else:
        result = hosted(name, env, int(steps), int(workers))
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
