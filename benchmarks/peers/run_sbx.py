"""SBX's SAC and DQN, in an environment of their own.

Usage: run_sbx.py {sac,dqn} ENV STEPS. It answers as benchmarks/workloads.py does.
"""

import json
import sys
import time

import jax
from sbx import DQN, SAC


def main(algorithm: str, task: str, steps: str) -> None:
    common = {"train_freq": 64, "buffer_size": 100_000, "learning_starts": 0, "seed": 0}
    if algorithm == "sac":
        model = SAC("MlpPolicy", task, gradient_steps=64, batch_size=256, **common)
    else:
        network = {"policy_kwargs": {"net_arch": [64, 64]}}
        model = DQN("MlpPolicy", task, gradient_steps=16, batch_size=64, **network, **common)
    began = time.perf_counter()
    model.learn(128)  # the first update comes after the first steps, and compiles
    print(json.dumps({"first_update_seconds": time.perf_counter() - began}), flush=True)
    while sys.stdin.readline():
        before, began = model.num_timesteps, time.perf_counter()
        model.learn(int(steps), reset_num_timesteps=False)
        jax.block_until_ready(model.policy.qf_state)
        rate = (model.num_timesteps - before) / (time.perf_counter() - began)
        print(json.dumps({"rate": rate}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
