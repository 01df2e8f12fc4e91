"""A sweep's panels: curves with intervals, a heat map, and scores against settings or costs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.report.axes import (
    Target,
    add_legend,
    draw_limit,
    finish,
    finish_curves,
    labelled,
    open_axes,
    words,
)
from rlkit.report.series import History, binned
from rlkit.report.statistics import mean_interval

_BAND_POINTS = 100
_GREY, _STYLES = "0.75", ("-", "--", ":", "-.")

Colour = int | float | None  # a place in the palette, a share of an ordered scale, or grey


class Curve(NamedTuple):
    """The mean of some seeds' histories. `style` counts the kinds of line."""

    label: str
    histories: Sequence[History]
    colour: Colour
    style: int = 0


class Panel(NamedTuple):
    """Curves of one metric. Panels that are `alike` share their vertical scale."""

    title: str
    metric: str
    curves: Sequence[Curve]
    alike: bool = True


class HeatMap(NamedTuple):
    """A score for each pair of values of two settings.

    Attributes:
        axes: The labels of the rows' setting and then of the columns', by its name.
        scores: `[rows, columns]`, NaN where there is none.
        notes: Text under each score, `[rows, columns]`.
    """

    axes: Mapping[str, Sequence[str]]
    metric: str
    scores: np.ndarray
    notes: np.ndarray

    def draw(self, panel: Any) -> None:
        scores = np.ma.masked_invalid(self.scores)
        image = panel.imshow(scores, aspect="auto", origin="lower", cmap="Blues")
        panel.figure.colorbar(image, ax=panel)
        for axis, (name, labels) in zip((panel.yaxis, panel.xaxis), self.axes.items(), strict=True):
            stride = -(-len(labels) // 12)
            axis.set_ticks(range(0, len(labels), stride), labels[::stride], parse_math=False)
            axis.set_label_text(name, parse_math=False)
        panel.set_title(f"final {words(self.metric)}", fontsize="medium", parse_math=False)
        for (row, column), score in np.ndenumerate(self.scores) if max(scores.shape) <= 10 else ():
            known = np.isfinite(score)
            text = f"{f'{score:.4g}' if known else ''}\n{self.notes[row, column]}".strip()
            colour = "white" if known and image.norm(score) > 0.55 else "black"
            panel.text(column, row, text, ha="center", va="center", color=colour, fontsize="small")


class Scatter(NamedTuple):
    """Each configuration's score against its value of a setting: numbers, or else labels."""

    setting: str
    metric: str
    values: np.ndarray | list[str]
    scores: np.ndarray
    colours: Sequence[Colour]

    def draw(self, panel: Any) -> None:
        if isinstance(values := self.values, list):
            names = sorted(set(values))
            panel.set_xticks(range(len(names)), names, parse_math=False)
            panel.set_xlim(-0.5, len(names) - 0.5)
            values = np.array(list(map(names.index, values)))
        elif values.min() > 0 and values.max() > 20 * values.min():
            panel.set_xscale("log")
        for x, score, colour in zip(values, self.scores, self.colours, strict=True):
            panel.plot(x, score, "o", color=_colour(colour), zorder=2 + (colour is not None))
        panel.set_xlabel(self.setting, parse_math=False)
        panel.set_ylabel(f"final {words(self.metric)}", parse_math=False)
        panel.grid(alpha=0.25)


def plot_sweep(
    panels: Sequence[Panel],
    extras: Sequence[HeatMap | Scatter] = (),
    *,
    ax: Any = None,
    path: Target = None,
) -> Any:
    """Draw each curve's mean over seeds with its 95% t interval, then the extras."""
    axes, scales = open_axes(len(panels) + len(extras), ax, path), dict[str, Any]()
    for target, panel in zip(axes, panels, strict=False):
        taken = len(labelled([target]))
        for curve in panel.curves:
            _draw_curve(target, curve, panel.metric, taken)
        if grey := sum(curve.colour is None for curve in panel.curves):
            target.plot([], [], color=_GREY, linewidth=0.8, label=f"{grey} more")
        if panel.title:
            target.set_title(panel.title, fontsize="medium", parse_math=False)
        if panel.alike and ax is None and scales.setdefault(panel.metric, target) is not target:
            target.sharey(scales[panel.metric])
            target.autoscale(axis="y")
        finish_curves(target, panel.metric)
    for target, extra in zip(axes[len(panels) :], extras, strict=True):
        extra.draw(target)
    if ax is None and any(len(curve.histories) > 1 for x in panels for curve in x.curves):
        axes[0].figure.suptitle("means over seeds, with 95% t intervals", fontsize="medium")
    add_legend(axes[: len(panels)], ax)
    return finish(axes, path)


def plot_trade_off(
    marks: Sequence[tuple[str, Colour]],
    scores: Mapping[str, np.ndarray],
    limits: np.ndarray,
    *,
    ax: Any = None,
    path: Target = None,
) -> Any:
    """Draw one final score against another, a point for each seed, and return the figure.

    Args:
        marks: Each configuration's label and colour.
        scores: By name, the horizontal scores and then the vertical ones, `[configs, seeds]`.
        limits: On the horizontal score, `[configs]`; NaN for none.
        ax: Matplotlib axes to draw in.
        path: A file to save the figure to.
    """
    (panel,), ((across, xs), (up, ys)) = open_axes(1, ax, path), scores.items()
    for (label, colour), x, y, limit in zip(marks, xs, ys, limits, strict=True):
        named = {} if colour is None else {"label": label}
        panel.plot(x, y, "o", color=_colour(colour), alpha=0.8, **named)
        if np.isfinite(limit):
            panel.axvline(limit, color=_colour(colour), linestyle="--", linewidth=1)
    add_legend([panel], ax)
    panel.set_title("- - limit" * int(np.isfinite(limits).any()), loc="right", fontsize="small")
    panel.set_xlabel(f"final {words(across)}", parse_math=False)
    panel.set_ylabel(f"final {words(up)}", parse_math=False)
    panel.grid(alpha=0.25)
    return finish([panel], path)


def _colour(colour: Colour, taken: int = 0) -> Any:
    from matplotlib import colormaps

    if isinstance(colour, float):
        return colormaps["viridis"](0.85 * colour)  # its yellow end is too pale on white
    return _GREY if colour is None else f"C{colour + taken}"


def _draw_curve(panel: Any, curve: Curve, metric: str, taken: int) -> None:
    (steps, seeds), colour = _aligned(curve.histories, metric), _colour(curve.colour, taken)
    mean = seeds.mean(-1) if seeds.size else steps
    if curve.colour is None:
        panel.plot(steps, mean, color=colour, linewidth=0.8, zorder=0.5)
        return
    style = {"linestyle": _STYLES[curve.style % len(_STYLES)], "marker": "o" * (len(steps) == 1)}
    panel.plot(steps, mean, color=colour, label=curve.label, **style)
    if seeds.size and seeds.shape[1] > 1:
        band, before = mean_interval(seeds), panel.dataLim.frozen()
        panel.fill_between(steps, *band, color=colour, alpha=0.15, linewidth=0)
        # The band of a few seeds can be far wider than their range, and would flatten the curves.
        panel.dataLim.set(before)
        ends = np.clip([band[0].min(), band[1].max()], seeds.min(), seeds.max())
        panel.update_datalim([(steps[0], end) for end in ends])
    for history in curve.histories[:1]:
        draw_limit(panel, history, metric, colour)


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
