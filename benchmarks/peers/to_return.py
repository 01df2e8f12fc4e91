"""A peer with its best known settings, until its policy averages a return.

Usage: to_return.py PEER ALGORITHM ENV RETURN EVERY SEED SECONDS. It evaluates 10 deterministic
episodes every so many steps, or with 0 goes by its last 20 training episodes. It gives up after so
many seconds, and prints the outcome as JSON. RLtools has its defaults, which are for Pendulum. The
others have RL Zoo's settings for the task.
"""

import collections
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium

EPISODES = 20
EVALUATED_EPISODES = 10
MOST_STEPS = 10**6
ZOO: dict[tuple[str, str], dict[str, Any]] = {
    ("trpo", "Hopper-v5"): {
        "n_steps": 1024,
        "batch_size": 128,
        "learning_rate": 1e-3,
        "gae_lambda": 0.95,
        "cg_max_steps": 25,
        "cg_damping": 0.1,
        "n_critic_updates": 20,
    },
    ("ppo", "Hopper-v5"): {
        "n_steps": 512,
        "batch_size": 32,
        "n_epochs": 5,
        "gamma": 0.999,
        "gae_lambda": 0.99,
        "learning_rate": 9.80828e-5,
        "ent_coef": 0.00229519,
        "vf_coef": 0.835671,
        "max_grad_norm": 0.7,
    },
    ("sac", "Pendulum-v1"): {"learning_rate": 1e-3},
    ("sac", "HalfCheetah-v5"): {"learning_starts": 10_000},
}


class Progress:
    """What all of a run's environments have done."""

    def __init__(self, target: float, evaluate_every: int, seconds: float) -> None:
        self.target = target
        self.evaluate_every = evaluate_every
        self.deadline = time.monotonic() + seconds
        self.returns: collections.deque[float] = collections.deque(maxlen=EPISODES)
        self.steps = 0
        self.has_reached = False

    def add(self, episode_return: float) -> None:
        self.returns.append(episode_return)
        is_full = len(self.returns) == EPISODES
        if is_full and not self.evaluate_every:
            self.judge(statistics.fmean(self.returns))

    def judge(self, mean_return: float) -> None:
        self.has_reached |= bool(mean_return >= self.target)

    def goes_on(self, *_: Any) -> bool:
        return not self.has_reached and time.monotonic() < self.deadline


class Watched(gymnasium.Wrapper):
    def __init__(self, task: str, progress: Progress) -> None:
        super().__init__(gymnasium.make(task))
        self.progress = progress
        self.total = 0.0

    def reset(self, **arguments: Any) -> Any:
        self.total = 0.0
        return super().reset(**arguments)

    def step(self, action: Any) -> Any:
        result = super().step(action)
        _, reward, terminated, truncated, _ = result
        self.total += float(reward)
        self.progress.steps += 1
        if terminated or truncated:
            self.progress.add(self.total)
        return result


def with_rltools(build: Callable[[], Watched], seed: int, progress: Progress) -> None:
    from run_rltools import trainer

    state = trainer(build, seed)
    while progress.goes_on():
        state.step()


def with_baselines(
    peer: str, name: str, task: str, build: Callable[[], Watched], seed: int, progress: Progress
) -> None:
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    settings = dict(ZOO[name, task])
    env = DummyVecEnv([build] * (2 if name == "trpo" else 1))
    if name != "sac":
        env = VecNormalize(env, gamma=settings.get("gamma", 0.99))
    if peer == "sbx":
        import sbx as library
        from flax.linen import relu
    else:
        import sb3_contrib
        import stable_baselines3
        import torch

        torch.set_num_threads(1)
        library = sb3_contrib if name == "trpo" else stable_baselines3
        relu = torch.nn.ReLU
    if name == "ppo":
        network = {"net_arch": [256, 256], "activation_fn": relu, "ortho_init": False}
        settings["policy_kwargs"] = network | {"log_std_init": -2}
    model = getattr(library, name.upper())("MlpPolicy", env, seed=seed, device="cpu", **settings)

    def goes_on(*_: Any) -> bool:
        if progress.evaluate_every and progress.steps % progress.evaluate_every == 0:
            progress.judge(evaluate(model, task))
        return progress.goes_on()

    model.learn(MOST_STEPS, callback=goes_on)


def evaluate(model: Any, task: str) -> float:
    """The mean return of the deterministic policy, with all its episodes side by side."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

    env = make_vec_env(task, EVALUATED_EPISODES, seed=model.num_timesteps)
    env = VecNormalize(env, training=False, norm_reward=False)
    sync_envs_normalization(model.get_env(), env)
    mean, _ = evaluate_policy(model, env, EVALUATED_EPISODES)
    return mean


def main(peer: str, name: str, task: str, target: str, every: str, seed: str, seconds: str) -> None:
    progress = Progress(float(target), int(every), float(seconds))

    def build() -> Watched:
        return Watched(task, progress)

    if peer == "rltools":
        with_rltools(build, int(seed), progress)
    else:
        with_baselines(peer, name, task, build, int(seed), progress)
    print(json.dumps({"steps": progress.steps, "reached": progress.has_reached}))


if __name__ == "__main__":
    main(*sys.argv[1:])
