"""The figures of a comparison: of a grid, of a search, and of one score against another."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit.errors import InputError
from rlkit.report.axes import FigurePath, finish_figure, label_axes, open_panels
from rlkit.report.comparison import Comparison, count_endings
from rlkit.report.curves import Curve, draw_curves
from rlkit.report.labels import Labels
from rlkit.report.series import check_metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_COLOURS = 10  # that the eye tells apart
_MOST_PANELS = 12
_MOST_TICKS = 10


def plot_comparison(
    comparison: Comparison, metric: str | Sequence[str], against: Any, ax: Any, path: FigurePath
) -> Figure:
    """Draw the figure that suits the configurations, as `Sweep.plot` describes."""
    metrics = check_metrics(metric, comparison.metrics)
    ranking = comparison.ranking(metrics[0])
    if against is not None:
        if len(metrics) > 1 or against in metrics:
            raise InputError(f"against takes one metric other than {against}, got {metrics}")
        return _plot_against(comparison, metrics[0], against, ranking, ax, path)
    if len(metrics) == 1 and _is_search(comparison):
        return plot_search(comparison, metrics[0], ranking, ax, path)
    return _plot_grid(comparison, metrics, ranking, ax, path)


def plot_search(
    comparison: Comparison, metric: str, ranking: Sequence[int], ax: Any, path: FigurePath
) -> Figure:
    """Draw the curves, with the first of `ranking` in colour, and the score against each axis."""
    axes = comparison.labels.axes
    curves = _curves(comparison, axes, ranking)
    has_room = ax is None or np.size(ax) > 1
    first, *others = open_panels(1 + len(axes) if has_room else 1, ax, path)
    draw_curves(first, [curves[i] for i in dict.fromkeys([*ranking, *range(len(curves))])], metric)
    for panel, axis in zip(others, axes, strict=False):
        _draw_scatter(panel, comparison, metric, curves, axis)
    return finish_figure([first], ax, path)


def _is_search(comparison: Comparison) -> bool:
    """Whether one task's configurations fill at most half their grid, or lie on one long axis."""
    axes = comparison.labels.axes
    cells = math.prod(map(len, axes.values()))
    is_sparse = cells >= 2 * len(comparison.configs)
    is_long = len(axes) == 1 and cells > _MOST_COLOURS
    return "env" not in axes and (is_sparse or is_long)


def _plot_grid(
    comparison: Comparison, metrics: list[str], ranking: list[int], ax: Any, path: FigurePath
) -> Figure:
    """Draw a panel for each task, or else for each value of the last axis, if there is room."""
    labels = comparison.labels
    is_one_task = "env" not in labels.axes
    has_room = ax is None or np.size(ax) > len(metrics)
    panel_axes = _panel_axes(labels) if has_room else []
    groups = labels.groups(panel_axes)
    curves = _curves(comparison, labels.axes.keys() - panel_axes, ranking)
    is_plane = len(labels.axes) == 2 and len(labels.groups(labels.axes)) == len(curves)
    has_heat_map = has_room and is_one_task and is_plane and len(metrics) == 1
    panels = open_panels(len(metrics) * len(groups) + has_heat_map, ax, path)
    if has_heat_map:
        _draw_heat_map(panels.pop(), comparison, metrics[0])
    for metric, row in zip(metrics, np.split(np.array(panels), len(metrics)), strict=True):
        for panel, (title, group) in zip(row, groups.items(), strict=True):
            if is_one_task and ax is None:
                panel.sharey(row[0])
            panel.set_title(title, loc="left", fontsize="medium", parse_math=False)
            draw_curves(panel, [curves[index] for index in group], metric)
    return finish_figure(panels, ax, path)


def _plot_against(
    comparison: Comparison, metric: str, against: str, ranking: list[int], ax: Any, path: FigurePath
) -> Figure:
    """Draw each run's score against another of its scores, with the limits on the latter."""
    curves = _curves(comparison, comparison.labels.axes, ranking)
    across = comparison.scores(against)
    up = comparison.scores(metric)
    (panel,) = open_panels(1, ax, path)
    for curve, xs, ys, limit in zip(curves, across, up, comparison.limits(against), strict=True):
        panel.plot(xs, ys, "o", color=curve.colour(), alpha=0.8, label=curve.label)
        if np.isfinite(limit):
            panel.axvline(limit, color=curve.colour(), linestyle="--", linewidth=1)
            panel.set_title("- - limit", loc="right", fontsize="small")
    label_axes(panel, _final(against), _final(metric))
    return finish_figure([panel], ax, path)


