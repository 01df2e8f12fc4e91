"""Scores of different tasks on one scale, as Agarwal et al. (2021) recommend."""

from collections.abc import Mapping

import numpy as np

from rlkit.errors import InputError, suggest
from rlkit.report.labels import Labels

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


def scores_by_task(scores: np.ndarray, labels: Labels) -> dict[str, list[np.ndarray]]:
    """For each group of configurations that differ only in their task, each task's known scores."""
    tasks = [set(group) for group in labels.groups(labels.task_axes).values()]
    return {
        name: [known_scores(scores[sorted(task.intersection(group))]) for task in tasks]
        for name, group in labels.groups(labels.axes.keys() - labels.task_axes).items()
    }


def known_scores(scores: np.ndarray) -> np.ndarray:
    """The finite scores, as one flat array."""
    return scores[np.isfinite(scores)]
