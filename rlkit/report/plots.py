"""Learning curves of single runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlkit.errors import InputError
from rlkit.report.axes import (
    POINTS,
    Target,
    add_legend,
    draw_limit,
    finish,
    finish_curves,
    labelled,
    open_axes,
)
from rlkit.report.series import History, binned, check_metric, limited, smoothed


def plot_histories(
    histories: Mapping[str, History],
    metric: str | Sequence[str] = "episode_return",
    *,
    ax: Any = None,
    path: Target = None,
) -> Any:
    """Draw a smoothed curve over the raw values of each history, and return the figure.

    Args:
        histories: By label.
        metric: A column, or a list of them for a panel each. "episode_return" alone also gets a
            panel for each cost with a limit, if there is room. Limits and evaluations are marked.
        ax: Matplotlib axes to draw in, one for each metric. By default there is a new figure.
        path: A file to save the figure to.
    """
    if isinstance(metric, str) and metric == "episode_return":
        costs = dict.fromkeys(name for history in histories.values() for name in limited(history))
        metric = ["episode_return", *costs][: None if ax is None else np.size(ax)]
    metrics = [metric] if isinstance(metric, str) else list(metric)
    if not histories or not metrics:
        raise InputError("there is nothing to plot: give at least one history and one metric")
    for name in metrics:
        check_metric(name, {column for history in histories.values() for column in history})
    axes = open_axes(len(metrics), ax, path)
    for panel, name in zip(axes, metrics, strict=True):
        for label, history in histories.items():
            _draw_history(panel, history, name, str(label))
        finish_curves(panel, name)
    if len(labelled(axes[-1:])) > 1:
        add_legend(axes[-1:], ax)
    if len(histories) == 1 and ax is None:
        axes[0].figure.suptitle(str(next(iter(histories))), parse_math=False)
    return finish(axes, path)


def _draw_history(panel: Any, history: History, metric: str, label: str) -> None:
    if metric not in history:  # an empty line keeps the colours alike in every panel
        panel.plot([], [], label=label)
        return
    steps, values, weights = binned(history, metric, POINTS)
    steps, values, weights = (x[weights > 0] for x in (steps, values, weights))
    marker = "o" if len(steps) == 1 else None
    (line,) = panel.plot(steps, smoothed(values, weights), marker=marker, label=label)
    panel.plot(steps, values, color=line.get_color(), alpha=0.25, linewidth=0.8)
    keys = ["- - limit"] * draw_limit(panel, history, metric, line.get_color())
    evaluation = metric.replace("episode_", "evaluation_", 1)
    if metric in ("episode_return", *limited(history)) and evaluation in history:
        steps, scores, weights = binned(history, evaluation, len(history["step"]))
        if weights.any():
            style = {"color": line.get_color(), "markerfacecolor": "white", "markersize": 5}
            panel.plot(steps[weights > 0], scores[weights > 0], "D", **style)
            keys.append("◇ evaluation")
    if keys:
        panel.set_title("   ".join(keys), loc="right", fontsize="small")
