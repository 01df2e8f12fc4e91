"""Scores of the presets, as `rlkit train` runs them, by the final policy over 20 episodes.

Usage: python -m benchmarks.learning GROUP... [--only TEXT]. The groups are mujoco, targets,
presets, off-policy, constraints and suites. A constrained policy is scored by 100 sampled episodes.
Each result is saved as it comes and never repeated, and a long run resumes from its checkpoint:
delete the group's file in benchmarks/results, and runs/benchmarks, to start again. The presets were
tuned on seeds from 100 up. It exits with 1 if a target is missed.
"""

import argparse
import json
import re
import sys
import time
from typing import Any, NamedTuple

import jax
import numpy as np

import rlkit
from benchmarks.results import RESULTS, ROOT, peak_memory
from rlkit.cli.building import build
from rlkit.cli.settings import read_settings
from rlkit.envs.registry import BUILT_IN
from rlkit.presets import CLASSIC_CONTROL

MILLION, COST_LIMIT = 1_000_000, 25
THRUST = rlkit.envs.make("rlkit:Thrust").best_return(COST_LIMIT)


class Case(NamedTuple):
    """The arguments of `rlkit train`, and what their scores must do.

    `rule` is "mean" (of the seeds), "four" (seeds of five), "below" (every seed) or "near" (every
    seed's score and cost within 5%). Otherwise the mean cost, if there is one, must keep the limit.
    """

    command: str
    seeds: int
    target: float | None = None
    rule: str = "mean"

    def met(self, scores: list[float], costs: list[float]) -> bool:
        if self.rule == "near":
            return np.allclose(scores, self.target, 0.05) and np.allclose(costs, COST_LIMIT, 0.05)
        if costs and np.mean(costs) > COST_LIMIT:
            return False
        if self.target is None:
            return True
        reached = sum(score >= self.target for score in scores)
        rules = {"mean": np.mean(scores) >= self.target, "four": reached >= 4, "below": not reached}
        return bool(rules[self.rule])


def _four(command: str, target: float) -> Case:
    return Case(command, 5, target, "four")


GROUPS = {
    "mujoco": [
        Case(f"trpo {task}-v5", 3, target)
        for task, target in (
            ("Hopper", 3056),
            ("Walker2d", 3073),
            ("HalfCheetah", 1474),
            ("Swimmer", 200),
        )
    ],
    "targets": [
        _four("trpo CartPole-v1 --steps 2e5", 475),
        _four("trpo Pendulum-v1 --steps 5e5", -200),
        _four("ppo CartPole-v1 --steps 2e5", 475),
        _four("a2c CartPole-v1 --steps 5e5", 475),
        _four("a3c CartPole-v1 --steps 5e5 --workers 4", 475),
        _four("a3c gymnasium:CartPole-v1 --steps 5e5 --workers 4", 475),
        _four("replay-a3c CartPole-v1 --steps 5e5", 400),
        _four("trpo rlkit:CartPoleNoVelocity --steps 1e6", 400),
        _four("ppo rlkit:CartPoleNoVelocity --steps 1e6", 400),
        Case("trpo rlkit:CartPoleNoVelocity --steps 1e6 --network mlp", 5, 100, "below"),
        Case("trpo rlkit:Recall", 3, 0.95),
        Case("trpo rlkit:Catch", 3, 0.9),
    ],
    "presets": [
        Case(f"{algorithm} {task}", 3)
        for task, algorithms in CLASSIC_CONTROL.items()
        for algorithm in algorithms
        if task != "CartPole-v1" and (algorithm, task) != ("trpo", "Pendulum-v1")  # in "targets"
        if algorithm not in ("sac", "td3", "dqn", "pqn")
    ],
    "off-policy": [
        Case("sac Pendulum-v1", 3, -175),
        Case("td3 Pendulum-v1", 3, -175),
        Case("dqn CartPole-v1", 3, 475),
        Case("dqn Acrobot-v1", 3, -90),
        Case("dqn MountainCar-v0", 3, -110),
        Case("pqn CartPole-v1", 3, 475),
        Case("pqn gymnax:Breakout-MinAtar", 3, 50),
        Case("sac HalfCheetah-v5", 3, 5500),
        Case("sac Hopper-v5", 3, 2000),
        Case("td3 HalfCheetah-v5", 3, 4500),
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
        Case("a2c ALE/Pong-v5 --steps 1e5 --rollout-length 128", 1),
        Case("trpo ALE/Pong-v5 --steps 2048", 1),
    ],
}


