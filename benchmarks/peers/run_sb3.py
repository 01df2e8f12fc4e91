"""sb3-contrib on the standard workload. It runs in an environment of its own.

Usage: run_sb3.py {trpo,lstm-ppo} ENV STEPS. Prints one line of JSON.
"""

import json
import sys
import time

import torch
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize


def main(algorithm: str, task: str, steps: str) -> None:
    torch.set_num_threads(1)
    env = VecNormalize(make_vec_env(task, n_envs=16, seed=0), norm_reward=False, clip_obs=5)
    common = {"n_steps": 128, "seed": 0, "device": "cpu"}
    if algorithm == "trpo":
        model = TRPO(
            "MlpPolicy",
            env,
            batch_size=64,
            n_critic_updates=3,
            cg_max_steps=10,
            cg_damping=0.01,
            target_kl=0.01,
            line_search_shrinking_factor=0.5,
            **common,
        )
    else:
        network = {"net_arch": [], "lstm_hidden_size": 64}
        model = RecurrentPPO(
            "MlpLstmPolicy", env, batch_size=512, n_epochs=4, policy_kwargs=network, **common
        )
    began = time.perf_counter()
    model.learn(2048)  # Torch's first update imports and allocates
    first, began = time.perf_counter() - began, time.perf_counter()
    model.learn(int(steps) - 2048, reset_num_timesteps=False)
    rate = (model.num_timesteps - 2048) / (time.perf_counter() - began)
    print(json.dumps({"rate": rate, "first_update_seconds": first}))


if __name__ == "__main__":
    main(*sys.argv[1:])
