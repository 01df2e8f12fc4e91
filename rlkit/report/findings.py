"""Why a run did not learn, from its own history.

The returns show whether something is wrong. Only then are the updates' diagnostics searched for a
cause, since each of those also occurs in runs that have learnt all there is to learn.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rlkit.report.series import History, binned, broken_limits, describe_broken, limited
from rlkit.report.trend import Trend

_FEWEST_UPDATES = 6  # in which an episode ended
_LOST_SHARE = 0.3  # of what the run had gained
_LATE_SHARE = 0.12  # of its gain, made in the last fifth
_LARGE_KL = 0.2


class Finding(NamedTuple):
    """One thing that a run's history shows.

    Attributes:
        name: Its kind, such as "still_improving".
        evidence: The figures that show it.
        advice: What to change.
    """

    name: str
    evidence: str
    advice: str

    def __str__(self) -> str:
        return f"{self.name.replace('_', ' ')}: {self.evidence}. {self.advice}."


def diagnose(history: History, settings: Mapping[str, Any]) -> list[Finding]:
    """The findings about a run, whose `settings` are as `run.json` holds them."""
    if "logs" in settings.get("env", ()):  # it has no episodes, and no start to hold them against
        return []
    trend = Trend(history)
    is_warm = bool(settings.get("started_from"))
    lack = _lack_of_data(history, trend, is_warm)
    if lack:
        return [lack]
    if limited(history):  # keeping a limit may well cost return
        findings = list(_over_limit(history))
    else:
        findings = list(_poor_returns(trend, is_warm))
    if findings:
        return [*findings, *_causes(history, settings["hyperparameters"])]
    has_a_target = settings["training"].get("stop_at") is not None
    return [] if has_a_target else list(_still_improving(trend))


def _lack_of_data(history: History, trend: Trend, is_warm: bool) -> Finding | None:
    if not len(trend.returns):
        return Finding(
            "no_ending",
            f"no episode ended in {history['step'].max(initial=0):,} steps",
            "Give the environment a time limit, or raise steps, or lower num_envs",
        )
    if "gradient_steps" in history and not history["gradient_steps"].any():
        return Finding(
            "no_gradient_step",
            f"the run made none in its {history['step'][-1]:,} transitions",
            "Raise steps or replay_ratio, or lower learning_starts",
        )
    if len(trend.returns) < _FEWEST_UPDATES:
        return Finding(
            "too_short",
            f"episodes ended in only {len(trend.returns)} of the updates, which shows no trend",
            "Raise steps",
        )
    if not is_warm and np.allclose(trend.returns, trend.returns[0], rtol=1e-6, atol=0):
        return Finding(
            "no_reward",
            f"all {trend.episodes.sum():,.0f} episodes returned {trend.returns[0]:.4g}",
            "No action has made a difference. Check that the reward depends on the actions. If "
            "the goal is hard to find, reward progress towards it, or start from a clone",
        )
    return None


def _over_limit(history: History) -> Iterator[Finding]:
    if broken := broken_limits(history):
        yield Finding(
            "over_limit",
            f"the last episodes had {describe_broken(broken)}",
            "Raise steps or cost_margin, and check that some policy can keep the limit",
        )


def _poor_returns(trend: Trend, is_warm: bool) -> Iterator[Finding]:
    start = trend.start()
    tenths = trend.tenths()
    last = tenths[-1]
    best = max(tenths)
    # A warm start never saw what a bad policy gets, so its losses count from 0.
    gain = abs(best.mean) if is_warm else best.mean - start.mean
    had_learnt = is_warm or best.is_above(start)
    if had_learnt and best.is_above(last) and best.mean - last.mean > _LOST_SHARE * gain:
        yield Finding(
            "collapsed",
            f"the return was {best.mean:.4g} by step {best.step:,}, and {last.mean:.4g} at the end",
            'Take smaller steps, or let them shrink with schedule="linear". With evaluate_every, '
            "the run keeps its best policy",
        )
    elif not (is_warm or last.is_above(start) or last.is_above(tenths[0])):
        yield Finding(
            "no_better_than_random",
            f"the untrained policy returned {start.mean:.4g}, and the last one {last.mean:.4g}",
            "Check that the observation shows what the best action depends on, and give the "
            'policy a memory with network="gru" if it does not. Else raise steps, or tune it',
        )


def _still_improving(trend: Trend) -> Iterator[Finding]:
    *_, before, _, last = trend.tenths()
    gain = last.mean - trend.start().mean
    if last.is_above(before) and last.mean - before.mean > _LATE_SHARE * gain > 0:
        yield Finding(
            "still_improving",
            f"the return rose from {before.mean:.4g} to {last.mean:.4g} after step {before.step:,}",
            "Resume it with more steps",
        )


def _causes(history: History, settings: Mapping[str, Any]) -> Iterator[Finding]:
    def tenths(column: str) -> np.ndarray:
        """NaN if the run has no such column, so that every comparison is false."""
        means = binned(history, column, 10).means
        return means if len(means) else np.array([np.nan])

    kl = np.fmax(tenths("kl").max(), tenths("approx_kl").max())
    if kl > _LARGE_KL:
        yield Finding(
            "large_steps",
            f"updates moved the policy by a KL divergence of {kl:.2g}, where 0.01 is usual",
            "Lower max_kl" if "max_kl" in settings else "Lower learning_rate or epochs",
        )
    entropy = tenths("entropy")
    if 0 <= entropy[-1] < 0.01:
        yield Finding(
            "no_exploration",
            f"the policy's entropy fell to {entropy[-1]:.2g}, so it tries nothing new",
            "Take smaller steps, or raise entropy_coef",
        )
    on_bounds = tenths("actions_on_bounds")[-1]
    if on_bounds > 0.9:
        yield Finding(
            "actions_on_bounds",
            f"{on_bounds:.0%} of the last actions were on a bound of their space",
            "Lower learning_rate or the policy's noise, and check that the bounds are the task's",
        )
    explained = np.median(tenths("explained_variance")[-5:])
    if explained < 0.05:
        yield Finding(
            "weak_critic",
            f"the critic explained {max(explained, 0):.0%} of its targets' variance",
            "Raise the critic's learning rate, or lower gamma. If the observation hides what the "
            "rewards depend on, add that to it",
        )
    value = np.abs(tenths("q_mean")).max()
    largest_return = np.nanmax(np.abs(history["episode_return"]))
    if value > 10 * largest_return:
        yield Finding(
            "runaway_values",
            f"action values reached {value:.3g}, and no return was beyond {largest_return:.3g}",
            "Lower learning_rate or gamma, or pass layer_norm=True",
        )
