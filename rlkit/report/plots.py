"""Learning curves of runs, and the curves and heat map of a sweep."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.errors import InputError, import_extra
from rlkit.report.notebook import in_notebook
from rlkit.report.series import History, binned, check_metric, limit_of, limited, smoothed
from rlkit.report.statistics import mean_interval

_POINTS = 1000
_BAND_POINTS = 100
_COLOURS = 10

Target = str | os.PathLike[str] | None


class HeatMap(NamedTuple):
    """A score for each pair of values of two settings.

    Attributes:
        axes: The labels of the rows' setting and then of the columns', by its name.
        scores: `[rows, columns]`, NaN where there is none.
        notes: Text under each score, `[rows, columns]`.
    """

    axes: Mapping[str, Sequence[str]]
    scores: np.ndarray
    notes: np.ndarray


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
    axes = _axes(len(metrics), ax, path)
    for panel, name in zip(axes, metrics, strict=True):
        lines = [_draw_history(panel, h, name, str(label)) for label, h in histories.items()]
        if len(histories) > 1 and panel is axes[0]:
            _legend(panel, lines, list(map(str, histories)))
        _finish_panel(panel, name)
    if len(histories) == 1 and ax is None:
        axes[0].figure.suptitle(str(next(iter(histories))), parse_math=False)
    return _finish(axes, path)


def _draw_history(panel: Any, history: History, metric: str, label: str) -> Any:
    if metric not in history:  # an empty line keeps the colours alike in every panel
        return panel.plot([], [], label=label)[0]
    steps, values, weights = binned(history, metric, _POINTS)
    steps, values, weights = (x[weights > 0] for x in (steps, values, weights))
    marker = "o" if len(steps) == 1 else None
    (line,) = panel.plot(steps, smoothed(values, weights), marker=marker, label=label)
    panel.plot(steps, values, color=line.get_color(), alpha=0.25, linewidth=0.8)
    keys = ["- - limit"] * _draw_limit(panel, history, metric, line.get_color())
    evaluation = metric.replace("episode_", "evaluation_", 1)
    if metric in ("episode_return", *limited(history)) and evaluation in history:
        steps, scores, weights = binned(history, evaluation, len(history["step"]))
        if weights.any():
            style = {"color": line.get_color(), "markerfacecolor": "white", "markersize": 5}
            panel.plot(steps[weights > 0], scores[weights > 0], "D", **style)
            keys.append("◇ evaluation")
    if keys:
        panel.set_title("   ".join(keys), loc="right", fontsize="small")
    return line


def _draw_limit(panel: Any, history: History, metric: str, colour: Any) -> bool:
    if has_limit := metric in limited(history):
        panel.plot(*binned(history, limit_of(metric), _POINTS)[:2], "--", color=colour, lw=1)
    return has_limit


def plot_sweep(
    groups: Sequence[tuple[str, Sequence[History]]],
    metric: str = "episode_return",
    *,
    heat_map: HeatMap | None = None,
    ax: Any = None,
    path: Target = None,
) -> Any:
    """Draw each group's mean over seeds with its 95% t interval, and return the figure.

    Args:
        groups: A label and a history per seed, best first. Those after the tenth are grey.
        metric: A column of the histories.
        heat_map: For a second panel. It is left out if `ax` is only one.
        ax: Matplotlib axes to draw in.
        path: A file to save the figure to.
    """
    panels = 2 if heat_map is not None and (ax is None or np.size(ax) == 2) else 1
    axes, lines = _axes(panels, ax, path), []
    for index, (label, histories) in enumerate(groups):
        steps, curves = _aligned(histories, metric)
        mean = curves.mean(-1) if curves.size else steps
        if index >= _COLOURS:
            lines += axes[0].plot(steps, mean, color="0.8", linewidth=0.8, zorder=0.5)
            continue
        lines += axes[0].plot(steps, mean, marker="o" if len(steps) == 1 else None, label=label)
        for history in histories[:1]:
            _draw_limit(axes[0], history, metric, lines[-1].get_color())
        if curves.size and curves.shape[1] > 1:
            band = mean_interval(curves)
            axes[0].fill_between(steps, *band, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
    labels = [label for label, _ in groups[:_COLOURS]]
    if len(groups) > _COLOURS:
        labels.append(f"{len(groups) - _COLOURS} more")
    _legend(axes[0], lines[: len(labels)], labels)
    axes[0].set_title("mean over seeds, with a 95% t interval", fontsize="medium")
    _finish_panel(axes[0], metric)
    if heat_map is not None and panels == 2:
        _draw_heat_map(axes[1], heat_map, metric)
    return _finish(axes, path)


def plot_trade_off(
    labels: Sequence[str],
    scores: Mapping[str, np.ndarray],
    limits: np.ndarray,
    *,
    ax: Any = None,
    path: Target = None,
) -> Any:
    """Draw one final score against another, a point for each seed, and return the figure.

    Args:
        labels: Of the configurations.
        scores: By name, the horizontal scores and then the vertical ones, `[configs, seeds]`.
        limits: On the horizontal score, `[configs]`; NaN for none.
        ax: Matplotlib axes to draw in.
        path: A file to save the figure to.
    """
    (panel,), ((across, xs), (up, ys)) = _axes(1, ax, path), scores.items()
    points = []
    for x, y, limit in zip(xs, ys, limits, strict=True):
        points += panel.plot(x, y, "o", alpha=0.7)
        if np.isfinite(limit):
            panel.axvline(limit, color=points[-1].get_color(), linestyle="--", linewidth=1)
    _legend(panel, points[:_COLOURS], list(labels[:_COLOURS]))
    panel.set_title("- - limit" * int(np.isfinite(limits).any()), loc="right", fontsize="small")
    panel.set_xlabel(f"final {_words(across)}", parse_math=False)
    panel.set_ylabel(f"final {_words(up)}", parse_math=False)
    panel.grid(alpha=0.25)
    return _finish([panel], path)


def _aligned(histories: Sequence[History], metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Steps `[points]` that every seed has passed with a value, and those `[points, seeds]`."""
    series = []
    for history in histories:
        if metric in history:
            steps, values, weights = binned(history, metric, _BAND_POINTS)
            if weights.any():
                series.append((steps[weights > 0], values[weights > 0]))
    if not series:
        return np.zeros(0), np.zeros((0, 0))
    ends = max(steps[0] for steps, _ in series), min(steps[-1] for steps, _ in series)
    points = max(len(steps) for steps, _ in series) if ends[0] < ends[1] else 1
    common = np.linspace(*ends, points)
    return common, np.stack([np.interp(common, *one) for one in series], -1)


