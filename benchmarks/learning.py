"""Scores of the defaults and the presets, by the final policy over 20 episodes.

Usage: python -m benchmarks.learning GROUP... [--only TEXT]. The groups are in cases.py. A
constrained policy is scored by 100 sampled episodes, and one with goals by its share of successes
in 100 episodes. Each result is saved as it comes, and a
MuJoCo run resumes from its checkpoint. A case is trained again only once its settings have changed,
or after you delete the group's file in benchmarks/results, and runs/benchmarks. It exits with 1 if
a target is missed.
"""

import argparse
import json
import re
import sys
import time
import zlib
from typing import Any

import jax
import numpy as np

import rlkit
from benchmarks.cases import GROUPS, Case, rows, saved
from benchmarks.results import RESULTS, ROOT, peak_memory
from rlkit.cli.building import build
from rlkit.cli.settings import read_settings
from rlkit.envs.registry import BUILT_IN


def train_and_score(group: str, case: Case, seed: int) -> dict[str, Any]:
    settings = read_settings("train", case.command.split())
    env, options = build(settings)
    options |= {"seed": seed, "progress": False}
    if not case.has_preset:
        options["preset"] = {}
    # A JAX port is scored on Gymnasium's own task.
    is_port = settings.env in BUILT_IN and ":" not in settings.env
    judge = f"gymnasium:{settings.env}" if is_port else None
    episodes = 1000 if settings.env in ("rlkit:Recall", "rlkit:Catch") else 20
    episodes = 2 if "Pong" in settings.env else episodes  # it is there for its speed and memory
    result: dict[str, Any] = {"command": case.command, "seed": seed}
    if group == "mujoco":
        name = f"{case.command} {seed} {zlib.crc32(json.dumps(case.preset).encode())}"
        options |= {"out": ROOT / "runs/benchmarks" / re.sub(r"\W+", "-", name), "resume": True}
    began = time.perf_counter()
    run = rlkit.train(settings.algorithm, env, **options)
    algo, history, seconds = run.algo, run.history, time.perf_counter() - began
    result["steps"] = run.settings["training"]["steps"]
    if algo.signal_limits:
        played = run.play(episodes=100, deterministic=False, seed=seed)
        result["cost"] = round(float(played["episode_cost"].mean()), 3)
    elif rlkit.envs.goals_of(env):
        played = run.play(episodes=100, signals=["is_success"], seed=seed)
    else:
        played = run.play(judge, episodes=episodes, seed=seed)
    result["score"] = round(float(played.get("final_is_success", played["return"]).mean()), 3)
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
    points = 20 if group == "mujoco" else 10
    return result | {"curve": curve(history, points), "preset": case.preset}


def curve(history: dict[str, np.ndarray], points: int) -> list[float | None]:
    """The mean return of the training episodes that ended in each of `points` equal spans."""
    counts = np.array_split(history["episodes"], points)
    sums = np.array_split(history["episode_return"] * history["episodes"], points)
    pairs = zip(sums, counts, strict=True)
    return [round(float(np.nansum(s) / n.sum()), 2) if n.sum() else None for s, n in pairs]


def write(group: str, results: list[dict[str, Any]]) -> None:
    (RESULTS / f"{group}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in results))


def run_case(group: str, case: Case) -> bool:
    for seed in range(case.seeds):
        if all(result["seed"] != seed for result in saved(group, case)):
            new = train_and_score(group, case, seed)
            write(group, [*rows(group), new])
    results = saved(group, case)
    write(group, [x for x in rows(group) if x["command"] != case.command] + results)
    scores, costs = ([x[name] for x in results if name in x] for name in ("score", "cost"))
    line, met = f"{case.command}: mean {np.mean(scores):.2f} of {scores}", case.met(results)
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
