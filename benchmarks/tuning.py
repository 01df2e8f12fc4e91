"""`tune` against training all of its trials in full, by their winners' scores on fresh seeds.

Usage: python -m benchmarks.tuning. It exits with 1 if `tune` takes more than a third of the steps,
or if its winner's mean is below the 95% t interval of the full search's winner.
"""

import sys
from typing import Any

import numpy as np

import rlkit
from benchmarks.results import save
from rlkit.report import mean_interval

TASKS, STEPS = ("CartPole-v1", "Acrobot-v1"), 100_000
SPACE = {
    "learning_rate": (1e-5, 3e-2, "log"),
    "entropy_coef": (1e-4, 0.3, "log"),
    "lam": (0.5, 1.0),
    "gamma": (0.9, 1.0),
}


def compare(task: str) -> dict[str, Any]:
    shared: Any = {"steps": STEPS, "progress": False}
    tuned = rlkit.tune("ppo", task, SPACE, trials=32, seeds=3, test_seeds=5, **shared)
    full = rlkit.sweep("ppo", task, tuned.search.configs, seeds=3, **shared)
    scores = rlkit.sweep("ppo", task, [full.best()], seeds=tuned.test.seeds, **shared).scores()[0]
    return {
        "share_of_steps": round(tuned.steps_used / full.history["step"][..., -1].sum(), 3),
        "tuned": round(tuned.test_scores.mean(), 1),
        "full": round(scores.mean(), 1),
        "full_interval": np.round(mean_interval(scores), 1).tolist(),
        "place_of_tuned": 1 + full.ranking().index(tuned.ranking[0]),
        "median_trial": round(np.median(full.means()), 1),
    }


def main() -> int:
    table = {}
    for task in TASKS:
        table[task] = compare(task)
        print(task, table[task], flush=True)
    save("tuning", table)
    met = (
        x["share_of_steps"] <= 1 / 3 and x["tuned"] >= x["full_interval"][0] for x in table.values()
    )
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
