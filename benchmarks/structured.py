"""The battery with one signed power, and with a mode and a power, under the same defaults.

Usage: python -m benchmarks.structured. It exits with 1 if the version with parts closes over five
points less of the gap from random actions to the rule, or if CPO's mean wear is 5% over its limit.
"""

import sys
from typing import Any

import numpy as np
from gymnasium import spaces

import rlkit
from benchmarks.real_tasks import Battery, box, references
from benchmarks.results import save

WEAR_LIMIT = 60  # kWh a day; the rule moves about 140
SEEDS = range(3)
SETTINGS: dict[str, Any] = {"ppo": {}, "trpo": {}, "cpo": {"cost_limit": WEAR_LIMIT}}


class WearingBattery(Battery):
    """Its cost is the kWh that go in or out."""

    def step(self, action: Any) -> Any:
        before = self.stored
        *results, _ = super().step(action)
        return *results, {"cost": abs(self.stored - before) / 1000}


class BatteryWithModes(WearingBattery):
    """The modes are idle, charge and discharge."""

    action_space = spaces.Dict(mode=spaces.Discrete(3), power=box([0], [10_000]))  # type: ignore[assignment]

    def step(self, action: Any) -> Any:
        return super().step((0, 1, -1)[action["mode"]] * action["power"])


def measure(algorithm: str, task: type[Battery]) -> dict[str, list[float]]:
    """For each seed, the share of the gap that the final policy closes, and its wear."""
    random, rule = references(Battery, 20_000)
    result: dict[str, list[float]] = {"gaps": [], "costs": []}
    for seed in SEEDS:
        run = rlkit.train(algorithm, task, seed=seed, progress=False, **SETTINGS[algorithm])
        played = run.play(episodes=1000, signals=["cost"], seed=seed)
        result["gaps"].append(round((played["return"].mean() - random) / (rule - random), 3))
        result["costs"].append(round(played["episode_cost"].mean(), 1))
    print(algorithm, task.__name__, result, flush=True)
    return result


def main() -> int:
    tasks = {"one number": WearingBattery, "parts": BatteryWithModes}
    results = {
        algorithm: {name: measure(algorithm, task) for name, task in tasks.items()}
        for algorithm in SETTINGS
    }
    save("structured", results)
    losses = [
        np.mean(x["one number"]["gaps"]) - np.mean(x["parts"]["gaps"]) for x in results.values()
    ]
    return int(max(losses) > 0.05 or np.mean(results["cpo"]["parts"]["costs"]) > 1.05 * WEAR_LIMIT)


if __name__ == "__main__":
    sys.exit(main())
