"""What every figure shares: its panels, its legend, and its file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit.errors import InputError, import_extra
from rlkit.report.notebook import in_notebook

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

FigurePath = str | os.PathLike[str] | None


def open_panels(count: int, ax: Any, path: FigurePath) -> list[Axes]:
    """The `count` Matplotlib axes that the caller gave as `ax`, or else those of a new figure."""
    import_extra("matplotlib", "plot")
    from rlkit.report import figures

    if ax is None:
        ax = figures.new_figure(count, show=path is None or in_notebook()).axes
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


def label_axes(panel: Axes, across: str, up: str) -> None:
    """Name a panel's axes, and give it a grid. A dollar sign in a name starts no formula."""
    panel.set_xlabel(across, parse_math=False)
    panel.set_ylabel(up, parse_math=False)
    panel.grid(alpha=0.25)


def finish_figure(panels: Sequence[Axes], ax: Any, path: FigurePath) -> Figure:
    """Add the panels' legend, and return their figure.

    It is saved to exactly `path`, in its suffix's format or as PNG.
    """
    figure: Any = panels[0].get_figure(root=True)
    lines = legend_lines(panels)
    labels = [str(line.get_label()) for line in lines]
    style: dict[str, Any] = {"fontsize": "small", "frameon": False}
    if ax is None:
        legend = figure.legend(lines, labels, loc="outside right upper", **style)
    else:
        legend = panels[-1].legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), **style)
    for text in legend.texts:
        text.set_parse_math(False)
    if path is not None:
        path = Path(path).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, format=path.suffix[1:] or "png", dpi=120)
    return figure
