"""Matplotlib figures that a notebook shows once. Importing this needs the extra `plot`."""

import importlib
import io
import math
import os
import sys
from pathlib import Path
from typing import Any

import matplotlib.figure


class Figure(matplotlib.figure.Figure):
    """A figure that leaves pyplot when it is displayed.

    A notebook displays a cell's last value and then every figure that pyplot holds, so a plain
    figure that is returned appears twice.
    """

    def _ipython_display_(self) -> None:
        content = {"image/png": as_png(self), "text/plain": repr(self)}
        importlib.import_module("IPython.display").display(content, raw=True)
        if (pyplot := sys.modules.get("matplotlib.pyplot")) and "inline" in pyplot.get_backend():
            pyplot.close(self)


def new_figure(panels: int, show: bool) -> Any:
    """A figure with a grid of axes. With `show`, pyplot manages it, as `pyplot.show` needs."""
    columns = 2 if panels == 4 else min(panels, 3)
    rows = math.ceil(panels / columns)
    size = (
        (7, 4) if panels == 1 else (12 if columns == 2 else 14, 4 * rows if rows < 2 else 3 * rows)
    )
    if show:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=size, layout="constrained", FigureClass=Figure)
    else:
        figure = Figure(figsize=size, layout="constrained")
    for index in range(panels):
        figure.add_subplot(rows, columns, index + 1)
    return figure


def as_png(figure: Any) -> bytes:
    """The figure as a PNG file's content."""
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return content.getvalue()


def save(figure: Any, path: str | os.PathLike[str]) -> None:
    """Write the figure to exactly `path`, in the format of its suffix, or else as PNG."""
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, format=path.suffix[1:] or "png", dpi=120)
