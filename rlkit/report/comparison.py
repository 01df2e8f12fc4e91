"""The scores of several configurations over several seeds, with their ranking and tables."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit.errors import InputError, LimitWarning, import_extra, suggest
from rlkit.report import statistics
from rlkit.report.labels import Labels
from rlkit.report.series import History, check_metrics, final_score, last_limit, limited
from rlkit.report.summaries import Row, table_html, table_text
from rlkit.report.tasks import References, known_scores, normalized, task_rows

if TYPE_CHECKING:
    from pandas import DataFrame

_SHOWN = 10  # rows of a table that is printed unasked
_STATISTICS = ("mean", "low", "high", "iqm", "iqm_low", "iqm_high")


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
        self.endings = endings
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
        return {name: self._of_each_run(_padded_column, name, updates) for name in self.metrics}

    def scores(self, metric: str = "episode_return") -> np.ndarray:
        """Each run's mean over the last tenth of its updates, `[configs, seeds]`.

        Returns and lengths are weighted by episodes. If that tenth has no value, the last value
        before it counts. A diverged run scores what it had reached. One that failed, was
        interrupted or has no value scores NaN.
        """
        check_metrics([metric], self.metrics)
        scores = self._of_each_run(final_score, metric)
        return np.where(self.finished | self.diverged, scores, np.nan)

    def means(self, metric: str = "episode_return") -> np.ndarray:
        """Each configuration's mean over the seeds that have a score, `[configs]`."""
        return _mean_of_known(self.scores(metric))

    def limits(self, metric: str) -> np.ndarray:
        """Each configuration's last limit on a column such as "episode_cost"; NaN for none."""
        return _mean_of_known(self._of_each_run(last_limit, metric))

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

    def table(self, metric: str = "episode_return") -> DataFrame:
        """A pandas frame whose row i sums up the scores of `configs[i]`.

        After the settings come `mean` with its 95% t interval (`low`, `high`), the interquartile
        mean `iqm` with its own, how many `seeds` have a score, and how many `diverged`. A cost
        with a limit adds its mean, and `within_limit`.
        """
        return import_extra("pandas", "plot").DataFrame(self.rows(metric))

    def rows(self, metric: str = "episode_return", order: Iterable[int] | None = None) -> list[Row]:
        """The rows of `table` as dicts, which need no pandas; with `order`, only those."""
        scores = self.scores(metric)
        if order is None:
            order = range(len(scores))
        rows = []
        for index in order:
            known = known_scores(scores[index])
            counts = {"seeds": len(known), "diverged": int(self.diverged[index].sum())}
            results = _statistics(known) | counts
            row = _renamed(self.labels.cells(index), results, "config.") | results
            for name, costs in self.costs.items():
                row[name] = float(costs[index])
            if self.costs:
                row["within_limit"] = len(known) > 0 and not self.excess[index]
            rows.append(row)
        return rows

    def across_tasks(
        self, metric: str = "episode_return", references: References | None = None
    ) -> DataFrame:
        """A pandas frame that sums up each algorithm, or other configuration, over all tasks.

        `iqm` is the interquartile mean of the normalised scores, between the ends of its 95%
        stratified bootstrap interval. `beats X` is the probability that a run beats one of X on
        a random task. On each task 0 and 1 are the sweep's lowest and highest scores, unless
        `references` maps the task's label to two others. A row that lacks a task is NaN.
        """
        return import_extra("pandas", "plot").DataFrame(self._task_rows(metric, references))

    def frame(self) -> DataFrame:
        """A pandas frame with a row for each run and update: the settings, `seed`, the history.

        A column of the history that has a setting's name, as `learning_rate` may, becomes
        `history.learning_rate`.
        """
        pandas = import_extra("pandas", "plot")
        parts = []
        for index, histories in enumerate(self.histories):
            for seed, history in zip(self.seeds, histories, strict=True):
                updates = len(history.get("step", ()))
                if updates:
                    cells = self.labels.cells(index) | {"seed": seed}
                    columns = {name: [value] * updates for name, value in cells.items()}
                    parts.append(pandas.DataFrame(columns | _renamed(history, cells, "history.")))
        if not parts:
            return pandas.DataFrame(columns=[*self.labels.columns, "seed", *self.metrics])
        return pandas.concat(parts, ignore_index=True)

    def summary(self, metric: str = "episode_return", limit: int | None = None) -> str:
        """The table as text, best first, with at most `limit` rows. It needs no pandas.

        With several environments the rows go by task, and the ten best of `across_tasks` follow.
        """
        text = table_text(self._leaders(metric, limit))
        if "env" not in self.labels.axes:
            return text
        rows = self._task_rows(metric, limit=min(limit or _SHOWN, _SHOWN))
        for row in rows:
            row |= {name: round(row[name], 2) for name in row if name.startswith(("iqm", "beats "))}
        return f"{text}\n\nnormalised scores across tasks:\n{table_text(rows)}"

    def __repr__(self) -> str:
        return f"{self._title()}\n{self.summary(limit=_SHOWN)}"

    def _repr_html_(self) -> str:
        return table_html(self._title(), self._leaders("episode_return", _SHOWN))

    def _of_each_run(self, function: Callable[..., Any], *arguments: Any) -> np.ndarray:
        """`function(history, *arguments)` for every run, `[configs, seeds, ...]`."""
        return np.array([[function(x, *arguments) for x in row] for row in self.histories])

    def _title(self) -> str:
        size = f"Sweep of {len(self.configs)} x {len(self.seeds)} runs (configurations x seeds)"
        text = ", ".join([size, *count_endings(self.endings, "failed", "unfinished")])
        order = "by task" if "env" in self.labels.axes else "best first"
        return f"{text}: final episode return, {order}"

    def _leaders(self, metric: str, limit: int | None) -> list[Row]:
        """At most `limit` rounded `rows` with their indices, by environment and then best first."""
        order = self.ranking(metric)
        if "env" in self.labels.axes:
            places = self.labels.places("env")
            order.sort(key=lambda index: places[index])
        rows = []
        for index, row in zip(order, self.rows(metric, order[:limit]), strict=False):
            row |= {name: float(f"{row[name]:.4g}") for name in (*_STATISTICS, *self.costs)}
            del row["iqm_low"], row["iqm_high"]
            rows.append({"#": index, **row})
        return rows

    def _task_rows(
        self, metric: str, references: References | None = None, limit: int | None = None
    ) -> list[Row]:
        scores = normalized(self.scores(metric), self.labels, references)
        return task_rows(scores, self.diverged, self.labels, limit)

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