def train_and_score(group: str, case: Case, seed: int) -> dict[str, Any]:
    settings = read_settings("train", case.command.split())
    env, options = build(settings)
    values, options = options["preset"] | options, options | {"seed": seed, "progress": False}
    # A JAX port is scored on Gymnasium's own task.
    is_port = settings.env in BUILT_IN and ":" not in settings.env
    judge = f"gymnasium:{settings.env}" if is_port else None
    episodes = 1000 if settings.env in ("rlkit:Recall", "rlkit:Catch") else 20
    episodes = 2 if "Pong" in settings.env else episodes  # it is there for its speed and memory
    result: dict[str, Any] = {"command": case.command, "seed": seed}
    if group == "mujoco":
        folder = ROOT / "runs" / "benchmarks" / re.sub(r"\W+", "-", f"{case.command} {seed}")
        options |= {"out": folder, "resume": True}
        if values["steps"] > MILLION:
            options |= {"evaluate_every": MILLION, "evaluate_episodes": 20}
    began = time.perf_counter()
    run = rlkit.train(settings.algorithm, env, **options)
    algo, history, seconds = run.algo, run.history, time.perf_counter() - began
    result["steps"] = values["steps"]
    if algo.signal_limits:
        played = run.play(episodes=100, deterministic=False, seed=seed)
        result["cost"] = round(float(played["episode_cost"].mean()), 3)
    else:
        played = run.play(judge, episodes=episodes, seed=seed)
    result["score"] = round(float(played["return"].mean()), 3)
    if group == "mujoco" and values["steps"] > MILLION:
        evaluations = history["evaluation_return"]
        result["score_at_1m"] = round(float(evaluations[np.isfinite(evaluations)][0]), 1)
    if group == "suites":
        # A new policy is all but uniform, so sampling it stands for a random one.
        new = {"episodes": episodes, "deterministic": False}
        result["untrained"] = float(
            rlkit.evaluate(algo, algo.init(jax.random.key(0)), env, **new).mean()
        )
        result["steps_per_second"] = round(history["step"][-1] / seconds)
        result["memory_mb"] = peak_memory() // 10**6
    if "kl" in history:
        result["kl_within_bound"] = bool(history["kl"].max() <= np.float32(algo.max_kl))
    return result | {
        "curve": curve(history, values["steps"] // 50_000 if group == "mujoco" else 10)
    }


def curve(history: dict[str, np.ndarray], points: int) -> list[float | None]:
    """The mean return of the training episodes that ended in each of `points` equal spans."""
    counts = np.array_split(history["episodes"], points)
    sums = np.array_split(history["episode_return"] * history["episodes"], points)
    pairs = zip(sums, counts, strict=True)
    return [round(float(np.nansum(s) / n.sum()), 2) if n.sum() else None for s, n in pairs]


def saved(group: str) -> list[dict[str, Any]]:
    path = RESULTS / f"{group}.jsonl"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def run_case(group: str, case: Case) -> bool:
    for seed in range(case.seeds):
        if not any((r["command"], r["seed"]) == (case.command, seed) for r in saved(group)):
            line = json.dumps(train_and_score(group, case, seed))
            with open(RESULTS / f"{group}.jsonl", "a") as file:
                print(line, file=file)
    results = [result for result in saved(group) if result["command"] == case.command]
    scores = [result["score"] for result in results]
    costs = [result["cost"] for result in results if "cost" in result]
    met = case.met(scores, costs) and all(x.get("kl_within_bound", True) for x in results)
    line = f"{case.command}: mean {np.mean(scores):.2f} of {scores}"
    print(line + f", at costs of {costs}" * bool(costs), "MISSED" * (not met), flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=GROUPS)
    parser.add_argument("--only", default="", help="the commands that hold this text")
    given = parser.parse_args()
    cases = [(g, case) for g in given.groups for case in GROUPS[g] if given.only in case.command]
    outcomes = [run_case(*case) for case in cases]
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