def _panel_axes(labels: Labels) -> list[str]:
    """The axes whose values each get a panel: the task's, or else the last of several."""
    if "env" in labels.axes:
        return labels.task_axes
    last = list(labels.axes)[-1:]
    if len(labels.axes) > 1 and len(labels.groups(last)) <= _MOST_PANELS:
        return last
    return []


def _curves(comparison: Comparison, axes: Collection[str], ranking: Sequence[int]) -> list[Curve]:
    """A curve for each configuration, of its finished seeds or of all if none has finished.

    Those that agree in `axes` share a label and a colour. Only the first few in `ranking` get one.
    """
    labels = comparison.labels
    groups = labels.groups(axes)
    names = [labels.text(index, axes) for index in range(len(comparison.configs))]
    leaders = list(dict.fromkeys(names[index] for index in ranking))[:_MOST_COLOURS]
    legend = {name: _legend_label(comparison, axes, groups[name]) for name in leaders}
    curves = []
    for name, histories, has_finished in zip(
        names, comparison.histories, comparison.finished, strict=True
    ):
        finished = list(itertools.compress(histories, has_finished))
        place = leaders.index(name) if name in leaders else None
        curves.append(Curve(legend.get(name, ""), finished or histories, place))
    return curves


def _legend_label(comparison: Comparison, axes: Collection[str], group: list[int]) -> str:
    """A group's values in `axes`, or else those that all share, and the runs that it lost."""
    labels = comparison.labels
    name = labels.text(group[0], axes or labels.columns.keys() - labels.axes) or "defaults"
    if len(axes) > 2 and len(group) == 1:  # too long for a legend, so as in the summary
        name = f"#{group[0]}"
    lost = ", ".join(count_endings(comparison.endings[group], "diverged", "failed"))
    return f"{name} ({lost})" if lost else name


def _draw_scatter(
    panel: Axes, comparison: Comparison, metric: str, curves: list[Curve], axis: str
) -> None:
    """Draw each configuration's mean score against its value of one setting."""
    labels = comparison.labels
    values = labels.numbers(axis)
    if values is None:
        values = labels.places(axis)
        panel.set_xticks(range(len(labels.axes[axis])), labels.axes[axis], parse_math=False)
        panel.margins(x=0.25)
    elif values.min() > 0 and values.max() > 20 * values.min():
        panel.set_xscale("log")
    for curve, value, score in zip(curves, values, comparison.means(metric), strict=True):
        panel.plot(value, score, "o", color=curve.colour(), zorder=2 if curve.place is None else 3)
    label_axes(panel, axis, _final(metric))


def _draw_heat_map(panel: Axes, comparison: Comparison, metric: str) -> None:
    """Draw the mean scores with a row for each value of the first axis, a column for the second."""
    axes = comparison.labels.axes
    rows, columns = map(comparison.labels.places, axes)
    grid = np.full([len(values) for values in axes.values()], np.nan)
    grid[rows, columns] = comparison.means(metric)
    image = panel.imshow(grid, aspect="auto", origin="lower")
    panel.figure.colorbar(image, ax=panel)
    for side, (axis, values) in zip((panel.yaxis, panel.xaxis), axes.items(), strict=True):
        stride = math.ceil(len(values) / _MOST_TICKS)
        side.set_ticks(range(0, len(values), stride), values[::stride], parse_math=False)
        side.set_label_text(axis, parse_math=False)
    panel.set_title(_final(metric), fontsize="medium", parse_math=False)
    if max(grid.shape) <= _MOST_TICKS:
        for row, column in np.argwhere(np.isfinite(grid)).tolist():
            panel.text(column, row, f"{grid[row, column]:.4g}", ha="center", backgroundcolor="w")


def _final(metric: str) -> str:
    """The name of a column's score, as the label of an axis."""
    return f"final {metric.replace('_', ' ')}"
