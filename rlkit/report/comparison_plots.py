"""The figures of a comparison: of a grid, of a search, and of one score against another."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit.errors import InputError
from rlkit.report.axes import FigurePath, add_legend, finish_figure, label_axes, open_panels, words
from rlkit.report.comparison import Comparison
from rlkit.report.curves import Chart, Colour, Curve, matplotlib_colour, plot_charts
from rlkit.report.labels import Labels
from rlkit.report.series import History

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_COLOURS = 10  # that the eye tells apart
_MOST_PANELS = 12
_MOST_TICKS = 12
_MOST_WRITTEN_CELLS = 10  # along a side of a heat map


def plot_comparison(
    comparison: Comparison, metrics: list[str], against: str | None, ax: Any, path: FigurePath
) -> Figure:
    """Draw the figure that suits the configurations, as `Sweep.plot` describes."""
    if not metrics:
        raise InputError("there is nothing to plot: give at least one metric")
    for metric in metrics:
        comparison.check_metric(metric)
    if against is not None:
        if len(metrics) > 1:
            raise InputError(f"against takes one metric, got {metrics}")
        return _plot_against(comparison, metrics[0], against, ax, path)
    if len(metrics) == 1 and _is_search(comparison):
        return plot_search(comparison, metrics[0], comparison.ranking(metrics[0]), ax, path)
    return _plot_grid(comparison, metrics, ax, path)


def plot_search(
    comparison: Comparison, metric: str, ranking: Sequence[int], ax: Any, path: FigurePath
) -> Figure:
    """Draw the curves, with the first of `ranking` in colour, and the score against each axis."""
    labels = comparison.labels
    leaders = list(ranking[:_MOST_COLOURS])
    colours = {index: place for place, index in enumerate(leaders)}
    others = [index for index in range(len(comparison.configs)) if index not in colours]
    curves = []
    for index in leaders + others:
        name = f"#{index}" if len(labels.axes) > 2 else labels.text(index)
        label = _legend_label(comparison, name, [index])
        curves.append(Curve(label, _drawn_histories(comparison, index), colours.get(index)))
    scatters = []
    if ax is None or np.size(ax) > 1:
        draw = functools.partial(_draw_scatter, comparison, metric, colours)
        scatters = [functools.partial(draw, axis) for axis in labels.axes]
    return plot_charts([Chart("", metric, curves)], scatters, ax, path)


def _is_search(comparison: Comparison) -> bool:
    """Whether one task's configurations fill under half of their grid, or lie on one long axis."""
    axes = comparison.labels.axes
    cells = math.prod(map(len, axes.values()))
    is_sparse = cells > 2 * len(comparison.configs)
    is_long = len(axes) == 1 and cells > _MOST_COLOURS
    return "env" not in axes and (is_sparse or is_long)


def _plot_grid(comparison: Comparison, metrics: list[str], ax: Any, path: FigurePath) -> Figure:
    """Draw a panel for each task, or else for each value of the last axis."""
    labels = comparison.labels
    is_one_task = "env" not in labels.axes
    panel_axes = _panel_axes(labels)
    colour_axes = [axis for axis in labels.axes if axis not in panel_axes]
    panels = labels.groups(panel_axes)
    colours = _colours(comparison, colour_axes, metrics[0])
    extras = []
    if len(metrics) == 1 and is_one_task and _fits_heat_map(comparison):
        extras = [functools.partial(_draw_heat_map, comparison, metrics[0])]

    has_room = ax is None or np.size(ax) == len(panels) * len(metrics) + len(extras)
    styles = [0] * len(comparison.configs)
    if has_room and len(panels) > 1:
        names = _legend_labels(comparison, colour_axes)
    else:  # one panel, in which the style of a line takes the place of its panel
        for style, group in enumerate(panels.values()):
            for index in group:
                styles[index] = style
        panels = labels.groups([])
        names = {i: _legend_label(comparison, labels.text(i), [i]) for i in panels[""]}
        if np.size(ax) != 2:
            extras = []

    def curve(index: int) -> Curve:
        histories = _drawn_histories(comparison, index)
        return Curve(names[index], histories, colours[index], styles[index])

    charts = [
        Chart(title, metric, [curve(index) for index in group])
        for metric in metrics
        for title, group in panels.items()
    ]
    return plot_charts(charts, extras, ax, path, share_scale=is_one_task)


def _plot_against(
    comparison: Comparison, metric: str, against: str, ax: Any, path: FigurePath
) -> Figure:
    """Draw each run's score against another of its scores, with the limits on the latter."""
    if against == metric:
        raise InputError(f"against must be another metric than {metric}")
    axes = list(comparison.labels.axes)
    colours = _colours(comparison, axes, metric)
    names = _legend_labels(comparison, axes)
    across = comparison.scores(against)
    up = comparison.scores(metric)
    limits = comparison.limits(against)
    (panel,) = open_panels(1, ax, path)
    for index, limit in enumerate(limits):
        colour = matplotlib_colour(colours[index])
        label = None if colours[index] is None else names[index]
        panel.plot(across[index], up[index], "o", color=colour, alpha=0.8, label=label)
        if np.isfinite(limit):
            panel.axvline(limit, color=colour, linestyle="--", linewidth=1)
            panel.set_title("- - limit", loc="right", fontsize="small")
    add_legend([panel], ax)
    label_axes(panel, f"final {words(against)}", f"final {words(metric)}")
    return finish_figure(panel, path)


