"""The tables of a comparison: of its configurations, across its tasks, and of its histories."""

from collections.abc import Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit.errors import import_extra
from rlkit.report import statistics
from rlkit.report.comparison import Comparison
from rlkit.report.summaries import Row, table_text
from rlkit.report.tasks import References, known_scores, normalized, scores_by_task

if TYPE_CHECKING:
    from pandas import DataFrame

SHOWN = 10  # rows of a table that is printed unasked
_STATISTICS = ("mean", "low", "high", "iqm", "iqm_low", "iqm_high")


def data_frame(rows: list[Row]) -> "DataFrame":
    """The rows as a pandas frame."""
    return import_extra("pandas", "plot").DataFrame(rows)


def config_rows(comparison: Comparison, metric: str, order: Iterable[int]) -> list[Row]:
    """For each configuration in `order`: its settings, the statistics of its scores, its costs."""
    scores = comparison.scores(metric)
    rows = []
    for index in order:
        known = known_scores(scores[index])
        results: Row = _statistics(known)
        results["seeds"] = len(known)
        results["diverged"] = int(comparison.diverged[index].sum())
        row = _renamed(comparison.labels.cells(index), results, "config.") | results
        for name, costs in comparison.costs.items():
            row[name] = float(costs[index])
        if comparison.costs:
            row["within_limit"] = len(known) > 0 and not comparison.excess[index]
        rows.append(row)
    return rows


def across_tasks(
    comparison: Comparison,
    metric: str,
    references: References | None = None,
    limit: int | None = None,
) -> list[Row]:
    """A row for each group of configurations that differ only in their task.

    If there are more than `limit`, it keeps so many with the highest interquartile means.
    """
    labels = comparison.labels
    other_axes = labels.axes.keys() - labels.task_axes
    groups = labels.groups(other_axes)
    scores = scores_by_task(normalized(comparison.scores(metric), labels, references), labels)
    complete = {name for name in groups if all(map(len, scores[name]))}

    def pooled_iqm(name: str) -> float:
        if name not in complete:
            return -np.inf
        return statistics.interquartile_mean(np.concatenate(scores[name]))

    names = list(groups)
    if limit is not None and len(names) > limit:
        names = sorted(names, key=pooled_iqm, reverse=True)[:limit]
    rivals = names if len(names) > 1 else []
    rows = []
    for name in names:
        cells = labels.cells(groups[name][0])
        row = {axis: value for axis, value in cells.items() if axis in other_axes}
        row["runs"] = sum(map(len, scores[name]))
        row["diverged"] = int(comparison.diverged[groups[name]].sum())
        iqm = statistics.stratified_iqm(scores[name]) if name in complete else (np.nan,) * 3
        row["iqm"], row["iqm_low"], row["iqm_high"] = iqm
        for rival in rivals:
            chance = np.nan
            if name in complete and rival in complete:
                chance = statistics.improvement(scores[name], scores[rival])
            row[f"beats {rival}"] = chance
        rows.append(row)
    return rows


def history_frame(comparison: Comparison) -> "DataFrame":
    """A pandas frame with a row for each run and update: the settings, the seed, the history."""
    pandas = import_extra("pandas", "plot")
    parts = []
    for index, histories in enumerate(comparison.histories):
        for seed, history in zip(comparison.seeds, histories, strict=True):
            updates = len(history.get("step", ()))
            if updates:
                cells = comparison.labels.cells(index) | {"seed": seed}
                settings = {name: [value] * updates for name, value in cells.items()}
                parts.append(pandas.DataFrame(settings | _renamed(history, settings, "history.")))
    if not parts:
        return pandas.DataFrame(columns=[*comparison.labels.columns, "seed", *comparison.metrics])
    return pandas.concat(parts, ignore_index=True)


def leaders(comparison: Comparison, metric: str, limit: int | None) -> list[Row]:
    """At most `limit` rounded rows of `config_rows`, by environment and then best first."""
    labels = comparison.labels
    order = comparison.ranking(metric)
    if "env" in labels.axes:
        order.sort(key=lambda index: labels.axes["env"].index(labels.columns["env"][index]))
    order = order[:limit]
    rows = []
    for index, row in zip(order, config_rows(comparison, metric, order), strict=True):
        for name in (*_STATISTICS, *comparison.costs):
            row[name] = float(f"{row[name]:.4g}")
        del row["iqm_low"], row["iqm_high"]
        rows.append({"#": index, **row})
    return rows


def summary(comparison: Comparison, metric: str, limit: int | None) -> str:
    """The leaders as text, and with several environments the best of the table across them."""
    text = table_text(leaders(comparison, metric, limit))
    if "env" not in comparison.labels.axes:
        return text
    rows = across_tasks(comparison, metric, limit=min(limit or SHOWN, SHOWN))
    for row in rows:
        for name in row:
            if name.startswith(("iqm", "beats ")):
                row[name] = round(row[name], 2)
    return f"{text}\n\nnormalised scores across tasks:\n{table_text(rows)}"


def title(comparison: Comparison) -> str:
    """The line above the first `SHOWN` leaders."""
    configs, seeds = comparison.finished.shape
    text = f"Sweep of {configs} x {seeds} runs (configurations x seeds)"
    if comparison.failed.any():
        text += f", {comparison.failed.sum()} failed"
    if comparison.unfinished.any():
        text += f", {comparison.unfinished.sum()} unfinished"
    if "env" in comparison.labels.axes:
        order = "by task"
    elif configs > SHOWN:
        order = f"the best {SHOWN}"
    else:
        order = "best first"
    return f"{text}: final episode return, {order}"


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
