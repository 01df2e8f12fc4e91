"""The tables about learning from logs, for `benchmarks.tables`. Each gives a header and rows."""

import collections
from typing import Any

import numpy as np
import scipy.stats

from benchmarks import real_tasks
from benchmarks.cases import rows as lines_of
from benchmarks.offline import MUJOCO
from benchmarks.real_units import saved_gaps

Table = tuple[str, list[list[Any]]]
NAMES = {"bc": "BC", "td3-bc": "TD3+BC", "iql": "IQL", "d3rlpy": "d3rlpy's IQL"}
SEEDS = 3


def grouped(lines: list[dict[str, Any]], *keys: str) -> dict[Any, list[dict[str, Any]]]:
    """The lines by their values of `keys`, as far as they have every seed."""
    groups = collections.defaultdict(list)
    for line in lines:
        groups[tuple(line[key] for key in keys)].append(line)
    return {key: own for key, own in groups.items() if len(own) == SEEDS}


def mean(lines: list[dict[str, Any]], name: str) -> Any:
    return np.mean([line[name] for line in lines], axis=0)


def best_known(name: str) -> float:
    """The rule, or the best algorithm that trains on the task itself."""
    task = getattr(real_tasks, name)
    each = [saved_gaps("rlkit", algorithm, task) for algorithm in real_tasks.algorithms_for(task)]
    return max(1, *(np.mean(list(gaps.values())) for gaps in each))


def rules() -> Table:
    rows = []
    for (task,), lines in grouped(lines_of("offline_rules"), "task").items():
        figures = logged, score, best = (
            mean(lines, "logged"),
            mean(lines, "score"),
            best_known(task),
        )
        rows.append([task, *(f"{x:.0%}" for x in (*figures, (score - logged) / (best - logged)))])
    return "Task | Logs | IQL | Best known | IQL's share of the way there", rows


def mujoco() -> Table:
    own = lines_of("offline_mujoco")
    peer = [line | {"algorithm": "d3rlpy"} for line in lines_of("offline_d3rlpy")]
    groups = grouped(own + peer, "task", "quality", "algorithm")
    names = [name for name in NAMES if any(key[-1] == name for key in groups)]
    rows = []
    means = {(line["task"], line["quality"]): line["logged"] for line in own}
    for task, quality in MUJOCO:
        logged = means[task, quality]
        each = [groups.get((task, quality, name)) for name in names]
        rows.append(
            [task, quality, logged, *(f"{mean(x, 'score'):.0f}" if x else "" for x in each)]
        )
    return " | ".join(["Task", "Logs", "Their mean", *map(NAMES.get, names)]), rows


def online() -> Table:
    rows = []
    for (task, algorithm, steps), lines in grouped(
        lines_of("offline_online"), "task", "algorithm", "steps"
    ).items():
        warm, cold = mean(lines, "warm"), mean(lines, "cold")
        lowest = min(min(line["warm"]) / line["offline"] for line in lines)
        needs = [
            f"{(np.argmax(x >= cold[-1]) + 1) * steps // len(x):,}"
            if x.max() >= cold[-1]
            else "not reached"
            for x in (warm, cold)
        ]
        rows.append(
            [task, algorithm.upper(), f"{lowest:.0%}", f"{warm[-1]:.0%}", f"{cold[-1]:.0%}", *needs]
        )
    header = "Task | Algorithm | Lowest, of IQL's gain | Final | From scratch"
    return f"{header} | Steps to that score | Steps from scratch", rows


def estimates() -> Table:
    rows = []
    for (task,), lines in grouped(lines_of("estimates"), "task").items():
        policies = np.array([line["policies"] for line in lines], float)
        truth, estimate, low, high, _ = np.moveaxis(policies, -1, 0)
        ranks = [
            scipy.stats.spearmanr(*pair, nan_policy="omit").statistic
            for pair in zip(truth, estimate, strict=True)
        ]
        given = np.isfinite(estimate).sum()
        errors = np.abs(estimate - truth) / best_known(task)
        covered = np.sum((low <= truth) & (truth <= high))
        refused = sum(line["far"][1] is None for line in lines)
        figures = f"{np.mean(ranks):.2f}", f"{np.nanmedian(errors):.1%}", f"{np.nanmax(errors):.1%}"
        rows.append([task, *figures, f"{covered} of {given}", f"{refused} of {len(lines)}"])
    header = "Task | Rank correlation | Median error | Largest error"
    return f"{header} | Intervals that cover the truth | Far policies without a number", rows
