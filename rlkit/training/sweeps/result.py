"""The result of a sweep, and how its configurations compare."""

import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from rlkit import report, storage
from rlkit.errors import InputError, LimitWarning, import_extra, suggest
from rlkit.training.run import Run
from rlkit.training.sweeps import figures, tables, tasks
from rlkit.training.sweeps.labels import Labels


class Unloaded(Protocol):
    """A run on disk, of which only the history and the ending have been read."""

    history: dict[str, np.ndarray]
    stopped: str | None

    def load(self) -> Run: ...


class Sweep:
    """Every configuration with every seed.

    Attributes:
        configs: A dict per configuration.
        seeds: The seeds of each.
        directory: Where the sweep is saved, or None.
        diverged: bool `[configs, seeds]`: the run met NaN or infinity and stopped there.
        finished: bool `[configs, seeds]`: it made all its updates, or a callback or `stop_at`
            ended it.
        failed: bool `[configs, seeds]`: it raised an exception.
        unfinished: bool `[configs, seeds]`: none of these, since the sweep was interrupted.
        errors: The traceback of each that failed, by its places in `configs` and `seeds`.
    """

    def __init__(
        self,
        configs: Sequence[dict[str, Any]],
        seeds: Sequence[int],
        runs: Sequence[Sequence[Run | Unloaded | None]],
        directory: Path | None = None,
        *,
        updates: Sequence[Any] | None = None,
        errors: Mapping[tuple[int, int], str] | None = None,
    ) -> None:
        self.configs, self.seeds, self.directory = list(configs), list(seeds), directory
        if not configs or not seeds or [len(row) for row in runs] != [len(seeds)] * len(configs):
            raise InputError(
                f"runs must have a row for each of {len(configs)} configurations and a column for "
                f"each of {len(seeds)} seeds, and at least one of both"
            )
        self._updates = [None] * len(configs) if updates is None else list(updates)
        self._runs, self.errors = runs, dict(errors or {})
        self._histories: list[list[dict[str, np.ndarray]]] = [[{} for _ in row] for row in runs]
        endings = np.full((len(configs), len(seeds)), "absent", object)
        for i, j in np.ndindex(endings.shape):
            if (run := runs[i][j]) is not None:
                # A run that was taken further on its own counts at the sweep's length.
                length = self._updates[i]
                self._histories[i][j] = {name: x[:length] for name, x in run.history.items()}
                is_whole = length is not None and len(run.history["step"]) >= length
                endings[i, j] = "" if is_whole else run.stopped or ""
            if (i, j) in self.errors:
                endings[i, j] = "failed"
        self.diverged, self.failed = endings == "diverged", endings == "failed"
        self.finished = np.isin(endings, ("", "callback", "stop_at"))
        self.unfinished = ~(self.finished | self.diverged | self.failed)

    @classmethod
    def of_rows(cls, rows: Sequence[tuple["Sweep", int]], directory: Path | None = None) -> "Sweep":
        """One sweep of configurations from others with the same seeds, each by its place there."""
        errors = {
            (new, j): text
            for new, (sweep, i) in enumerate(rows)
            for (own, j), text in sweep.errors.items()
            if own == i
        }
        configs, runs, updates = zip(
            *((x.configs[i], x._runs[i], x._updates[i]) for x, i in rows), strict=True
        )
        return cls(configs, rows[0][0].seeds, runs, directory, updates=updates, errors=errors)

    @functools.cached_property
    def labels(self) -> Labels:
        """The configurations as text."""
        return Labels(self.configs)

    @functools.cached_property
    def history(self) -> dict[str, np.ndarray]:
        """Name -> `[configs, seeds, updates]`. A shorter history ends in NaN, as a float."""
        histories = [history for row in self._histories for history in row]
        updates = max(len(history.get("step", ())) for history in histories)
        stacked = {}
        for name in self._metrics:
            columns = [history.get(name, np.zeros(0, bool)) for history in histories]
            padded = any(len(column) < updates for column in columns)
            dtypes = {column.dtype for column in columns} | ({np.float32} if padded else set())
            table = np.full(
                (len(histories), updates), np.nan if padded else 0, np.result_type(*dtypes)
            )
            for row, column in zip(table, columns, strict=True):
                row[: len(column)] = column
            stacked[name] = table.reshape(*self.finished.shape, updates)
        return stacked

    def run(self, config_index: int, seed_index: int = 0) -> Run:
        """One run, by its places in `configs` and `seeds`."""
        places = {"config_index": config_index, "seed_index": seed_index}
        for (name, index), count in zip(places.items(), self.finished.shape, strict=True):
            if not -count <= index < count:
                raise IndexError(f"{name} must be below {count}, got {index}")
        if (run := self._runs[config_index][seed_index]) is None:
            reason = self.errors.get((config_index, seed_index), "the sweep was interrupted")
            raise InputError(f"run ({config_index}, {seed_index}) has no result: {reason}")
        return run.load() if hasattr(run, "load") else run

    def scores(self, metric: str = "episode_return") -> np.ndarray:
        """Each run's mean over the last tenth of its updates, `[configs, seeds]`.

        Returns and lengths are weighted by episodes. If that tenth has no value, the last value
        before it counts. A diverged run scores what it had reached. One that failed, was
        interrupted or has no value scores NaN.
        """
        report.check_metric(metric, {"episode_return", *self._metrics})
        scores = [[report.final_score(h, metric) for h in row] for row in self._histories]
        return np.where(self.finished | self.diverged, scores, np.nan)

    def means(self, metric: str = "episode_return") -> np.ndarray:
        """Each configuration's mean over the seeds that have a score, `[configs]`."""
        return _means(self.scores(metric))

    def limits(self, metric: str) -> np.ndarray:
        """Each configuration's last limit on a column such as "episode_cost"; NaN for none."""
        name = report.limit_of(metric)
        last = [[[np.nan, *h.get(name, ())[-1:]][-1] for h in row] for row in self._histories]
        return _means(np.array(last, float))

    def ranking(self, metric: str = "episode_return") -> list[int]:
        """The places of the configurations, in the order of `best`."""
        return self._ranking(self.scores(metric), np.arange(len(self.configs))[:, None].tolist())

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
        scores, over = self.scores(metric), [over] if isinstance(over, str) else list(over)
        for name in (name for name in over if name not in self.labels.columns):
            raise InputError(f"the sweep has no axis {name!r}{suggest(name, self.labels.columns)}")
        if np.isnan(scores).all():
            raise InputError(f"no run has a value of {metric} yet, so none is best")
        scores = tasks.normalized(scores, self.labels, None) if "env" in over else scores
        alone = np.arange(len(self.configs))[:, None].tolist()
        groups = [*self.labels.groups(self.labels.axes.keys() - over).values()] if over else alone
        group = groups[self._ranking(-scores if minimize else scores, groups)[0]]
        if excess := self.excess[group].max():
            message = f"even the best configuration is {excess:.3g} over its limit"
            warnings.warn(message, LimitWarning, stacklevel=2)
        return {name: x for name, x in self.configs[group[0]].items() if name not in over}

    def frame(self) -> Any:
        """A pandas frame with a row for each run and update: the settings, `seed`, the history.

        A column of the history that has a setting's name, as `learning_rate` may, becomes
        `history.learning_rate`.
        """
        pandas, parts = import_extra("pandas", "plot"), []
        for i, j in np.ndindex(self.finished.shape):
            history, fixed = self._histories[i][j], self.labels.cells(i) | {"seed": self.seeds[j]}
            if count := len(history.get("step", ())):
                columns = {"history." * (name in fixed) + name: x for name, x in history.items()}
                parts.append(pandas.DataFrame({k: [x] * count for k, x in fixed.items()} | columns))
        empty = pandas.DataFrame(columns=[*self.labels.columns, "seed", *self._metrics])
        return pandas.concat(parts or [empty], ignore_index=True)

    def across_tasks(
        self, metric: str = "episode_return", references: tasks.References | None = None
    ) -> Any:
        """A pandas frame that sums up each algorithm, or other configuration, over all tasks.

        `iqm` is the interquartile mean of the normalised scores, between the ends of its 95%
        stratified bootstrap interval. `beats X` is the probability that a run beats one of X on
        a random task. On each task 0 and 1 are the sweep's lowest and highest scores, unless
        `references` maps the task's label to two others. A row that lacks a task is NaN.
        """
        rows = tables.across_tasks(self, metric, references)
        return import_extra("pandas", "plot").DataFrame(rows)

    def table(self, metric: str = "episode_return") -> Any:
        """A pandas frame whose row i sums up the scores of `configs[i]`.

        After the settings come `mean` with its 95% t interval (`low`, `high`), the interquartile
        mean `iqm` with its own, how many `seeds` have a score, and how many `diverged`. A cost
        with a limit adds its mean, and `within_limit`.
        """
        return import_extra("pandas", "plot").DataFrame(self.rows(metric))

    def to_csv(
        self,
        path: str | os.PathLike[str],
        metric: str = "episode_return",
        *,
        across_tasks: bool = False,
    ) -> Path:
        """Write either table, with no cell that a spreadsheet would run, and return the path."""
        rows = tables.across_tasks(self, metric) if across_tasks else self.rows(metric)
        return storage.write_table(path, rows)

    def plot(
        self,
        metric: str | Sequence[str] = "episode_return",
        *,
        against: str | None = None,
        ax: Any = None,
        path: Any = None,
    ) -> Any:
        """Draw the curves with intervals, and return the figure.

        Each task, or else each value of the last axis, gets a panel. Two axes add a heat map, and
        a search adds the score against each setting. One `ax` gets all the curves. A curve leaves
        out the seeds that diverged, unless all did, and its label counts them.

        With `against`, such as "episode_cost", it draws each run's score against that one.
        """
        metrics = [metric] if isinstance(metric, str) else list(metric)
        for name in metrics or [""]:
            report.check_metric(name, {"episode_return", *self._metrics})
        if against is None:
            return figures.plot_grid(self, metrics, ax, path)
        if len(metrics) > 1:
            raise InputError(f"against takes one metric, got {metrics}")
        return figures.plot_against(self, metrics[0], against, ax, path)

    def curve(self, index: int, *style: Any) -> report.Curve:
        """One configuration's histories, with the other fields of a `Curve`."""
        kept = self.finished[index] if self.finished[index].any() else ~self.finished[index]
        histories = [self._histories[index][j] for j in np.flatnonzero(kept)]
        return report.Curve(style[0], histories, *style[1:])

    def row(self, index: int) -> list[Any]:
        """One configuration's runs, each as its `history` and `stopped` alone, or None."""
        return [
            run and SimpleNamespace(history=history, stopped=None if finished else run.stopped)
            for run, history, finished in zip(
                self._runs[index], self._histories[index], self.finished[index], strict=True
            )
        ]

    def summary(self, metric: str = "episode_return", limit: int | None = None) -> str:
        """The table as text, best first, with at most `limit` rows. It needs no pandas.

        With several environments the rows go by task, and the ten best of `across_tasks` follow.
        """
        return tables.summary(self, metric, limit)

    def __repr__(self) -> str:
        return f"{tables.title(self)}\n{self.summary(limit=tables.SHOWN)}"

    def _repr_html_(self) -> str:
        leaders = tables.leaders(self, "episode_return", tables.SHOWN)
        return report.table_html(tables.title(self), leaders)

    @functools.cached_property
    def _metrics(self) -> list[str]:
        return list({name: None for row in self._histories for h in row for name in h})

    @functools.cached_property
    def costs(self) -> dict[str, np.ndarray]:
        """Each configuration's mean score in each column that has a limit."""
        names = (name for row in self._histories for h in row for name in report.limited(h))
        return {name: self.means(name) for name in dict.fromkeys(names)}

    @functools.cached_property
    def excess(self) -> np.ndarray:
        """By how much each configuration is over its worst kept limit, or 0."""
        over = (cost - self.limits(name) for name, cost in self.costs.items())
        return np.nanmax([np.zeros(len(self.configs)), *over], 0)

    def _ranking(self, scores: np.ndarray, groups: list[list[int]]) -> list[int]:
        """The places of groups of configurations, best first. A smaller group lacks runs."""
        known, most = np.isfinite(scores), max(map(len, groups)) * len(self.seeds)
        means, whole = _means(scores), known & self.finished

        def key(place: int) -> tuple[Any, ...]:
            rows = groups[place]
            faults = self.excess[rows].max(), self.diverged[rows].sum(), most - whole[rows].sum()
            return not known[rows].any(), *faults, -np.nan_to_num(_means(means[None, rows])[0])

        return sorted(range(len(groups)), key=key)

    def rows(
        self, metric: str = "episode_return", order: Sequence[int] | None = None
    ) -> list[dict[str, Any]]:
        """The rows of `table` as dicts, which need no pandas; with `order`, only those."""
        return tables.rows(self, metric, range(len(self.configs)) if order is None else order)


def _means(scores: np.ndarray) -> np.ndarray:
    counts = np.isfinite(scores).sum(1)
    return np.where(counts, np.nansum(scores, 1) / np.maximum(counts, 1), np.nan)