def count_endings(endings: np.ndarray, *kinds: str) -> list[str]:
    """A text such as "2 diverged" for each of these kinds that occurs among the endings."""
    return [f"{np.sum(endings == kind)} {kind}" for kind in kinds if kind in endings]


def _statistics(scores: np.ndarray) -> dict[str, float]:
    if not len(scores):
        return dict.fromkeys(_STATISTICS, np.nan)
    numbers = (
        scores.mean(),
        *statistics.mean_interval(scores),
        statistics.interquartile_mean(scores),
        *statistics.iqm_interval(scores),
    )
    return dict(zip(_STATISTICS, map(float, numbers), strict=True))


def _renamed(columns: Mapping[str, Any], taken: Container[str], prefix: str) -> Row:
    """The columns, with `prefix` before each name that is taken."""
    return {prefix + name if name in taken else name: value for name, value in columns.items()}


def _padded_column(history: History, name: str, length: int) -> np.ndarray:
    """A column with that length. One that is short or absent becomes floats that end in NaN."""
    column = history.get(name, np.zeros(0, bool))
    missing = length - len(column)
    return np.append(column, np.full(missing, np.nan, np.float32)) if missing else column


def _mean_of_known(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis without the NaN. Unlike `np.nanmean`, it never warns."""
    counts = np.isfinite(scores).sum(-1)
    return np.nansum(scores, -1) / np.where(counts, counts, np.nan)
