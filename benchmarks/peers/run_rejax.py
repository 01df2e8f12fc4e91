"""Rejax's PPO on the standard workload. It runs in an environment of its own.

Usage: run_rejax.py STEPS RUNS. Prints one line of JSON.
"""

import json
import sys
import time

import jax
from rejax import PPO


def main(steps: int, runs: int) -> None:
    ppo = PPO.create(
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
    ).replace(eval_callback=lambda *_: ())  # so that only training is timed
    keys = jax.random.split(jax.random.PRNGKey(0), runs)
    train, keys = (jax.vmap(ppo.train), keys) if runs > 1 else (ppo.train, keys[0])
    began = time.perf_counter()
    compiled = jax.jit(train).lower(keys).compile()
    first, began = time.perf_counter() - began, time.perf_counter()
    state, _ = jax.block_until_ready(compiled(keys))
    rate = int(state.global_step.sum()) / (time.perf_counter() - began)
    print(json.dumps({"rate": rate, "first_update_seconds": first}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