def _draw_heat_map(panel: Any, heat_map: HeatMap, metric: str) -> None:
    scores = np.ma.masked_invalid(heat_map.scores)
    image = panel.imshow(scores, aspect="auto", origin="lower", cmap="viridis")
    panel.figure.colorbar(image, ax=panel)
    for axis, (name, labels) in zip((panel.yaxis, panel.xaxis), heat_map.axes.items(), strict=True):
        stride = -(-len(labels) // 12)
        axis.set_ticks(range(0, len(labels), stride), labels[::stride], parse_math=False)
        axis.set_label_text(name, parse_math=False)
    panel.set_title(f"final {_words(metric)}", fontsize="medium", parse_math=False)
    if max(scores.shape) > 10:
        return
    for (row, column), score in np.ndenumerate(heat_map.scores):
        known = np.isfinite(score)
        text = f"{f'{score:.4g}' if known else ''}\n{heat_map.notes[row, column]}".strip()
        colour = "white" if known and image.norm(score) < 0.55 else "black"
        panel.text(column, row, text, ha="center", va="center", color=colour, fontsize="small")


def _axes(panels: int, ax: Any, path: Target) -> list[Any]:
    import_extra("matplotlib", "plot")
    from rlkit.report import figures

    if ax is None:
        return figures.new_figure(panels, show=path is None or in_notebook()).axes
    axes = list(np.ravel(ax))
    if len(axes) != panels:
        raise InputError(f"ax must hold {panels} axes, one for each panel, got {len(axes)}")
    return axes


def _legend(panel: Any, lines: list[Any], labels: list[str]) -> None:
    for text in panel.legend(lines, labels, fontsize="small", framealpha=0.7, loc="best").texts:
        text.set_parse_math(False)


def _finish_panel(panel: Any, metric: str) -> None:
    from matplotlib.ticker import EngFormatter

    panel.set_xlabel("steps")
    panel.set_ylabel(_words(metric), parse_math=False)
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.grid(alpha=0.25)
    if not any(len(line.get_xdata()) for line in panel.lines):
        panel.text(0.5, 0.5, "no values yet", ha="center", transform=panel.transAxes)


def _finish(axes: list[Any], path: Target) -> Any:
    from rlkit.report import figures

    figure = axes[0].get_figure(root=True)
    if path is not None:
        figures.save(figure, path)
    return figure


def _words(metric: str) -> str:
    return metric.replace("_", " ")