def _panel_axes(labels: Labels) -> list[str]:
    """The axes whose values each get a panel: the task's, or else the last of several."""
    if "env" in labels.axes:
        return labels.task_axes
    last = list(labels.axes)[-1:]
    if len(labels.axes) > 1 and len(labels.groups(last)) <= _MOST_PANELS:
        return last
    return []


def _colours(comparison: Comparison, axes: list[str], metric: str) -> dict[int, Colour]:
    """Each configuration's colour, which it shares with those that agree with it in `axes`.

    Along one axis of numbers the colours run in its order. Otherwise the best few get one each.
    """
    groups = list(comparison.labels.groups(axes).values())
    values = comparison.labels.numbers(axes[0]) if len(axes) == 1 else None
    colours: dict[int, Colour] = dict.fromkeys(range(len(comparison.configs)))
    if values is not None and len(groups) <= _MOST_COLOURS:
        groups.sort(key=lambda group: values[group[0]])
        for place, group in enumerate(groups):
            colours |= dict.fromkeys(group, place / (len(groups) - 1))
        return colours
    ranks = np.argsort(comparison.ranking(metric))
    best = sorted(groups, key=lambda group: ranks[group].min())[:_MOST_COLOURS]
    for place, group in enumerate(sorted(best)):  # in the order of the configurations
        colours |= dict.fromkeys(group, place)
    return colours


def _drawn_histories(comparison: Comparison, index: int) -> list[History]:
    """The histories of a configuration's finished seeds, or of all if none has finished."""
    histories = comparison.histories[index]
    finished = list(itertools.compress(histories, comparison.finished[index]))
    return finished or list(histories)


def _legend_labels(comparison: Comparison, axes: list[str]) -> dict[int, str]:
    """Each configuration's label, which it shares with those that agree with it in `axes`."""
    names: dict[int, str] = {}
    for name, group in comparison.labels.groups(axes).items():
        names |= dict.fromkeys(group, _legend_label(comparison, name, group))
    return names


def _legend_label(comparison: Comparison, name: str, group: list[int]) -> str:
    """A group's name, or else the settings that all share, with the runs that it lost."""
    labels = comparison.labels
    name = name or labels.text(group[0], labels.columns.keys() - labels.axes) or "defaults"
    lost = _lost_runs(comparison, group)
    return f"{name} ({lost})" if lost else name


def _lost_runs(comparison: Comparison, group: list[int]) -> str:
    """Text such as "2 diverged, 1 failed"; empty if no run of these configurations did either."""
    counts = {
        "diverged": comparison.diverged[group].sum(),
        "failed": comparison.failed[group].sum(),
    }
    return ", ".join(f"{count} {ending}" for ending, count in counts.items() if count)


def _draw_scatter(
    comparison: Comparison, metric: str, colours: dict[int, int], axis: str, panel: Axes
) -> None:
    """Draw each configuration's mean score against its value of one setting."""
    labels = comparison.labels
    values = labels.numbers(axis)
    if values is None:
        names = sorted(labels.axes[axis])
        panel.set_xticks(range(len(names)), names, parse_math=False)
        panel.set_xlim(-0.5, len(names) - 0.5)
        values = np.array([names.index(label) for label in labels.columns[axis]])
    elif values.min() > 0 and values.max() > 20 * values.min():
        panel.set_xscale("log")
    for index, score in enumerate(comparison.means(metric)):
        colour = matplotlib_colour(colours.get(index))
        panel.plot(values[index], score, "o", color=colour, zorder=3 if index in colours else 2)
    label_axes(panel, axis, f"final {words(metric)}")


def _grid_cells(labels: Labels) -> list[tuple[int, ...]]:
    """Each configuration's position along every axis."""
    positions = [map(values.index, labels.columns[axis]) for axis, values in labels.axes.items()]
    return list(zip(*positions, strict=True))


def _fits_heat_map(comparison: Comparison) -> bool:
    """Whether there are two axes, and no two configurations share a cell of their grid."""
    labels = comparison.labels
    return len(labels.axes) == 2 and len(set(_grid_cells(labels))) == len(comparison.configs)


def _draw_heat_map(comparison: Comparison, metric: str, panel: Axes) -> None:
    """Draw the mean scores with a row for each value of the first axis, a column for the second."""
    axes = comparison.labels.axes
    cells = _grid_cells(comparison.labels)
    means = comparison.means(metric)
    grid = np.full([len(values) for values in axes.values()], np.nan)
    for cell, mean in zip(cells, means, strict=True):
        grid[cell] = mean
    image = panel.imshow(np.ma.masked_invalid(grid), aspect="auto", origin="lower", cmap="Blues")
    panel.figure.colorbar(image, ax=panel)
    for side, (axis, values) in zip((panel.yaxis, panel.xaxis), axes.items(), strict=True):
        stride = math.ceil(len(values) / _MOST_TICKS)
        side.set_ticks(range(0, len(values), stride), values[::stride], parse_math=False)
        side.set_label_text(axis, parse_math=False)
    panel.set_title(f"final {words(metric)}", fontsize="medium", parse_math=False)
    if max(grid.shape) > _MOST_WRITTEN_CELLS:
        return
    darkness = np.asarray(image.norm(means))
    for index, (row, column) in enumerate(cells):
        text = _lost_runs(comparison, [index])
        colour = "black"
        if np.isfinite(means[index]):
            text = f"{means[index]:.4g}\n{text}".strip()
            colour = "white" if darkness[index] > 0.55 else "black"
        panel.text(column, row, text, ha="center", va="center", color=colour, fontsize="small")
