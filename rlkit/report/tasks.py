"""Scores of different tasks on one scale, as Agarwal et al. (2021) recommend."""

from collections.abc import Mapping

import numpy as np

from rlkit.errors import InputError, suggest
from rlkit.report import statistics
from rlkit.report.labels import Labels
from rlkit.report.summaries import Row

References = Mapping[str, tuple[float, float]]  # by a task's label, the scores that count 0 and 1


def normalized(
    scores: np.ndarray, labels: Labels, references: References | None = None
) -> np.ndarray:
    """Map scores `[configs, seeds]` onto each task's scale from 0 to 1; 0.5 where all are equal.

    A task without `references` goes from its lowest score to its highest.
    """
    tasks = labels.groups(labels.task_axes or ["env"])
    references = references or {}
    for name, ends in references.items():
        if name not in tasks:
            raise InputError(f"references names the unknown task {name!r}{suggest(name, tasks)}")
        if np.shape(ends) != (2,) or not np.isfinite(ends).all() or ends[0] == ends[1]:
            raise InputError(f"the references of {name} must be two different scores, got {ends}")
    result = np.array(scores, float)
    for name, group in tasks.items():
        known = known_scores(scores[group])
        if not len(known):
            continue
        low, high = references.get(name, (known.min(), known.max()))
        if low == high:
            result[group] = np.where(np.isfinite(scores[group]), 0.5, np.nan)
        else:
            result[group] = (scores[group] - low) / (high - low)
    return result


def task_rows(
    scores: np.ndarray, diverged: np.ndarray, labels: Labels, limit: int | None = None
) -> list[Row]:
    """Sum up normalised `scores` for each group of configurations that differ only in their task.

    If there are more than `limit`, it keeps so many with the highest interquartile means.
    """
    other_axes = labels.axes.keys() - labels.task_axes
    groups = labels.groups(other_axes)
    tasks = [set(group) for group in labels.groups(labels.task_axes).values()]
    complete = {}  # for each group that has scores on every task, those of each
    for name, group in groups.items():
        by_task = [known_scores(scores[sorted(task.intersection(group))]) for task in tasks]
        if all(map(len, by_task)):
            complete[name] = by_task
    names = list(groups)
    if limit is not None and len(names) > limit:
        iqms = {name: statistics.interquartile_mean(np.hstack(x)) for name, x in complete.items()}
        names = sorted(names, key=lambda name: -iqms.get(name, -np.inf))[:limit]
    rivals = names if len(names) > 1 else []
    rows = []
    for name in names:
        group = groups[name]
        row = {axis: x for axis, x in labels.cells(group[0]).items() if axis in other_axes}
        row["runs"] = len(known_scores(scores[group]))
        row["diverged"] = int(diverged[group].sum())
        iqm = statistics.stratified_iqm(complete[name]) if name in complete else (np.nan,) * 3
        row["iqm"], row["iqm_low"], row["iqm_high"] = iqm
        for rival in rivals:
            chance = np.nan
            if name in complete and rival in complete:
                chance = statistics.improvement(complete[name], complete[rival])
            row[f"beats {rival}"] = chance
        rows.append(row)
    return rows


def known_scores(scores: np.ndarray) -> np.ndarray:
    """The finite scores, as one flat array."""
    return scores[np.isfinite(scores)]
