"""Rejax's PPO and DQN, in an environment of their own.

Usage: run_rejax.py {ppo,dqn} STEPS RUNS. It answers as benchmarks/workloads.py does.
"""

import json
import sys
import time
from typing import Any

import jax
from rejax import DQN, PPO


def ppo(steps: int) -> Any:
    return PPO.create(
        env="CartPole-v1",
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        num_envs=16,
        num_steps=128,
        num_epochs=4,
        num_minibatches=4,
        learning_rate=1e-3,
        normalize_observations=True,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
    )


def dqn(steps: int) -> Any:
    """Rejax updates after each step of its environments: a gradient step for four transitions."""
    return DQN.create(
        env="CartPole-v1",
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        num_envs=4,
        num_epochs=1,
        buffer_size=100_000,
        fill_buffer=0,
        batch_size=64,
        target_update_freq=400,
        normalize_observations=True,
        agent_kwargs={"activation": "relu"},  # its layers are always 64-64
    )


def main(name: str, steps: int, runs: int) -> None:
    algo = {"ppo": ppo, "dqn": dqn}[name](steps)
    algo = algo.replace(eval_callback=lambda *_: ())  # only training is timed
    keys = jax.random.split(jax.random.PRNGKey(0), runs)
    train, keys = (jax.vmap(algo.train), keys) if runs > 1 else (algo.train, keys[0])
    began = time.perf_counter()
    compiled = jax.jit(train).lower(keys).compile()
    print(json.dumps({"first_update_seconds": time.perf_counter() - began}), flush=True)
    while sys.stdin.readline():
        began = time.perf_counter()
        state, _ = jax.block_until_ready(compiled(keys))
        rate = int(state.global_step.sum()) / (time.perf_counter() - began)
        print(json.dumps({"rate": rate}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
