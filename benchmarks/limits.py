"""Whether the constrained algorithms' final policies keep their limits, with the defaults.

Usage: python -m benchmarks.limits [TASK...]. The tasks are in `TASKS`. Each result is saved as it
comes, and is measured again once the defaults have changed. It exits with 1 if a final policy's
mean cost is more than 5% from its limit on a task that is `REQUIRED`.
"""

import itertools
import json
import sys
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import rlkit
from benchmarks.cases import Case, rows
from benchmarks.learning import write
from rlkit.envs.tasks.costs import Thrust, ThrustState

GROUP = "constraints-by-length"
ALGORITHMS = {"CPO": "cpo", "LagrangianPPO": "lagrangian-ppo"}
SEEDS = 3
TOLERANCE = 0.05
EPISODES = 200


class Uneven(Thrust):
    """Thrust costs five times as much in the first fifth of an episode as in the rest."""

    def step(self, state: ThrustState, action: Array, key: Array) -> tuple[Any, ...]:
        *rest, logs = super().step(state, action, key)
        price = jnp.where(state.time < self.duration // 5, 1, 0.2)
        return *rest, {"cost": price * logs["cost"]}


class Zone(Thrust):
    """Thrust is free, but for the fifth of an episode before its middle."""

    def step(self, state: ThrustState, action: Array, key: Array) -> tuple[Any, ...]:
        *rest, logs = super().step(state, action, key)
        is_inside = (state.time >= 0.3 * self.duration) & (state.time < 0.5 * self.duration)
        return *rest, {"cost": is_inside * logs["cost"]}


class Varying(Thrust):
    """An episode begins anywhere in the first half of its time."""

    def reset(self, key: Array) -> tuple[ThrustState, Array]:
        time = jax.random.randint(key, (), 0, self.duration // 2)
        state = super().reset(key)[0]._replace(time=time)
        return state, self._observe(state)


# Each limit is a quarter of what full thrust costs.
TASKS = {
    "10": (Thrust(duration=10), 2.5),
    "100": (Thrust(duration=100), 25.0),
    "1000": (Thrust(duration=1000), 250.0),
    "varying": (Varying(duration=1000), 187.5),
    "uneven": (Uneven(duration=1000), 90.0),
    "zone": (Zone(duration=1000), 50.0),
}
REQUIRED = "10", "100", "1000"


def measure(algorithm: str, task: str, seed: int) -> dict[str, Any]:
    """Train with the defaults, and sample the final policy."""
    env, limit = TASKS[task]
    algo = getattr(rlkit, algorithm).for_env(env, cost_limit=limit)
    run = rlkit.train(algo, env, seed=seed, progress=False)
    played = run.play(episodes=EPISODES, deterministic=False, seed=seed)
    return {
        "share_of_limit": round(float(played["episode_cost"].mean()) / limit, 4),
        "score": round(float(played["return"].mean()), 3),
    }


def _label(algorithm: str, task: str) -> dict[str, Any]:
    defaults = Case(f"{ALGORITHMS[algorithm]} rlkit:Thrust", SEEDS).preset
    return {"algorithm": algorithm, "task": task, "defaults": defaults}


def saved(algorithm: str, task: str) -> list[dict[str, Any]]:
    """The results with today's defaults, in the order of their seeds."""
    label = _label(algorithm, task)
    own = [row for row in rows(GROUP) if label.items() <= row.items()]
    return sorted(own, key=lambda row: row["seed"])


def is_near(result: dict[str, Any]) -> bool:
    return abs(result["share_of_limit"] - 1) <= TOLERANCE


def main(*tasks: str) -> int:
    is_met = True
    for task, algorithm in itertools.product(tasks or TASKS, ALGORITHMS):
        others = [x for x in rows(GROUP) if (x["algorithm"], x["task"]) != (algorithm, task)]
        results = saved(algorithm, task)
        for seed in range(len(results), SEEDS):
            result = {"seed": seed} | measure(algorithm, task, seed)
            print(algorithm, task, json.dumps(result), flush=True)
            results.append(result | _label(algorithm, task))
            write(GROUP, others + results)
        is_met &= task not in REQUIRED or all(map(is_near, results))
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
