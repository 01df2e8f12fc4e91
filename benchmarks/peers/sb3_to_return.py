"""sb3-contrib's TRPO with RL Zoo's MuJoCo settings, until it reaches a training return.

Usage: sb3_to_return.py ENV RETURN SEED. It stops once the last 20 episodes average RETURN, or after
a million steps, and prints the outcome as JSON.
"""

import json
import sys

import numpy as np
import torch
from sb3_contrib import TRPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

EPISODES = 20


class StopAt(BaseCallback):
    def __init__(self, target: float) -> None:
        super().__init__()
        self.target, self.mean = target, -np.inf

    def _on_step(self) -> bool:
        if self.locals["dones"].any() and len(self.model.ep_info_buffer) == EPISODES:
            self.mean = float(np.mean([episode["r"] for episode in self.model.ep_info_buffer]))
        return self.mean < self.target


def main(task: str, target: str, seed: str) -> None:
    torch.set_num_threads(1)
    model = TRPO(
        "MlpPolicy",
        VecNormalize(make_vec_env(task, n_envs=2, seed=int(seed))),
        n_steps=1024,
        batch_size=128,
        learning_rate=1e-3,
        gae_lambda=0.95,
        cg_max_steps=25,
        cg_damping=0.1,
        n_critic_updates=20,
        stats_window_size=EPISODES,
        seed=int(seed),
        device="cpu",
    )
    model.learn(1_000_000, callback=(stop := StopAt(float(target))))
    print(json.dumps({"steps": model.num_timesteps, "reached": stop.mean >= stop.target}))


if __name__ == "__main__":
    main(*sys.argv[1:])
