"""A sweep's scores across its tasks, as Agarwal et al. (2021) recommend."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlkit import report
from rlkit.errors import InputError, suggest
from rlkit.training.sweeps.labels import Labels

References = Mapping[Any, tuple[float, float]]


def normalized(scores: np.ndarray, labels: Labels, references: References | None) -> np.ndarray:
    """Scores `[configs, seeds]` on each task's scale from 0 to 1; 0.5 where all are equal."""
    tasks, references = labels.groups(labels.task_axes or ["env"]), references or {}
    for name, ends in references.items():
        if name not in tasks:
            raise InputError(f"references names the unknown task {name!r}{suggest(name, tasks)}")
        if np.shape(ends) != (2,) or not np.isfinite(ends).all() or ends[0] == ends[1]:
            raise InputError(f"the references of {name} must be two different scores, got {ends}")
    result = np.array(scores, float)
    for name, rows in tasks.items():
        if len(known := scores[rows][np.isfinite(scores[rows])]):
            low, high = references.get(name, (known.min(), known.max()))
            result[rows] = (
                (scores[rows] - low) / (high - low) if high != low else 0 * scores[rows] + 0.5
            )
    return result


def summary_rows(
    scores: np.ndarray,
    diverged: np.ndarray,
    labels: Labels,
    references: References | None,
    limit: int | None = None,
) -> list[dict[str, Any]]:
    """A row for each group of configurations that differ only in their task.

    If there are more than `limit`, it keeps so many with the highest interquartile means.
    """
    scores = normalized(scores, labels, references)
    others = labels.axes.keys() - labels.task_axes
    tasks = [set(group) for group in labels.groups(labels.task_axes).values()]
    groups = labels.groups(others)
    by_task = {name: _scores_by_task(scores, group, tasks) for name, group in groups.items()}
    whole = {name: x for name, x in by_task.items() if all(map(len, x))}
    if limit is not None and len(groups) > limit:
        pooled = {name: report.interquartile_mean(np.concatenate(x)) for name, x in whole.items()}
        best = sorted(groups, key=lambda name: -pooled.get(name, -np.inf))
        groups = {name: groups[name] for name in best[:limit]}
    rows = []
    for name, group in groups.items():
        row = {k: x for k, x in labels.cells(group[0]).items() if k in others}
        row["runs"] = sum(map(len, by_task[name]))
        row["diverged"] = int(diverged[group].sum())
        figures = report.stratified_iqm(whole[name]) if name in whole else [np.nan] * 3
        row |= dict(zip(("iqm", "iqm_low", "iqm_high"), figures, strict=True))
        for other in groups if len(groups) > 1 else ():
            compares = name in whole and other in whole
            chance = report.improvement(whole[name], whole[other]) if compares else np.nan
            row[f"beats {other}"] = chance
        rows.append(row)
    return rows


def _scores_by_task(scores: np.ndarray, group: list[int], tasks: list[set[int]]) -> list[Any]:
    own = (scores[sorted(task.intersection(group))].ravel() for task in tasks)
    return [x[np.isfinite(x)] for x in own]
