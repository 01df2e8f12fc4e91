"""Stable-Baselines3 and sb3-contrib, in an environment of their own.

Usage: run_sb3.py {trpo,lstm-ppo,ppo} ENV STEPS, where ppo is for Atari. It answers as
benchmarks/workloads.py does.
"""

import json
import sys
import time
from typing import Any

import ale_py
import gymnasium
import torch
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize


def atari(task: str) -> Any:
    """Convolutions are faster on every core, which is Torch's default."""
    gymnasium.register_envs(ale_py)
    env = make_atari_env(task, n_envs=8, seed=0, env_kwargs={"frameskip": 1})
    settings = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 2.5e-4}
    return PPO("CnnPolicy", VecFrameStack(env, 4), seed=0, device="cpu", **settings)


def standard(algorithm: str, task: str) -> Any:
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
    return model


def main(algorithm: str, task: str, steps: str) -> None:
    model = atari(task) if algorithm == "ppo" else standard(algorithm, task)
    began = time.perf_counter()
    model.learn(1)  # Torch's first update imports and allocates
    print(json.dumps({"first_update_seconds": time.perf_counter() - began}), flush=True)
    while sys.stdin.readline():
        before, began = model.num_timesteps, time.perf_counter()
        model.learn(int(steps), reset_num_timesteps=False)
        rate = (model.num_timesteps - before) / (time.perf_counter() - began)
        print(json.dumps({"rate": rate}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
