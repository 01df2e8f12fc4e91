"""Which panels, colours and labels a sweep's figure gets."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit import report
from rlkit.errors import InputError

if TYPE_CHECKING:
    from rlkit.training.sweeps.result import Sweep

SHOWN = 10  # colours that the eye tells apart
_MOST_PANELS = 12


def plot_grid(sweep: "Sweep", metrics: Sequence[str], ax: Any, path: Any) -> Any:
    """A panel for each task, or else for each value of the last axis."""
    labels, order = sweep.labels, sweep.ranking(metrics[0])
    sizes = list(map(len, labels.axes.values()))
    is_search = math.prod(sizes) > 2 * len(order) or (len(sizes) == 1 and sizes[0] > SHOWN)
    if is_search and len(metrics) == 1 and "env" not in labels.axes:
        return plot_search(sweep, metrics[0], order[:SHOWN], ax=ax, path=path)
    split = labels.task_axes if "env" in labels.axes else list(labels.axes)[1:][-1:]
    split = split if "env" in split or len(labels.groups(split)) <= _MOST_PANELS else []
    places, rest = labels.groups(split), [name for name in labels.axes if name not in split]
    heat_map = _heat_map(sweep, metrics[0]) if len(metrics) == 1 and "env" not in split else None
    series = labels.groups(rest)
    colours = _colours(sweep, series, rest, order)
    fits = ax is None or np.size(ax) == len(places) * len(metrics) + bool(heat_map)
    if fits and len(places) > 1:
        curves = {
            index: sweep.curve(index, _label(sweep, name, group), colours[name])
            for name, group in series.items()
            for index in group
        }
    else:  # one panel, where the other axis is the line's style
        styles = {index: style for style, group in enumerate(places.values()) for index in group}
        curves = {
            i: sweep.curve(i, _label(sweep, labels.text(i), [i]), colours[name], styles[i])
            for name, group in series.items()
            for i in group
        }
        places, heat_map = {"": sorted(curves)}, heat_map if np.size(ax) == 2 else None
    panels = [
        report.Panel(title, metric, [curves[index] for index in group], "env" not in split)
        for metric in metrics
        for title, group in places.items()
    ]
    return report.plot_sweep(panels, [heat_map] if heat_map else [], ax=ax, path=path)


def plot_search(sweep: "Sweep", metric: str, leaders: list[int], *, ax: Any, path: Any) -> Any:
    """The curves with the leaders in colour, and the score against each setting that varies."""
    labels, colours = sweep.labels, {index: place for place, index in enumerate(leaders)}
    order = [*leaders, *(index for index in range(len(sweep.configs)) if index not in colours)]
    names = {i: f"#{i}" if len(labels.axes) > 2 else labels.text(i) for i in order}
    curves = [sweep.curve(i, _label(sweep, names[i], [i]), colours.get(i)) for i in order]
    shades = [colours.get(index) for index in range(len(sweep.configs))]
    means = sweep.means(metric)
    scatters = [
        report.Scatter(name, metric, column if x is None else x, means, shades)
        for name, column in labels.columns.items()
        if name in labels.axes
        for x in [labels.numbers(name)]
    ]
    extras = scatters if ax is None or np.size(ax) > 1 else []
    return report.plot_sweep([report.Panel("", metric, curves)], extras, ax=ax, path=path)


def plot_against(sweep: "Sweep", metric: str, against: str, ax: Any, path: Any) -> Any:
    """Each run's score against another of its scores."""
    if against == metric:
        raise InputError(f"against must be another metric than {metric}")
    series = sweep.labels.groups(axes := list(sweep.labels.axes))
    colours = _colours(sweep, series, axes, sweep.ranking(metric))
    marks = {i: (_label(sweep, name, x), colours[name]) for name, x in series.items() for i in x}
    scores = {name: sweep.scores(name) for name in (against, metric)}
    styles = [marks[index] for index in sorted(marks)]
    return report.plot_trade_off(styles, scores, sweep.limits(against), ax=ax, path=path)


def _colours(
    sweep: "Sweep", series: dict[str, list[int]], axes: list[str], order: list[int]
) -> dict[str, report.Colour]:
    """Along one axis of numbers they run in its order; otherwise the best few get one each."""
    values = sweep.labels.numbers(axes[0]) if len(axes) == 1 else None
    if values is not None and len(series) <= SHOWN:
        ranked = sorted(series, key=lambda name: values[series[name][0]])
        return {name: place / (len(ranked) - 1) for place, name in enumerate(ranked)}
    place = {index: rank for rank, index in enumerate(order)}
    best = sorted(series, key=lambda name: min(place[index] for index in series[name]))[:SHOWN]
    return dict.fromkeys(series) | {x: i for i, x in enumerate(x for x in series if x in best)}


def _note(sweep: "Sweep", group: list[int]) -> str:
    counts = {"diverged": sweep.diverged[group], "failed": sweep.failed[group]}
    return ", ".join(f"{x.sum()} {name}" for name, x in counts.items() if x.any())


def _label(sweep: "Sweep", name: str, group: list[int]) -> str:
    name, note = (
        name or sweep.labels.text(group[0], sweep.labels.columns.keys() - sweep.labels.axes),
        _note(sweep, group),
    )
    return (name or "defaults") + f" ({note})" * bool(note)


def _heat_map(sweep: "Sweep", metric: str) -> report.HeatMap | None:
    axes, columns = sweep.labels.axes, sweep.labels.columns
    cells = list(zip(*(map(x.index, columns[name]) for name, x in axes.items()), strict=True))
    if len(axes) != 2 or len(set(cells)) < len(cells):
        return None
    shape = tuple(map(len, axes.values()))
    means, notes = np.full(shape, np.nan), np.full(shape, "", object)
    for index, (cell, mean) in enumerate(zip(cells, sweep.means(metric), strict=True)):
        means[cell], notes[cell] = mean, _note(sweep, [index])
    return report.HeatMap(axes, metric, means, notes)
