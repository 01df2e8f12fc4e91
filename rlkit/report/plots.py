"""Learning curves of single runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit.errors import InputError
from rlkit.report.axes import (
    POINTS,
    FigurePath,
    add_legend,
    draw_limit,
    finish_curves,
    finish_figure,
    legend_lines,
    open_panels,
)
from rlkit.report.series import History, binned, check_metric, limited, smoothed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_histories(
    histories: Mapping[str, History],
    metric: str | Sequence[str] = "episode_return",
    *,
    ax: Any = None,
    path: FigurePath = None,
) -> Figure:
    """Draw a smoothed curve over the raw values of each history, and return the figure.

    Args:
        histories: The histories by their labels.
        metric: A column, or a list of them for a panel each. "episode_return" alone also gets a
            panel for each cost with a limit, if there is room. Limits and evaluations are marked.
        ax: Matplotlib axes to draw in, one for each metric. By default there is a new figure.
        path: A file to save the figure to.
    """
    metrics = [metric] if isinstance(metric, str) else list(metric)
    if isinstance(metric, str) and metric == "episode_return":
        metrics += dict.fromkeys(
            name for history in histories.values() for name in limited(history)
        )
        if ax is not None:
            metrics = metrics[: np.size(ax)]
    if not histories or not metrics:
        raise InputError("there is nothing to plot: give at least one history and one metric")
    columns = {column for history in histories.values() for column in history}
    for name in metrics:
        check_metric(name, columns)

    panels = open_panels(len(metrics), ax, path)
    for panel, name in zip(panels, metrics, strict=True):
        for label, history in histories.items():
            _draw_history(panel, history, name, str(label))
        finish_curves(panel, name)
    if len(legend_lines(panels[-1:])) > 1:
        add_legend(panels[-1:], ax)
    if len(histories) == 1 and ax is None:
        (label,) = histories
        panels[0].figure.suptitle(str(label), parse_math=False)
    return finish_figure(panels[0], path)


def _draw_history(panel: Axes, history: History, metric: str, label: str) -> None:
    if metric not in history:  # an empty line keeps the colours alike in every panel
        panel.plot([], [], label=label)
        return
    raw = binned(history, metric, POINTS)
    marker = "o" if len(raw.steps) == 1 else None
    (line,) = panel.plot(raw.steps, smoothed(raw), marker=marker, label=label)
    colour = line.get_color()
    panel.plot(raw.steps, raw.means, color=colour, alpha=0.25, linewidth=0.8)
    draw_limit(panel, history, metric, colour)

    has_limit = metric in limited(history)
    explanations = ["- - limit"] if has_limit else []
    evaluation = metric.replace("episode_", "evaluation_", 1)
    if (has_limit or metric == "episode_return") and evaluation in history:
        marks = binned(history, evaluation, len(history["step"]))
        if len(marks.steps):
            panel.plot(
                marks.steps, marks.means, "D", color=colour, markerfacecolor="white", markersize=5
            )
            explanations.append("◇ evaluation")
    if explanations:
        panel.set_title("   ".join(explanations), loc="right", fontsize="small")
