"""The scores of several configurations over several seeds, and their ranking."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlkit.errors import InputError, LimitWarning, suggest
from rlkit.report.labels import Labels
from rlkit.report.series import History, check_metric, final_score, limit_of, limited
from rlkit.report.tasks import normalized


class Comparison:
    """The histories of every configuration with every seed. `rlkit.Sweep` is one.

    Args:
        configs: A dict of settings for each configuration.
        seeds: The seeds that each was trained with.
        histories: `[configs][seeds]`; an empty dict for a run that has none.
        endings: `[configs, seeds]`: "finished", "diverged", "failed" or "unfinished".

    Attributes:
        diverged: bool `[configs, seeds]`: the run met NaN or infinity and stopped there.
        finished: bool `[configs, seeds]`: it made all its updates, or a callback or `stop_at`
            ended it.
        failed: bool `[configs, seeds]`: it raised an exception.
        unfinished: bool `[configs, seeds]`: none of these, since the sweep was interrupted.
    """

    def __init__(
        self,
        configs: Sequence[dict[str, Any]],
        seeds: Sequence[int],
        histories: Sequence[Sequence[History]],
        endings: np.ndarray,
    ) -> None:
        self.configs = list(configs)
        self.seeds = list(seeds)
        self.histories = histories
        self.finished = endings == "finished"
        self.diverged = endings == "diverged"
        self.failed = endings == "failed"
        self.unfinished = endings == "unfinished"
        self._flat_histories = [history for row in histories for history in row]

    @functools.cached_property
    def labels(self) -> Labels:
        """The configurations as text."""
        return Labels(self.configs)

    @functools.cached_property
    def metrics(self) -> list[str]:
        """The names of the columns that any history has."""
        return list(dict.fromkeys(name for history in self._flat_histories for name in history))

    @functools.cached_property
    def history(self) -> dict[str, np.ndarray]:
        """Name -> `[configs, seeds, updates]`. A shorter history ends in NaN, as a float."""
        updates = max(len(history.get("step", ())) for history in self._flat_histories)
        stacked = {}
        for name in self.metrics:
            columns = [history.get(name, np.zeros(0, bool)) for history in self._flat_histories]
            stacked[name] = _stack_padded(columns, updates).reshape(*self.finished.shape, updates)
        return stacked

    def check_metric(self, metric: str) -> None:
        """Raise unless `metric` is the episode return or a column of some history."""
        check_metric(metric, {"episode_return", *self.metrics})

    def scores(self, metric: str = "episode_return") -> np.ndarray:
        """Each run's mean over the last tenth of its updates, `[configs, seeds]`.

        Returns and lengths are weighted by episodes. If that tenth has no value, the last value
        before it counts. A diverged run scores what it had reached. One that failed, was
        interrupted or has no value scores NaN.
        """
        self.check_metric(metric)
        scores = [[final_score(history, metric) for history in row] for row in self.histories]
        return np.where(self.finished | self.diverged, scores, np.nan)

    def means(self, metric: str = "episode_return") -> np.ndarray:
        """Each configuration's mean over the seeds that have a score, `[configs]`."""
        return _mean_of_known(self.scores(metric))

    def limits(self, metric: str) -> np.ndarray:
        """Each configuration's last limit on a column such as "episode_cost"; NaN for none."""
        columns = [history.get(limit_of(metric), np.zeros(0)) for history in self._flat_histories]
        last = np.array([column[-1] if len(column) else np.nan for column in columns], float)
        return _mean_of_known(last.reshape(self.finished.shape))

    @functools.cached_property
    def costs(self) -> dict[str, np.ndarray]:
        """For each column that has a limit, each configuration's mean score in it."""
        names = dict.fromkeys(name for history in self._flat_histories for name in limited(history))
        return {name: self.means(name) for name in names}

    @functools.cached_property
    def excess(self) -> np.ndarray:
        """The most that any cost of each configuration is over its limit, or 0, `[configs]`."""
        excess = np.zeros(len(self.configs))
        for name, cost in self.costs.items():
            excess = np.fmax(excess, cost - self.limits(name))
        return excess

    def ranking(self, metric: str = "episode_return") -> list[int]:
        """The indices of the configurations, best first by the rules of `best`."""
        return [index for (index,) in self._ranked_groups(self.scores(metric), over=[])]

    def best(
        self, metric: str = "episode_return", *, minimize: bool = False, over: Sequence[str] = ()
    ) -> dict[str, Any]:
        """The configuration with the highest mean score over all its seeds.

        Under a limit on the cost, only those whose mean cost keeps their own limit compete; if
        none does, it is the nearest, with a warning. Then fewer diverged seeds come first whatever
        the scores, and then fewer unfinished ones.

        It also averages `over` the named axes, which the result then lacks. Over "env" it
        averages the normalised scores of `across_tasks`.
        """
        scores = self.scores(metric)
        over = [over] if isinstance(over, str) else list(over)
        for name in over:
            if name not in self.labels.columns:
                hint = suggest(name, self.labels.columns)
                raise InputError(f"the sweep has no axis {name!r}{hint}")
        if np.isnan(scores).all():
            raise InputError(f"no run has a value of {metric} yet, so none is best")
        if "env" in over:
            scores = normalized(scores, self.labels)
        if minimize:
            scores = -scores
        winners = self._ranked_groups(scores, over)[0]
        excess = self.excess[winners].max()
        if excess:
            message = f"even the best configuration is {excess:.3g} over its limit"
            warnings.warn(message, LimitWarning, stacklevel=2)
        return {name: value for name, value in self.configs[winners[0]].items() if name not in over}

    def _ranked_groups(self, scores: np.ndarray, over: list[str]) -> list[list[int]]:
        """The groups of configurations that differ only in the axes `over`, best first."""
        if over:
            groups = list(self.labels.groups(self.labels.axes.keys() - over).values())
        else:
            groups = [[index] for index in range(len(self.configs))]
        has_score = np.isfinite(scores)
        is_complete = has_score & self.finished
        means = _mean_of_known(scores)

        def badness(group: list[int]) -> tuple[float, ...]:
            return (
                not has_score[group].any(),
                self.excess[group].max(),
                self.diverged[group].sum(),
                -is_complete[group].sum(),
                -np.nan_to_num(_mean_of_known(means[group])).item(),
            )

        return sorted(groups, key=badness)


def _stack_padded(columns: list[np.ndarray], length: int) -> np.ndarray:
    """Stack columns along a new first axis. If any is short, they become floats that end in NaN."""
    if all(len(column) == length for column in columns):
        return np.stack(columns)
    dtype = np.result_type(np.float32, *{column.dtype for column in columns})
    table = np.full((len(columns), length), np.nan, dtype)
    for row, column in zip(table, columns, strict=True):
        row[: len(column)] = column
    return table


def _mean_of_known(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis without the NaN. Unlike `np.nanmean`, it never warns."""
    counts = np.isfinite(scores).sum(-1)
    return np.where(counts, np.nansum(scores, -1) / np.maximum(counts, 1), np.nan)
