"""Statistics over seeds that one lucky run cannot carry."""

from collections.abc import Callable, Sequence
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
    from scipy import special

    scores = _checked(scores)
    mean, count = scores.mean(-1), scores.shape[-1]
    error = scores.std(-1, ddof=1) / np.sqrt(count) if count > 1 else np.nan
    reach = special.stdtrit(count - 1, 0.975) * error
    return mean - reach, mean + reach


def iqm_interval(scores: ArrayLike) -> tuple[float, float]:
    """The 95% interval of the interquartile mean of `scores`, `[seeds]`; NaN for one seed.

    It is Tukey and McLaughlin's (1963), which unlike the bootstrap holds for a few seeds too.
    """
    from scipy import special

    ordered = np.sort(_checked(scores))
    count = len(ordered)
    if count == 1:
        return np.nan, np.nan
    cut = count // 4
    kept = count - 2 * cut
    winsorized = np.clip(ordered, ordered[cut], ordered[-cut - 1])
    error = np.sqrt(count * winsorized.var() / (kept * (kept - 1)))
    reach = special.stdtrit(kept - 1, 0.975) * error
    centre = interquartile_mean(ordered)
    return float(centre - reach), float(centre + reach)


def bootstrap_interval(
    scores: ArrayLike,
    statistic: Callable[..., Any] = np.mean,
    *,
    confidence: float = 0.95,
    resamples: int = 9999,
    seed: int = 0,
) -> tuple[Any, Any]:
    """The percentile bootstrap interval of a statistic, as `(low, high)`, each `[...]`.

    With few scores it covers less than `confidence` says: about 75% at three for 95%, and 92% at
    ten. One score says nothing of the spread, so its interval is NaN.

    Args:
        scores: Finite, `[..., seeds]`.
        statistic: `(scores, axis) -> value`.
        confidence: Between 0 and 1.
        resamples: How many times the seeds are drawn again, with replacement.
        seed: Decides those draws.
    """
    from scipy import stats

    scores = _checked(scores)
    if not 0 < confidence < 1:
        raise InputError(f"confidence must be above 0 and below 1, got {confidence}")
    if scores.shape[-1] == 1:
        unknown = np.full(scores.shape[:-1], np.nan)[()]
        return unknown, unknown
    result = stats.bootstrap(
        (scores,),
        statistic,
        n_resamples=resamples,
        batch=max(1, _RESAMPLED_NUMBERS // scores.size),
        vectorized=True,
        axis=-1,
        confidence_level=confidence,
        method="percentile",
        rng=np.random.default_rng(seed),
    )
    return result.confidence_interval.low, result.confidence_interval.high


def stratified_iqm(tasks: Sequence[ArrayLike], resamples: int = 9999) -> tuple[float, ...]:
    """The interquartile mean of all tasks' scores, and the ends of its 95% bootstrap interval.

    Each resample draws every task's seeds anew, and keeps the tasks. With few seeds that gives too
    narrow an interval, so it is widened as Student's is beside the normal one. It is NaN if a task
    has one score.
    """
    from scipy import special, stats

    def pooled(*samples: np.ndarray, axis: int) -> Any:
        return interquartile_mean(np.concatenate(samples, axis), axis)

    samples, ends = list(map(_checked, tasks)), (np.nan, np.nan)
    if min(map(len, samples)) > 1:
        batch, rng = max(1, _RESAMPLED_NUMBERS // sum(map(len, samples))), np.random.default_rng(0)
        options = {"n_resamples": resamples, "batch": batch, "method": "percentile", "rng": rng}
        ends = stats.bootstrap(samples, pooled, **options).confidence_interval
    centre = pooled(*samples, axis=-1)
    count = sum(map(len, samples))
    freedom = max(count - len(samples), 1)
    widening = np.sqrt(count / freedom) * special.stdtrit(freedom, 0.975) / special.ndtri(0.975)
    low, high = centre + widening * (np.array(ends) - centre)
    return float(centre), float(low), float(high)


def improvement(ours: Sequence[ArrayLike], theirs: Sequence[ArrayLike]) -> float:
    """The probability that a run of ours beats one of theirs on a random task. A tie counts half.

    Example:
        >>> improvement([[1, 2], [5]], [[2], [0, 4]])
        0.625
    """
    pairs = zip(map(_checked, ours), map(_checked, theirs), strict=True)
    return float(np.mean([np.sign(np.subtract.outer(a, b)).mean() for a, b in pairs]) / 2 + 0.5)


def _checked(scores: ArrayLike) -> np.ndarray:
    array = np.asarray(scores, np.float64)
    if not array.ndim or not array.size:
        raise InputError(f"scores must hold at least one score along an axis, got {scores!r}")
    if not np.isfinite(array).all():
        raise InputError("scores must be finite; leave out the runs that have none")
    return array
