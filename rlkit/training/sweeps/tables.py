"""Which rows, statistics and title a sweep's table gets."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit import report
from rlkit.training.sweeps import tasks

if TYPE_CHECKING:
    from rlkit.training.sweeps.result import Sweep

SHOWN = 10
_STATISTICS = ("mean", "low", "high", "iqm", "iqm_low", "iqm_high")
_COUNTS = ("seeds", "diverged")


def rows(sweep: "Sweep", metric: str, order: Iterable[int]) -> list[dict[str, Any]]:
    """For each configuration in `order`: its settings, the statistics of its scores, its costs."""
    scores, table = sweep.scores(metric), []
    for i in order:
        cells = sweep.labels.cells(i).items()
        row = {"config." * (name in _STATISTICS + _COUNTS) + name: x for name, x in cells}
        known = scores[i][np.isfinite(scores[i])]
        counts = len(known), int(sweep.diverged[i].sum())
        numbers = zip(_STATISTICS + _COUNTS, (*_statistics(known), *counts), strict=True)
        costs: dict[str, Any] = {name: float(x[i]) for name, x in sweep.costs.items()}
        costs |= {"within_limit": bool(len(known) and not sweep.excess[i])} if costs else {}
        table.append(row | dict(numbers) | costs)
    return table


def across_tasks(
    sweep: "Sweep",
    metric: str,
    references: tasks.References | None = None,
    limit: int | None = None,
) -> list[dict[str, Any]]:
    """The rows of `Sweep.across_tasks`."""
    return tasks.summary_rows(sweep.scores(metric), sweep.diverged, sweep.labels, references, limit)


def leaders(sweep: "Sweep", metric: str, limit: int | None) -> list[dict[str, Any]]:
    """At most `limit` rounded rows, by task and then best first."""
    order, envs = sweep.ranking(metric), sweep.labels.axes.get("env")
    if envs:
        order.sort(key=lambda index: envs.index(sweep.labels.columns["env"][index]))
    order = order[:limit]
    table = rows(sweep, metric, order)
    for row in table:
        row.update({name: float(f"{row[name]:.4g}") for name in (*_STATISTICS, *sweep.costs)})
        del row["iqm_low"], row["iqm_high"]
    return [{"#": index, **row} for index, row in zip(order, table, strict=True)]


def summary(sweep: "Sweep", metric: str, limit: int | None) -> str:
    """The leaders as text, and with several environments the best of the table across them."""
    text = report.table_text(leaders(sweep, metric, limit))
    if "env" not in sweep.labels.axes:
        return text
    table = [
        {k: round(x, 2) if k.startswith(("iqm", "beats ")) else x for k, x in row.items()}
        for row in across_tasks(sweep, metric, limit=min(limit or SHOWN, SHOWN))
    ]
    return f"{text}\n\nnormalised scores across tasks:\n{report.table_text(table)}"


def title(sweep: "Sweep") -> str:
    """The line above the first `SHOWN` leaders."""
    size = f"Sweep of {len(sweep.configs)} x {len(sweep.seeds)} runs (configurations x seeds)"
    counts = {"failed": sweep.failed, "unfinished": sweep.unfinished}
    faults = "".join(f", {x.sum()} {name}" for name, x in counts.items() if x.any())
    shown = f"the best {SHOWN}" if len(sweep.configs) > SHOWN else "best first"
    shown = "by task" if "env" in sweep.labels.axes else shown
    return f"{size}{faults}: final episode return, {shown}"


def _statistics(scores: np.ndarray) -> list[float]:
    if not len(scores):
        return [np.nan] * len(_STATISTICS)
    numbers = (
        scores.mean(),
        *report.mean_interval(scores),
        report.interquartile_mean(scores),
        *report.iqm_interval(scores),
    )
    return list(map(float, numbers))
