"""`estimate_return` against the truth, on the logs of noisy rules.

Usage: python -m benchmarks.estimates [TASK...]. Each task has five policies: IQL's, learnt from the
very logs that judge it, and clones of the rule as it makes more and more random moves. All figures
are shares of the gap from random actions to the rule.
"""

import functools
import sys
from typing import Any

import numpy as np
from gymnasium import spaces

import rlkit
from benchmarks import real_tasks
from benchmarks.making_logs import record, rule_logs
from benchmarks.offline import JUDGED_STEPS, SEEDS, TASKS, gap
from benchmarks.results import remembered

ESTIMATED = "Battery", "Heating", "Dosing", "Filling", "Maintenance", "Inventory"
RANDOM_SHARES = 0.1, 0.25, 0.45, 0.7
CLONING_STEPS = 1000
SELECTIVITY = 2.0  # twice the default, so that the policy lies further from the logs


def clone_of_rule(name: str, random_share: float, seed: int) -> rlkit.Run:
    env = TASKS[name]()
    env.action_space.seed(seed)
    generator = np.random.default_rng(seed)

    def erring(observation: np.ndarray) -> Any:
        errs = generator.random() < random_share
        return env.action_space.sample() if errs else env.rule(observation)

    episodes = record(env, erring, 5000, seed + 1000)
    data = rlkit.Dataset.from_episodes(episodes, action_space=env.action_space)
    return rlkit.train("bc", data, steps=CLONING_STEPS, seed=seed, progress=False)


def judged(name: str, run: rlkit.Run, data: rlkit.Dataset, seed: int, is_mode: bool) -> list[Any]:
    """The truth; the estimate and its interval, or three times None; and the coverage."""
    truth = real_tasks.mean_return(TASKS[name], run.policy(deterministic=is_mode), JUDGED_STEPS)
    estimate = rlkit.estimate_return(run, data, deterministic=is_mode, seed=seed)
    figures = truth, estimate.mean, estimate.low, estimate.high
    return [*(x and gap(name, x) for x in figures), round(estimate.coverage, 2)]


def measure(task: str, seed: int) -> dict[str, Any]:
    data = rule_logs(TASKS[task], seed)
    clones = [clone_of_rule(task, share, seed) for share in RANDOM_SHARES]
    # The likeliest choice of an erring rule is still the rule's, so such clones sample.
    is_mode = not isinstance(data.action_space, spaces.Discrete)
    learnt = rlkit.train("iql", data, selectivity=SELECTIVITY, seed=seed, progress=False)
    policies = [judged(task, learnt, data, seed, True)]
    policies += [judged(task, run, data, seed, is_mode) for run in clones]
    exact = rule_logs(TASKS[task], seed, noise=0)
    return {"policies": policies, "far": judged(task, clones[-1], exact, seed, is_mode)}


if __name__ == "__main__":
    for seed in SEEDS:
        for task in sys.argv[1:] or ESTIMATED:
            key = {"task": task, "seed": seed}
            remembered("estimates", key, functools.partial(measure, task, seed))
