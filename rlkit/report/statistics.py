"""Statistics over seeds that one lucky run cannot carry."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlkit.errors import InputError

_RESAMPLED_NUMBERS = 2**20  # held at once


def interquartile_mean(scores: ArrayLike, axis: int = -1) -> Any:
    """The mean without the lowest and the highest `n // 4` of the `n` scores along `axis`.

    Example:
        >>> float(interquartile_mean([0, 1, 2, 100]))
        1.5
    """
    from scipy import stats

    return stats.trim_mean(_checked(scores), 0.25, axis=axis)


def mean_interval(scores: ArrayLike) -> tuple[Any, Any]:
    """Student's 95% interval of the mean of `scores`, `[..., seeds]`; NaN for one seed.

    Example:
        >>> [round(float(end), 2) for end in mean_interval([1, 2, 3])]
        [-0.48, 4.48]
    """
    return _trimmed_interval(_checked(scores), share=0)


def iqm_interval(scores: ArrayLike) -> tuple[Any, Any]:
    """The 95% interval of the interquartile mean of `scores`, `[..., seeds]`; NaN for one seed.

    It is Tukey and McLaughlin's (1963), which unlike the bootstrap holds for a few seeds too.
    """
    return _trimmed_interval(_checked(scores), share=0.25)


def _trimmed_interval(scores: np.ndarray, share: float) -> tuple[Any, Any]:
    """The 95% interval of the mean without that share of the scores at either end."""
    from scipy import special

    ordered = np.sort(scores)
    count = ordered.shape[-1]
    cut = int(share * count)
    kept = ordered[..., cut : count - cut]
    freedom = kept.shape[-1] - 1
    winsorized = np.clip(ordered, kept[..., :1], kept[..., -1:])
    error = np.sqrt(count * winsorized.var(-1) / ((freedom + 1) * (freedom or np.nan)))
    reach = special.stdtrit(freedom, 0.975) * error
    return kept.mean(-1) - reach, kept.mean(-1) + reach


def stratified_iqm(tasks: Sequence[ArrayLike], resamples: int = 9999) -> tuple[float, float, float]:
    """The interquartile mean of all tasks' scores, and the ends of its 95% bootstrap interval.

    Each resample draws every task's seeds anew, and keeps the tasks. With few seeds that gives too
    narrow an interval, so it is widened as Student's is beside the normal one. It is NaN if a task
    has one score.
    """
    from scipy import special, stats

    def pooled(*samples: np.ndarray, axis: int) -> Any:
        return interquartile_mean(np.concatenate(samples, axis), axis)

    samples = [_checked(task) for task in tasks]
    centre = pooled(*samples, axis=-1)
    if min(map(len, samples)) == 1:
        return float(centre), np.nan, np.nan
    count = sum(map(len, samples))
    ends = stats.bootstrap(
        samples,
        pooled,
        n_resamples=resamples,
        batch=max(1, _RESAMPLED_NUMBERS // count),
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    freedom = count - len(samples)
    widening = np.sqrt(count / freedom) * special.stdtrit(freedom, 0.975) / special.ndtri(0.975)
    low, high = centre + widening * (np.array(ends) - centre)
    return float(centre), float(low), float(high)


def improvement(ours: Sequence[ArrayLike], theirs: Sequence[ArrayLike]) -> float:
    """The probability that a run of ours beats one of theirs on a random task. A tie counts half.

    Example:
        >>> improvement([[1, 2], [5]], [[2], [0, 4]])
        0.625
    """
    leads = []  # on each task, the share of pairs of runs that we win, less the share that we lose
    for our_scores, their_scores in zip(ours, theirs, strict=True):
        differences = np.subtract.outer(_checked(our_scores), _checked(their_scores))
        leads.append(np.sign(differences).mean())
    return float(np.mean(leads) / 2 + 0.5)


def _checked(scores: ArrayLike) -> np.ndarray:
    array = np.asarray(scores, np.float64)
    if not array.ndim or not array.size:
        raise InputError(f"scores must hold at least one score along an axis, got {scores!r}")
    if not np.isfinite(array).all():
        raise InputError("scores must be finite; leave out the runs that have none")
    return array
