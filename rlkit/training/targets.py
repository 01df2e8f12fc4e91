"""Whether a run's newest policy is its best so far, and whether it is good enough to stop."""

import numpy as np

from rlkit.report.series import RECENT_EPISODES, limit_of, limited, recent_excess, recent_mean
from rlkit.training.metrics import EVALUATION, Columns
from rlkit.training.options import Options


def evaluated_excess(history: Columns) -> np.ndarray:
    """By how much each row's evaluation broke the worst kept of its limits, or 0; NaN for none."""
    excess = np.zeros(len(history["step"]))
    for column in limited(history):
        evaluated = history[column.replace("episode_", "evaluation_", 1)]
        excess = np.maximum(excess, evaluated - history[limit_of(column)])
    return excess


def is_best_evaluation(history: Columns) -> bool:
    """Whether the last evaluation has the best return within the limits, or else comes nearest.

    Evaluations from before a callback changed a limit do not compete.
    """
    excess = np.nan_to_num(evaluated_excess(history), nan=np.inf)
    score = history[EVALUATION]
    competes = np.isfinite(score)
    for limit in (history[limit_of(column)] for column in limited(history)):
        competes &= np.logical_and.accumulate(limit[::-1] == limit[-1])[::-1]
    is_better = (excess < excess[-1]) | ((excess == excess[-1]) & (score > score[-1]))
    return not (competes & is_better).any()


def has_reached_target(history: Columns, options: Options) -> bool:
    """Whether the last evaluation, or else episodes, reached `stop_at` within the limits."""
    if options.stop_at is None or not len(history["step"]):
        return False
    if options.evaluate_every:
        last = {name: column[-1:] for name, column in history.items()}
        is_reached = EVALUATION in last and last[EVALUATION][0] >= options.stop_at
        return bool(is_reached and not evaluated_excess(last)[0])
    if not history["episodes"][-1]:  # then nothing has changed since the last look
        return False
    score = recent_mean(history, least=RECENT_EPISODES)
    return score >= options.stop_at and not recent_excess(history)
