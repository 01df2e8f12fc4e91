"""What IQL, TD3+BC and cloning learn from logs, and what going online adds, with the defaults.

Usage: python -m benchmarks.offline rules|mujoco|online [--only TEXT]. Each result is saved as it
comes, and is not measured again until you delete its line, and runs/benchmarks/offline.
"""

import argparse
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import rlkit
from benchmarks import real_tasks
from benchmarks.making_logs import mujoco_logs, rule_logs
from benchmarks.results import ROOT, remembered

SEEDS = range(3)
TASKS = {task.__name__: task for task in real_tasks.TASKS}
MUJOCO = list(itertools.product(("Hopper-v5", "HalfCheetah-v5"), ("mixed", "expert", "last")))
ALGORITHMS = "bc", "td3-bc", "iql"
ONLINE_TASKS = "Battery", "Heating", "Inventory"
ONLINE_EVALUATIONS = 10
JUDGED_STEPS = 20_000

Result = dict[str, Any]


def trained(algorithm: str, data: rlkit.Dataset, name: str, seed: int) -> rlkit.Run:
    """Saved, so that every benchmark that needs this run shares it."""
    out = ROOT / "runs/benchmarks/offline" / f"{algorithm}-{name}-{seed}"
    return rlkit.train(algorithm, data, seed=seed, out=out, resume=True, progress=False)


def gap(task: str, mean_return: float) -> float:
    """0 for the return of random actions, and 1 for the rule's."""
    random, rule = real_tasks.references(TASKS[task], JUDGED_STEPS)
    return round(float((mean_return - random) / (rule - random)), 3)


def from_rule(task: str, seed: int) -> Result:
    data = rule_logs(TASKS[task], seed)
    policy = trained("iql", data, task, seed).policy()
    score = real_tasks.mean_return(TASKS[task], policy, JUDGED_STEPS)
    return {"logged": gap(task, data.returns.mean()), "score": gap(task, score)}


def from_mujoco(task: str, quality: str, algorithm: str, seed: int) -> Result:
    data = mujoco_logs(task, quality)
    score = trained(algorithm, data, f"{task}-{quality}", seed).evaluate(task, seed=seed).mean()
    return {"logged": round(data.returns.mean()), "score": round(float(score))}


def going_online(task: str, seed: int) -> Result:
    """Periodic evaluations on the same episodes: from IQL with its logs, and from scratch."""
    data = rule_logs(TASKS[task], seed)
    source = trained("iql", data, task, seed)
    algorithm = real_tasks.algorithms_for(TASKS[task])[2]
    steps = real_tasks.STEPS[algorithm]
    options = {"steps": steps, "seed": seed, "progress": False, "evaluate_episodes": 100}
    options["evaluate_every"] = steps // ONLINE_EVALUATIONS

    def curve(**start: Any) -> list[float]:
        scores = rlkit.train(algorithm, TASKS[task], **options, **start).history[
            "evaluation_return"
        ]
        return [gap(task, score) for score in scores[np.isfinite(scores)]]

    offline = gap(task, source.evaluate(TASKS[task], episodes=100, seed=seed).mean())
    warm = curve(start_from=source, demonstrations=data)
    return {
        "algorithm": algorithm,
        "steps": steps,
        "offline": offline,
        "warm": warm,
        "cold": curve(),
    }


def cases(part: str) -> Iterator[tuple[Callable[..., Result], Result]]:
    for seed in SEEDS:
        if part == "mujoco":
            for (task, quality), algorithm in itertools.product(MUJOCO, ALGORITHMS):
                key = {"task": task, "quality": quality, "algorithm": algorithm, "seed": seed}
                yield from_mujoco, key
        elif part == "rules":
            yield from ((from_rule, {"task": task, "seed": seed}) for task in TASKS)
        else:
            yield from ((going_online, {"task": task, "seed": seed}) for task in ONLINE_TASKS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["rules", "mujoco", "online"])
    parser.add_argument("--only", default="", help="the cases that hold this text: 'mixed iql'")
    given = parser.parse_args()
    for measure, key in cases(given.part):
        if given.only in " ".join(map(str, key.values())):
            remembered(f"offline_{given.part}", key, functools.partial(measure, **key))
