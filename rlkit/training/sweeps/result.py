"""The result of a sweep, and how its configurations compare."""

import csv
import functools
import io
import numbers
import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from rlkit import report, storage
from rlkit.errors import InputError, import_extra
from rlkit.training.run import Run
from rlkit.values import fingerprint

_STATISTICS = ("mean", "low", "high", "iqm", "iqm_low", "iqm_high")
_COUNTS = ("seeds", "diverged")
_SHOWN = 10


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
        errors: The traceback of each that failed, by its places in `configs` and `seeds`.
    """

    def __init__(
        self,
        configs: Sequence[dict[str, Any]],
        seeds: Sequence[int],
        runs: Sequence[Sequence[Run | Unloaded | None]],
        directory: Path | None = None,
        *,
        updates: Sequence[int] | None = None,
        errors: Mapping[tuple[int, int], str] | None = None,
    ) -> None:
        self.configs, self.seeds, self.directory = list(configs), list(seeds), directory
        if not configs or not seeds or [len(row) for row in runs] != [len(seeds)] * len(configs):
            raise InputError(
                f"runs must have a row for each of {len(configs)} configurations and a column for "
                f"each of {len(seeds)} seeds, and at least one of both"
            )
        self._runs, self.errors = runs, dict(errors or {})
        self._histories: list[list[dict[str, np.ndarray]]] = [[{} for _ in row] for row in runs]
        endings = np.full((len(configs), len(seeds)), "absent", object)
        for i, j in np.ndindex(endings.shape):
            if (run := runs[i][j]) is not None:
                # A run that was taken further on its own counts at the sweep's length.
                length = None if updates is None else updates[i]
                self._histories[i][j] = {name: x[:length] for name, x in run.history.items()}
                is_whole = length is not None and len(run.history["step"]) >= length
                endings[i, j] = "" if is_whole else run.stopped or ""
            if (i, j) in self.errors:
                endings[i, j] = "failed"
        self.diverged, self.failed = endings == "diverged", endings == "failed"
        self.finished = np.isin(endings, ("", "callback", "stop_at"))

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

    def best(self, metric: str = "episode_return", *, minimize: bool = False) -> dict[str, Any]:
        """The configuration with the highest mean score over all its seeds.

        Under a limit on the cost, only those whose mean cost keeps their own limit compete; if
        none does, it is the nearest, with a warning. Then fewer diverged seeds come first whatever
        the scores, and then fewer unfinished ones.
        """
        scores = self.scores(metric)
        if np.isnan(scores).all():
            raise InputError(f"no run has a value of {metric} yet, so none is best")
        index = self._ranking(-scores if minimize else scores)[0]
        if self._excess[index]:
            warnings.warn(
                f"even the best configuration is {self._excess[index]:.3g} over its limit",
                stacklevel=2,
            )
        return dict(self.configs[index])

    def table(self, metric: str = "episode_return") -> Any:
        """A pandas frame whose row i sums up the scores of `configs[i]`.

        After the settings come `mean` with its 95% t interval (`low`, `high`), the interquartile
        mean `iqm` with its percentile bootstrap interval, how many `seeds` have a score, and how
        many `diverged`. That second interval is too narrow below some ten seeds. A cost with
        a limit adds its mean, and `within_limit`.
        """
        return import_extra("pandas", "plot").DataFrame(self._rows(metric))

    def to_csv(self, path: str | os.PathLike[str], metric: str = "episode_return") -> Path:
        """Write the table, with no cell that a spreadsheet would run, and return the path."""
        rows, text = self._rows(metric), io.StringIO()
        writer = csv.writer(text)
        for cells in (list(rows[0]), *(row.values() for row in rows)):
            writer.writerow(storage.as_text(x) if isinstance(x, str) else x for x in cells)
        path = Path(path).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        storage.write_text(path, text.getvalue())
        return path

    def plot(
        self,
        metric: str = "episode_return",
        *,
        against: str | None = None,
        ax: Any = None,
        path: Any = None,
    ) -> Any:
        """Draw the curves with intervals, and for two axes a heat map; return the figure.

        A curve leaves out the seeds that diverged, unless all did, and its label counts them.
        With `against`, such as "episode_cost", it draws each run's score against that one.
        """
        scores, groups = self.scores(metric), []
        labels = list(map(self._label, range(len(self.configs))))
        if against is not None:
            if against == metric:
                raise InputError(f"against must be another metric than {metric}")
            both = {against: self.scores(against), metric: scores}
            return report.plot_trade_off(labels, both, self._limit(against), ax=ax, path=path)
        order = self._ranking(scores)
        for i in [*sorted(order[:_SHOWN]), *order[_SHOWN:]]:
            kept = self.finished[i] if self.finished[i].any() else ~self.finished[i]
            groups.append((labels[i], [self._histories[i][j] for j in np.flatnonzero(kept)]))
        return report.plot_sweep(groups, metric, heat_map=self._heat_map(scores), ax=ax, path=path)

    def summary(self, metric: str = "episode_return", limit: int | None = None) -> str:
        """The table as text, best first, with at most `limit` rows. It needs no pandas."""
        return report.table_text(self._leaders(metric, limit))

    def __repr__(self) -> str:
        return f"{self._title()}\n{self.summary(limit=_SHOWN)}"

    def _repr_html_(self) -> str:
        return report.table_html(self._title(), self._leaders("episode_return", _SHOWN))

    def _title(self) -> str:
        title = f"Sweep of {len(self.configs)} x {len(self.seeds)} runs (configurations x seeds)"
        counts = {
            "failed": self.failed,
            "unfinished": ~(self.finished | self.diverged | self.failed),
        }
        title += "".join(f", {x.sum()} {name}" for name, x in counts.items() if x.any())
        shown = f"the best {_SHOWN}" if len(self.configs) > _SHOWN else "best first"
        return f"{title}: final episode return, {shown}"

    @functools.cached_property
    def _metrics(self) -> list[str]:
        return list({name: None for row in self._histories for h in row for name in h})

    @functools.cached_property
    def _labels(self) -> dict[str, list[str]]:
        """By setting, a label for each configuration. Values that differ never share one."""
        labels = {}
        marks: dict[int, Hashable] = {}  # what has no content to go by still equals itself
        for name in {name: None for config in self.configs for name in config}:
            alike: dict[str, list[Hashable]] = {}
            column = []
            for config in self.configs:
                value = config.get(name, "default")
                others = alike.setdefault(text := report.describe_value(value), [])
                if (mark := marks.setdefault(id(value), fingerprint(value))) not in others:
                    others.append(mark)
                place = others.index(mark)
                column.append(f"{text} #{place + 1}" if place else text)
            labels[name] = column
        return labels

    @functools.cached_property
    def _axes(self) -> dict[str, list[str]]:
        """The labels of each setting that takes several values."""
        distinct = {name: list(dict.fromkeys(column)) for name, column in self._labels.items()}
        return {name: labels for name, labels in distinct.items() if len(labels) > 1}

    def _varying(self, index: int) -> list[str]:
        return [name for name in self.configs[index] if name in self._axes or not self._axes]

    def _label(self, index: int) -> str:
        label = ", ".join(f"{name}={self._labels[name][index]}" for name in self._varying(index))
        return (label or "defaults") + (f" ({self._note(index)})" if self._note(index) else "")

    def _limit(self, metric: str) -> np.ndarray:
        """Each configuration's last limit on a column; NaN for none."""
        name = report.limit_of(metric)
        last = [[[np.nan, *h.get(name, ())[-1:]][-1] for h in row] for row in self._histories]
        return _means(np.array(last, float))

    @functools.cached_property
    def _costs(self) -> dict[str, np.ndarray]:
        """Each configuration's mean score in each column that has a limit."""
        names = (name for row in self._histories for h in row for name in report.limited(h))
        return {name: _means(self.scores(name)) for name in dict.fromkeys(names)}

    @functools.cached_property
    def _excess(self) -> np.ndarray:
        """By how much each configuration is over its worst kept limit, or 0."""
        over = (cost - self._limit(name) for name, cost in self._costs.items())
        return np.nanmax([np.zeros(len(self.configs)), *over], 0)

    def _note(self, index: int) -> str:
        counts = {"diverged": self.diverged[index], "failed": self.failed[index]}
        return ", ".join(f"{x.sum()} {name}" for name, x in counts.items() if x.any())

    def _ranking(self, scores: np.ndarray) -> list[int]:
        known = np.isfinite(scores)
        lacking = (~self.finished | ~known).sum(1)
        keys = -_means(scores), lacking, self.diverged.sum(1), self._excess, ~known.any(1)
        return np.lexsort(keys).tolist()

    def _heat_map(self, scores: np.ndarray) -> report.HeatMap | None:
        if len(self._axes) != 2:
            return None
        shape = tuple(map(len, self._axes.values()))
        if np.prod(shape) > 2 * len(self.configs):  # a random search, with few cells filled
            return None
        cells = list(
            zip(*(map(x.index, self._labels[n]) for n, x in self._axes.items()), strict=True)
        )
        if len(set(cells)) < len(cells):
            return None
        means, notes = np.full(shape, np.nan), np.full(shape, "", object)
        for index, (cell, mean) in enumerate(zip(cells, _means(scores), strict=True)):
            means[cell], notes[cell] = mean, self._note(index)
        return report.HeatMap(self._axes, means, notes)

    def _leaders(self, metric: str, limit: int | None) -> list[dict[str, Any]]:
        order = self._ranking(self.scores(metric))[:limit]
        rows = self._rows(metric, order)
        for row in rows:
            row.update({name: float(f"{row[name]:.4g}") for name in (*_STATISTICS, *self._costs)})
            del row["iqm_low"], row["iqm_high"]
        return [{"#": index, **row} for index, row in zip(order, rows, strict=True)]

    def _rows(self, metric: str, order: Sequence[int] | None = None) -> list[dict[str, Any]]:
        scores, rows = self.scores(metric), []
        for i in range(len(self.configs)) if order is None else order:
            row = {}
            for name, labels in self._labels.items():
                value = self.configs[i].get(name, labels[i])
                column = f"config.{name}" if name in _STATISTICS + _COUNTS else name
                row[column] = value if _is_data(value) else labels[i]
            known = scores[i][np.isfinite(scores[i])]
            counts = len(known), int(self.diverged[i].sum())
            figures = zip(_STATISTICS + _COUNTS, (*_statistics(known), *counts), strict=True)
            costs: dict[str, Any] = {name: float(x[i]) for name, x in self._costs.items()}
            costs |= {"within_limit": bool(len(known) and not self._excess[i])} if costs else {}
            rows.append(row | dict(figures) | costs)
        return rows


def _statistics(scores: np.ndarray) -> list[float]:
    if not len(scores):
        return [np.nan] * len(_STATISTICS)
    iqm = report.interquartile_mean
    figures = (
        scores.mean(),
        *report.mean_interval(scores),
        iqm(scores),
        *report.bootstrap_interval(scores, iqm),
    )
    return list(map(float, figures))


def _means(scores: np.ndarray) -> np.ndarray:
    counts = np.isfinite(scores).sum(1)
    return np.where(counts, np.nansum(scores, 1) / np.maximum(counts, 1), np.nan)


def _is_data(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_data, value))
    return isinstance(value, numbers.Number | np.generic | str | None)
