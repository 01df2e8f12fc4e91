"""Figures of learning curves that are means over seeds, with their intervals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlkit.report.axes import (
    FigurePath,
    add_legend,
    draw_limit,
    finish_curves,
    finish_figure,
    legend_lines,
    open_panels,
)
from rlkit.report.series import History, binned
from rlkit.report.statistics import mean_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.typing import ColorType

_POINTS = 100
_GREY = "0.75"
_LINE_STYLES = ("-", "--", ":", "-.")

Colour = int | float | None  # an index in the palette, a share of an ordered scale, or grey


class Curve(NamedTuple):
    """The histories of some seeds, to be drawn as their mean in the `style`-th kind of line."""

    label: str
    histories: Sequence[History]
    colour: Colour
    style: int = 0


class Chart(NamedTuple):
    """What one panel shows: curves of one metric."""

    title: str
    metric: str
    curves: Sequence[Curve]


def plot_charts(
    charts: Sequence[Chart],
    extras: Sequence[Callable[[Axes], None]],
    ax: Any,
    path: FigurePath,
    share_scale: bool = True,
) -> Figure:
    """Draw each curve's mean over seeds with its 95% t interval, and return the figure.

    Args:
        charts: One for each panel of curves.
        extras: Functions that each draw one further panel.
        ax: Matplotlib axes to draw in, one for each panel; None for a new figure.
        path: A file to save the figure to.
        share_scale: In a new figure, the charts of one metric share their vertical scale.
    """
    panels = open_panels(len(charts) + len(extras), ax, path)
    chart_panels = panels[: len(charts)]
    first_panels: dict[str, Axes] = {}
    for panel, chart in zip(chart_panels, charts, strict=True):
        _draw_chart(panel, chart)
        first = first_panels.setdefault(chart.metric, panel)
        if share_scale and ax is None and panel is not first:
            panel.sharey(first)
            panel.autoscale(axis="y")
    for panel, draw in zip(panels[len(charts) :], extras, strict=True):
        draw(panel)
    has_intervals = any(len(curve.histories) > 1 for chart in charts for curve in chart.curves)
    if ax is None and has_intervals:
        panels[0].figure.suptitle("means over seeds, with 95% t intervals", fontsize="medium")
    add_legend(chart_panels, ax)
    return finish_figure(panels[0], path)


def matplotlib_colour(colour: Colour, taken: int = 0) -> ColorType:
    """The colour as Matplotlib takes it. The first `taken` of the palette are passed over."""
    from matplotlib import colormaps

    if colour is None:
        return _GREY
    if isinstance(colour, float):
        return colormaps["viridis"](0.85 * colour)  # its yellow end is too pale on white
    return f"C{colour + taken}"


def _draw_chart(panel: Axes, chart: Chart) -> None:
    taken = len(legend_lines([panel]))
    for curve in chart.curves:
        _draw_curve(panel, curve, chart.metric, matplotlib_colour(curve.colour, taken))
    grey_curves = sum(curve.colour is None for curve in chart.curves)
    if grey_curves:
        panel.plot([], [], color=_GREY, linewidth=0.8, label=f"{grey_curves} more")
    if chart.title:
        panel.set_title(chart.title, fontsize="medium", parse_math=False)
    finish_curves(panel, chart.metric)


def _draw_curve(panel: Axes, curve: Curve, metric: str, colour: ColorType) -> None:
    steps, values = _aligned(curve.histories, metric)
    mean = values.mean(-1)
    if curve.colour is None:
        panel.plot(steps, mean, color=colour, linewidth=0.8, zorder=0.5)
        return
    style = _LINE_STYLES[curve.style % len(_LINE_STYLES)]
    marker = "o" if len(steps) == 1 else ""
    panel.plot(steps, mean, color=colour, label=curve.label, linestyle=style, marker=marker)
    if values.shape[1] > 1:
        _draw_interval(panel, steps, values, colour)
    draw_limit(panel, curve.histories[0], metric, colour)


def _draw_interval(panel: Axes, steps: np.ndarray, values: np.ndarray, colour: ColorType) -> None:
    low, high = mean_interval(values)
    extent = panel.dataLim.frozen()
    panel.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
    # The band of a few seeds can be far wider than their range, and would flatten the curves.
    panel.dataLim.set(extent)
    ends = np.clip([low.min(), high.max()], values.min(), values.max())
    panel.update_datalim([(steps[0], end) for end in ends])


def _aligned(histories: Sequence[History], metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Steps `[points]` that every seed with values has passed, and its values `[points, seeds]`."""
    seeds = [binned(history, metric, _POINTS) for history in histories if metric in history]
    seeds = [seed for seed in seeds if len(seed.steps)]
    if not seeds:
        return np.zeros(0), np.zeros((0, 1))
    start = max(seed.steps[0] for seed in seeds)
    end = min(seed.steps[-1] for seed in seeds)
    points = max(len(seed.steps) for seed in seeds) if start < end else 1
    steps = np.linspace(start, end, points)
    return steps, np.stack([np.interp(steps, seed.steps, seed.means) for seed in seeds], -1)
