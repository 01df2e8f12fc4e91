"""What the defaults and the presets are scored on, what they should reach, and the saved scores."""

import json
from typing import Any, NamedTuple

import numpy as np

import rlkit
from benchmarks.results import RESULTS
from rlkit.algorithms import ALGORITHMS
from rlkit.cli.options import hyperparameters
from rlkit.presets import preset

COST_LIMIT = 25
THRUST = rlkit.envs.make("rlkit:Thrust").best_return(COST_LIMIT)
ON_POLICY = "trpo", "ppo", "a2c", "a3c", "replay-a3c"
SOLVED = {
    "CartPole-v1": 475,
    "Pendulum-v1": -200,
    "Acrobot-v1": -100,
    "MountainCar-v0": -110,
    "MountainCarContinuous-v0": 90,
}


class Case(NamedTuple):
    """The arguments of `rlkit train`, and what their scores must do.

    `rule` is "mean" (of the seeds), "every" (seed), "four" (seeds of five), "below" (every seed)
    or "near" (every seed's score and cost within 5%). Otherwise the mean cost, if there is one,
    must keep the limit. Without `has_preset` the task is treated as an unknown one.
    """

    command: str
    seeds: int
    target: float | None = None
    rule: str = "mean"
    has_preset: bool = True

    @property
    def preset(self) -> dict[str, Any]:
        """With the algorithm's defaults, as JSON holds it. A saved score needs this very one."""
        algorithm, task = self.command.split()[:2]
        kind = ALGORITHMS[algorithm]
        defaults = {name: x.default for name, x in hyperparameters(algorithm).items()}
        defaults |= {"steps": kind.default_steps, "num_envs": kind.default_num_envs}
        tuned = preset(algorithm, task) if self.has_preset else {}
        return json.loads(json.dumps(defaults | tuned))

    def met(self, results: list[dict[str, Any]]) -> bool:
        scores, costs = ([x[name] for x in results if name in x] for name in ("score", "cost"))
        if not all(x.get("kl_within_bound", True) for x in results):
            return False
        if self.rule == "near":
            return np.allclose(scores, self.target, 0.05) and np.allclose(costs, COST_LIMIT, 0.05)
        if costs and np.mean(costs) > COST_LIMIT:
            return False
        if self.target is None:
            return True
        reached = sum(score >= self.target for score in scores)
        rules = {"every": reached == len(scores), "four": reached >= 4, "below": not reached}
        return bool(rules.get(self.rule, np.mean(scores) >= self.target))


def without_preset(command: str, target: float) -> Case:
    return Case(command, 3, target, has_preset=False)


_MUJOCO = "Hopper-v5", "HalfCheetah-v5", "Walker2d-v5", "Ant-v5"
_MUJOCO_TARGETS = {
    "trpo {} --steps 1e6": (3000, 4000, 3800, 3000),
    "ppo {} --steps 1e6": (3000, 4000, 3800, 3000),
    "sac {}": (2500, 6500, 2000, 1500),
}
_PARTIAL = "benchmarks.partial_tasks"
_STRICTER = {"trpo MountainCarContinuous-v0": (90, "every")}
GROUPS = {
    "mujoco": [
        without_preset(command.format(task), target)
        for command, targets in _MUJOCO_TARGETS.items()
        for task, target in zip(_MUJOCO, targets, strict=True)
    ],
    "classic": [
        Case(command := f"{algorithm} {task}", 5, *_STRICTER.get(command, (solved,)))
        for task, solved in SOLVED.items()
        for algorithm in ON_POLICY
    ],
    "others": [
        without_preset("trpo LunarLander-v3 --steps 1e6", 200),
        without_preset("ppo LunarLander-v3 --steps 1e6", 200),
        Case("trpo Swimmer-v5", 3, 320, "every"),
        Case("ppo gymnax:Breakout-MinAtar", 3, 25),
        Case("a3c gymnasium:CartPole-v1", 5, 475, "four"),
        Case("trpo rlkit:CartPoleNoVelocity", 5, 400, "four"),
        Case("ppo rlkit:CartPoleNoVelocity", 5, 400, "four"),
        Case("trpo rlkit:CartPoleNoVelocity --network mlp", 5, 100, "below"),
        Case("trpo rlkit:Recall", 3, 0.95),
        Case("trpo rlkit:Catch", 3, 0.9),
    ],
    "off-policy": [
        without_preset("sac Pendulum-v1 --steps 2e4", -175),
        without_preset("td3 Pendulum-v1 --steps 2e4", -175),
        Case("dqn CartPole-v1", 3, 475),
        Case("dqn Acrobot-v1", 3, -90),
        without_preset("dqn LunarLander-v3 --steps 3e5", 200),
        Case("dqn MountainCar-v0", 3, -110),
        Case("pqn CartPole-v1", 3, 475),
        Case("pqn gymnax:Breakout-MinAtar", 3, 50),
        Case("td3 HalfCheetah-v5", 3, 4500),
        Case("crossq Pendulum-v1 --steps 2e4", 3, -175),
        Case("crossq Hopper-v5", 3, 2000),
    ],
    "memory-and-goals": [
        Case("dqn rlkit:CartPoleNoVelocity --network gru", 3, 400),
        Case("dqn rlkit:CartPoleNoVelocity --network mlp", 3, 100, "below"),
        Case(f"sac {_PARTIAL}:PendulumNoVelocity --steps 5e4 --network gru", 3, -250),
        Case(f"sac {_PARTIAL}:PendulumNoVelocity --steps 5e4 --network mlp", 3, -500, "below"),
        Case(f"dqn {_PARTIAL}:BitFlipping", 3, 0.9),
        Case(f"dqn {_PARTIAL}:BitFlipping --hindsight 0", 3, 0.1, "below"),
        Case("sac highway_env:parking-v0", 3, 0.9),
    ],
    "constraints": [
        Case("cpo rlkit:Thrust", 5, THRUST, "near"),
        Case("lagrangian-ppo rlkit:Thrust", 5, THRUST, "near"),
        Case("cpo rlkit:SafeHopper", 3, 1550),
        Case("cpo rlkit:SafeHalfCheetah", 3, 2500),
        Case("lagrangian-ppo rlkit:SafeHopper", 3),
        Case("lagrangian-ppo rlkit:SafeHalfCheetah", 3),
    ],
    "suites": [
        Case("ppo envpool:CartPole-v1 --steps 1e5", 1),
        Case("ppo gymnax:Breakout-MinAtar --steps 2e5", 1),
        Case("ppo playground:CartpoleBalance --steps 2e5", 1),
        Case("ppo playground:CartpoleBalance --steps 1e6", 1),
        Case("a2c ALE/Pong-v5 --steps 1e5 --rollout-length 128", 1),
        Case("trpo ALE/Pong-v5 --steps 2048", 1),
    ],
}


def rows(group: str) -> list[dict[str, Any]]:
    """Every line of a group's file."""
    path = RESULTS / f"{group}.jsonl"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def saved(group: str, case: Case) -> list[dict[str, Any]]:
    """The results of a case with today's preset, in the order of their seeds."""
    wanted = case.command, case.preset
    own = (row for row in rows(group) if (row["command"], row.get("preset")) == wanted)
    return sorted(own, key=lambda row: row["seed"])
