"""Matplotlib figures that a notebook shows once. Importing this needs the extra `plot`."""

import importlib
import io
import math
import sys

import matplotlib.figure


class Figure(matplotlib.figure.Figure):
    """A figure that leaves pyplot when it is displayed.

    A notebook displays a cell's last value and then every figure that pyplot holds, so a plain
    figure that is returned appears twice.
    """

    def _ipython_display_(self) -> None:
        content = {"image/png": as_png(self), "text/plain": repr(self)}
        importlib.import_module("IPython.display").display(content, raw=True)
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot and "inline" in pyplot.get_backend():
            pyplot.close(self)


def new_figure(panels: int, show: bool) -> matplotlib.figure.Figure:
    """A figure with a grid of axes. With `show`, pyplot manages it, as `pyplot.show` needs."""
    columns = 2 if panels == 4 else min(panels, 3)
    rows = math.ceil(panels / columns)
    width = 5 + 4 * columns  # with room for the legend
    height = 4 if rows == 1 else 3 * rows
    if show:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=(width, height), layout="constrained", FigureClass=Figure)
    else:
        figure = Figure(figsize=(width, height), layout="constrained")
    for index in range(panels):
        figure.add_subplot(rows, columns, index + 1)
    return figure


def as_png(figure: matplotlib.figure.Figure) -> bytes:
    """The figure as a PNG file's content."""
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return content.getvalue()
