"""What every figure shares: its panels, its legend, and its file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit.errors import InputError, import_extra
from rlkit.report.notebook import in_notebook
from rlkit.report.series import History, binned, limit_of, limited

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.typing import ColorType

POINTS = 1000  # the most that the curve of one run has

FigurePath = str | os.PathLike[str] | None


def open_panels(count: int, ax: Any, path: FigurePath) -> list[Axes]:
    """The `count` Matplotlib axes that the caller gave as `ax`, or else those of a new figure."""
    import_extra("matplotlib", "plot")
    from rlkit.report import figures

    if ax is None:
        return figures.new_figure(count, show=path is None or in_notebook()).axes
    panels = list(np.ravel(ax))
    if len(panels) != count:
        raise InputError(f"ax must hold {count} axes, one for each panel, got {len(panels)}")
    return panels


def legend_lines(panels: Sequence[Axes]) -> list[Line2D]:
    """One line for each label and colour in the panels, whoever drew it."""
    lines = {}
    for panel in panels:
        for line in panel.lines:
            label = str(line.get_label())
            if not label.startswith("_child"):  # what Matplotlib calls a line without a label
                lines[label, str(line.get_color())] = line
    return list(lines.values())


def add_legend(panels: Sequence[Axes], ax: Any) -> None:
    """Put a legend below a new figure's several panels, and otherwise right of the last panel."""
    lines = legend_lines(panels)
    labels = [str(line.get_label()) for line in lines]
    figure = figure_of(panels[0])
    style: dict[str, Any] = {"fontsize": "small", "frameon": False}
    if ax is None and len(figure.axes) > 1:
        characters = int(12 * figure.get_figwidth())
        column_width = 8 + max(map(len, labels))
        columns = max(min(characters // column_width, len(lines)), 1)
        legend = figure.legend(lines, labels, loc="outside lower center", ncols=columns, **style)
    else:
        legend = panels[-1].legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), **style)
    for text in legend.texts:
        text.set_parse_math(False)


def draw_limit(panel: Axes, history: History, metric: str, colour: ColorType) -> None:
    """Draw the metric's limit as a dashed line, if it has one."""
    if metric in limited(history):
        limit = binned(history, limit_of(metric), POINTS)
        panel.plot(limit.steps, limit.means, "--", color=colour, linewidth=1)


def label_axes(panel: Axes, across: str, up: str) -> None:
    """Name a panel's axes, and give it a grid. A dollar sign in a name starts no formula."""
    panel.set_xlabel(across, parse_math=False)
    panel.set_ylabel(up, parse_math=False)
    panel.grid(alpha=0.25)


def finish_curves(panel: Axes, metric: str) -> None:
    """Label a panel of learning curves, and say so if it is empty."""
    from matplotlib.ticker import EngFormatter

    label_axes(panel, "steps", words(metric))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    if not any(np.size(line.get_xdata()) for line in panel.lines):
        panel.text(0.5, 0.5, "no values yet", ha="center", transform=panel.transAxes)


def figure_of(panel: Axes) -> Figure:
    """The whole figure that a panel is in, even if it is in a subfigure."""
    figure = panel.get_figure(root=True)
    assert figure is not None
    return figure


def finish_figure(panel: Axes, path: FigurePath) -> Figure:
    """Return the panel's figure. Save it to exactly `path`, in its suffix's format or as PNG."""
    figure = figure_of(panel)
    if path is not None:
        path = Path(path).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, format=path.suffix[1:] or "png", dpi=120)
    return figure


def words(metric: str) -> str:
    """A column's name as the label of an axis."""
    return metric.replace("_", " ")
