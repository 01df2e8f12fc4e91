"""`estimate_return`: an ensemble's estimate, unless the logs cannot support one."""

from typing import Any, NamedTuple

import jax
import numpy as np

from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputError, InputTypeError
from rlkit.estimation import fitted_q, support
from rlkit.estimation.steps import Steps, actions_of, some_episodes
from rlkit.hyperparameters import check_count
from rlkit.logs import Dataset
from rlkit.logs.rows import Rows
from rlkit.logs.spaces import have_one_form
from rlkit.networks.actions import leaves_of
from rlkit.networks.observations import is_picture
from rlkit.training.fit import check_observations
from rlkit.training.keys import host_seed
from rlkit.training.meanings import check_meanings
from rlkit.training.options import check_seed
from rlkit.training.run import Run

_MEMBERS = 5
_LEAST_COVERAGE = 0.8
_ENDLESS = 10  # times the longest episode: the horizon of logs in which every episode terminates
_MOST_LENGTH = 1.5  # times the longest episode, for a policy on such logs
_FEWEST_TRANSITIONS = 500


class Estimate(NamedTuple):
    """A policy's return over episodes like the logged ones. It is a screen, and no guarantee.

    Attributes:
        mean: The estimate; None if the logs do not support one.
        low: The lower end of its 95% interval, or None.
        high: The upper end, or None.
        logged: The mean return of the logs themselves.
        coverage: The share of the logged states in which the logs support the policy's action.
        reason: Why there is no estimate; None if there is one.
    """

    mean: float | None
    low: float | None
    high: float | None
    logged: float
    coverage: float
    reason: str | None = None

    def __str__(self) -> str:
        verdict = f"no estimate: {self.reason}"
        if self.reason is None:
            interval = f"95% interval {self.low:.6g} to {self.high:.6g}"
            verdict = f"estimated return: {self.mean:.6g} ({interval})"
        return f"{verdict}\nlogged return: {self.logged:.6g}\ncoverage: {self.coverage:.0%}"


def estimate_return(
    run: Run,
    data: Dataset,
    *,
    horizon: int | None = None,
    best: bool = False,
    deterministic: bool | None = None,
    seed: int = 0,
) -> Estimate:
    """Estimate a policy's undiscounted return from logs, by fitted Q evaluation.

    It assumes that an observation holds all that the next step, and the logged action, depend on.

    Args:
        run: Any run whose policy fits the logs.
        data: The logs. Of more than 100,000 steps, it reads random episodes with about that many.
        horizon: The most steps of an episode. By default that is a logged episode's own length if
            it was cut, and the longest one's if it terminated. If all did, there is no limit.
        best: Judge the run's best policy, and not its final one.
        deterministic: As in `Run.policy`.
        seed: Decides the ensemble.
    """
    _check_fit(run, data)
    seed = check_seed(seed)
    rows = some_episodes(data.rows, np.random.default_rng(seed))
    horizons = _horizons(rows, horizon, longest=data.lengths.max())
    policy_key, support_key = jax.random.split(jax.random.key(seed))
    state = run.acting_state(best).for_acting()
    chosen = actions_of(run.algo, state, rows, policy_key, run.algo.takes_mode(deterministic))
    steps = Steps.of(data, rows, chosen, run.algo.model.action_space)

    coverage = support.coverage(steps, support_key)
    logged = float(data.returns.mean())

    def refusal(reason: str) -> Estimate:
        return Estimate(None, None, None, logged, coverage, reason)

    if coverage < _LEAST_COVERAGE:
        return refusal(
            f"the logs hold actions like the policy's in only {coverage:.0%} of their states"
        )
    if rows.is_transition.sum() < _FEWEST_TRANSITIONS:
        return refusal(f"the logs have fewer than {_FEWEST_TRANSITIONS} steps")
    with np.errstate(over="ignore", invalid="ignore"):
        members = [fitted_q.evaluate(steps, horizons, host_seed(seed, i)) for i in range(_MEMBERS)]
    totals, lengths = np.transpose(members)
    if not _are_possible(totals, rows, horizons):
        return refusal("the fitted values diverged, so the logs do not determine them")
    outlasts_logs = _ENDLESS * lengths.mean() > _MOST_LENGTH * horizons.max()
    if horizon is None and rows.terminates.all() and outlasts_logs:
        return refusal("the policy would outlast every logged episode: pass the task's horizon")
    return Estimate(*_mean_and_interval(totals), logged, coverage)


def _check_fit(run: Any, data: Any) -> None:
    """Raise unless these logs can judge that run's policy."""
    if not isinstance(run, Run) or not isinstance(data, Dataset):
        kinds = f"{type(run).__name__} and {type(data).__name__}"
        raise InputTypeError(f"estimate_return takes a Run and a Dataset, got {kinds}")
    data.check_outcomes()
    if any(map(is_picture, leaves_of(data.observation_space))):
        raise InputError("a return cannot be estimated from pictures")
    model = run.algo.model
    check_observations(model, data.observation_space, acting=True)
    check_meanings(run.settings.get("env", {}), data)
    if not have_one_form(model.action_space, data.action_space):
        raise InputError(
            f"the policy's actions are in {model.action_space}, and the logged ones in "
            f"{data.action_space}: give the dataset an action_space of the policy's form"
        )


def _horizons(rows: Rows, horizon: int | None, longest: int) -> np.ndarray:
    """The most steps of each episode."""
    if horizon is not None:
        return np.full_like(rows.lengths, check_count("horizon", horizon, at_most=LIMITS["batch"]))
    limit = _ENDLESS * longest if rows.terminates.all() else longest
    return np.where(rows.terminates, limit, rows.lengths)


def _mean_and_interval(totals: np.ndarray) -> tuple[float, float, float]:
    """Each member has its own resampling, so their spread is the estimate's standard error."""
    from scipy import special

    mean = float(totals.mean())
    radius = float(special.stdtrit(_MEMBERS - 1, 0.975) * totals.std(ddof=1))
    return mean, mean - radius, mean + radius


def _are_possible(totals: np.ndarray, rows: Rows, horizons: np.ndarray) -> bool:
    """Whether rewards like the logged ones could add up to each total, with a wide margin."""
    assert rows.reward is not None
    rewards = rows.reward[rows.acted].astype(float)
    extremes = np.array([rewards.min(), rewards.max()])
    sums = np.outer([1 if rows.terminated.any() else horizons.min(), horizons.max()], extremes)
    margin = 0.5 * np.ptp(sums) + 1e-6 * np.abs(sums).max()
    return bool(np.all((totals >= sums.min() - margin) & (totals <= sums.max() + margin)))
