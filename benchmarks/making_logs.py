"""The logs that the benchmarks learn from: of noisy rules, and of policies trained on MuJoCo."""

import pickle
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import rlkit
from benchmarks.real_tasks import Policy, Task
from benchmarks.results import ROOT

RULE_STEPS = 20_000
RULE_NOISE = 0.3  # the chance of a random choice, or a deviation as a share of the range
EXPERT_NOISE = 0.025
MUJOCO_STEPS = 100_000
STAGES = (0.05, 0.1, 0.2, 0.4, 1.0)  # of a run, whose policies make the mixed logs
CACHE = ROOT / "runs/benchmarks/logs"

Episode = dict[str, Any]


def record(env: gymnasium.Env, policy: Policy, steps: int, seed: int) -> list[Episode]:
    """Whole episodes, until they have so many steps."""
    episodes = []
    env.reset(seed=seed)
    while steps > 0:
        observations = [env.reset()[0]]
        actions, rewards = [], []
        terminated = truncated = False
        while not (terminated or truncated):
            actions.append(policy(observations[-1]))
            observation, reward, terminated, truncated, _ = env.step(actions[-1])
            observations.append(observation)
            rewards.append(reward)
        arrays = {"observations": observations, "actions": actions, "rewards": rewards}
        episodes.append({name: np.array(x) for name, x in arrays.items()})
        episodes[-1]["terminations"] = terminated
        steps -= len(actions)
    return episodes


def with_noise(policy: Policy, space: Any, noise: float, seed: int) -> Policy:
    generator = np.random.default_rng(seed)

    def noisy(observation: np.ndarray) -> Any:
        if isinstance(space, spaces.Discrete):
            return (
                generator.integers(space.n) if generator.random() < noise else policy(observation)
            )
        action = generator.normal(policy(observation), noise * (space.high - space.low))
        return np.clip(action, space.low, space.high).astype(np.float32)

    return noisy


def rule_logs(task: type[Task], seed: int, noise: float = RULE_NOISE) -> rlkit.Dataset:
    policy = with_noise(task().rule, task.action_space, noise, seed)
    episodes = record(task(), policy, RULE_STEPS, seed)
    return rlkit.Dataset.from_episodes(episodes, action_space=task.action_space)


def mujoco_episodes(task: str, quality: str) -> list[Episode]:
    """Logs of one TRPO run.

    The "mixed" ones sample from five stages of it. The "expert" is its best policy by periodic
    evaluations, and "last" its final one, both with a little noise.
    """
    return _cached(f"{task}.pickle", lambda: _of_trpo(task))[quality]


def mujoco_logs(task: str, quality: str) -> rlkit.Dataset:
    env = rlkit.envs.make(task)
    episodes = mujoco_episodes(task, quality)
    return rlkit.Dataset.from_episodes(episodes, env.observation_space, env.action_space)


def _of_trpo(task: str) -> dict[str, list[Episode]]:
    total = 1_000_000
    policies = []

    def keep(run: rlkit.Run) -> None:
        if (
            len(policies) < len(STAGES) - 1
            and run.history["step"][-1] >= STAGES[len(policies)] * total
        ):
            policies.append(run.policy(deterministic=False))

    options = {"steps": total, "seed": 100, "evaluate_every": total // 20, "progress": False}
    run = rlkit.train("trpo", task, preset={}, callback=keep, **options)
    policies.append(run.policy(deterministic=False))
    env = gymnasium.make(task)
    share = MUJOCO_STEPS // len(STAGES)
    mixed = [x for seed, policy in enumerate(policies) for x in record(env, policy, share, seed)]
    logs = {"mixed": mixed}
    for quality, policy in {"expert": run.policy(best=True), "last": run.policy()}.items():
        noisy = with_noise(policy, env.action_space, EXPERT_NOISE, seed=100)
        logs[quality] = record(env, noisy, MUJOCO_STEPS, seed=100)
    return logs


def _cached(name: str, make: Callable[[], Any]) -> Any:
    path = CACHE / name
    if not path.exists():
        content = pickle.dumps(make())
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return pickle.loads(path.read_bytes())
