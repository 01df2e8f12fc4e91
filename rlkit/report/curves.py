"""Learning curves: of one run over its raw values, and of several seeds with their interval."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlkit.errors import InputError
from rlkit.report.axes import FigurePath, finish_figure, label_axes, legend_lines, open_panels
from rlkit.report.series import History, binned, check_metrics, limit_of, limited
from rlkit.report.statistics import mean_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RAW_POINTS = 1000
_SMOOTH_POINTS = 50
_GREY = "0.75"


class Curve(NamedTuple):
    """The histories of some seeds. Without a `place` in the palette it is grey and has no label."""

    label: str
    histories: Sequence[History]
    place: int | None

    def colour(self, taken: int = 0) -> str:
        """The colour as Matplotlib takes it. The first `taken` of the palette are passed over."""
        return _GREY if self.place is None else f"C{self.place + taken}"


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
    if not histories:
        raise InputError("there is nothing to plot: give at least one history")
    metrics = check_metrics(metric, set().union(*histories.values()))
    if isinstance(metric, str) and metric == "episode_return":
        metrics += dict.fromkeys(name for own in histories.values() for name in limited(own))
        if ax is not None:
            metrics = metrics[: np.size(ax)]
    curves = [Curve(str(name), [histories[name]], place) for place, name in enumerate(histories)]
    panels = open_panels(len(metrics), ax, path)
    for panel, name in zip(panels, metrics, strict=True):
        draw_curves(panel, curves, name)
    return finish_figure(panels, ax, path)


def draw_curves(panel: Axes, curves: Sequence[Curve], metric: str) -> None:
    """Fill a panel with curves of one metric, in colours that it does not have yet."""
    from matplotlib.ticker import EngFormatter

    taken = len(legend_lines([panel]))
    notes = []
    for curve in curves:
        notes += _draw_curve(panel, curve, metric, curve.colour(taken))
    grey_curves = sum(curve.place is None for curve in curves)
    if grey_curves:
        panel.plot([], [], color=_GREY, linewidth=0.8, label=f"{grey_curves} more")
    panel.set_title("   ".join(dict.fromkeys(notes)), loc="right", fontsize="small")
    label_axes(panel, "steps", metric.replace("_", " "))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_curve(panel: Axes, curve: Curve, metric: str, colour: str) -> list[str]:
    """Draw one curve, and return a note that explains each kind of mark that came with it."""
    steps, values = _aligned(curve.histories, metric)
    if curve.place is None:
        panel.plot(steps, values.mean(-1), color=colour, linewidth=0.8, zorder=0.5)
        return []
    marker = "o" if len(steps) == 1 else None
    panel.plot(steps, values.mean(-1), color=colour, label=curve.label, marker=marker)
    notes = []
    first = curve.histories[0]
    if values.shape[1] > 1:
        _draw_interval(panel, steps, values, colour)
        notes.append("mean with 95% t interval")
    if len(curve.histories) == 1:
        panel.plot(*binned(first, metric, _RAW_POINTS), color=colour, alpha=0.25, linewidth=0.8)
        evaluation = metric.replace("episode_", "evaluation_", 1)
        if evaluation != metric and evaluation in first:
            marks = binned(first, evaluation, len(first[evaluation]))
            panel.plot(*marks, "D", color=colour, markerfacecolor="white", markersize=5)
            notes.append("◇ evaluation")
    if metric in limited(first):
        panel.plot(*binned(first, limit_of(metric), _RAW_POINTS), "--", color=colour, linewidth=1)
        notes.append("- - limit")
    return notes


def _draw_interval(panel: Axes, steps: np.ndarray, values: np.ndarray, colour: str) -> None:
    low, high = mean_interval(values)
    extent = panel.dataLim.frozen()
    panel.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
    # The band of a few seeds can be far wider than their range, and would flatten the curves.
    panel.dataLim.set(extent)
    ends = np.clip([low.min(), high.max()], values.min(), values.max())
    panel.update_datalim([(steps[0], end) for end in ends])


def _aligned(histories: Sequence[History], metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Steps `[points]` that every seed with values has passed, and its values `[points, seeds]`."""
    seeds = [binned(history, metric, _SMOOTH_POINTS) for history in histories]
    seeds = [seed for seed in seeds if len(seed.steps)]
    if not seeds:
        return np.zeros(0), np.zeros((0, 1))
    start = max(seed.steps[0] for seed in seeds)
    end = min(seed.steps[-1] for seed in seeds)
    points = max(len(seed.steps) for seed in seeds) if start < end else 1
    steps = np.linspace(start, end, points)
    return steps, np.stack([np.interp(steps, seed.steps, seed.means) for seed in seeds], -1)
