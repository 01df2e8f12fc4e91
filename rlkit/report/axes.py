"""What every figure shares: its panels, its legend, and its file."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlkit.errors import InputError, import_extra
from rlkit.report.notebook import in_notebook
from rlkit.report.series import History, binned, limit_of, limited

POINTS = 1000

Target = str | os.PathLike[str] | None


def open_axes(panels: int, ax: Any, path: Target) -> list[Any]:
    """The caller's axes, or those of a new figure."""
    import_extra("matplotlib", "plot")
    from rlkit.report import figures

    if ax is None:
        return figures.new_figure(panels, show=path is None or in_notebook()).axes
    axes = list(np.ravel(ax))
    if len(axes) != panels:
        raise InputError(f"ax must hold {panels} axes, one for each panel, got {len(axes)}")
    return axes


def labelled(panels: Sequence[Any]) -> list[Any]:
    """One line for each label and colour, with those that were drawn there before."""
    lines = (x for panel in panels for x in panel.lines if not x.get_label().startswith("_child"))
    return list({(x.get_label(), str(x.get_color())): x for x in lines}.values())


def add_legend(panels: Sequence[Any], ax: Any) -> None:
    """Outside the data: below a new figure's several panels, and otherwise to the right."""
    lines = labelled(panels)
    labels, figure = [line.get_label() for line in lines], panels[0].figure
    style: dict[str, Any] = {"fontsize": "small", "frameon": False}
    if ax is None and len(figure.axes) > 1:
        columns = int(12 * figure.get_figwidth()) // (8 + max(map(len, labels)))
        place = {"loc": "outside lower center", "ncols": max(min(columns, len(lines)), 1)}
        legend = figure.legend(lines, labels, **place, **style)
    else:
        legend = panels[-1].legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), **style)
    for text in legend.texts:
        text.set_parse_math(False)


def draw_limit(panel: Any, history: History, metric: str, colour: Any) -> bool:
    """A dashed line, if the metric has a limit."""
    if has_limit := metric in limited(history):
        panel.plot(*binned(history, limit_of(metric), POINTS)[:2], "--", color=colour, lw=1)
    return has_limit


def finish_curves(panel: Any, metric: str) -> None:
    """Name the axes of a panel of learning curves."""
    from matplotlib.ticker import EngFormatter

    panel.set_xlabel("steps")
    panel.set_ylabel(words(metric), parse_math=False)
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.grid(alpha=0.25)
    if not any(len(line.get_xdata()) for line in panel.lines):
        panel.text(0.5, 0.5, "no values yet", ha="center", transform=panel.transAxes)


def finish(axes: Sequence[Any], path: Target) -> Any:
    """The figure, saved if there is a path."""
    from rlkit.report import figures

    figure = axes[0].get_figure(root=True)
    if path is not None:
        figures.save(figure, path)
    return figure


def words(metric: str) -> str:
    return metric.replace("_", " ")
