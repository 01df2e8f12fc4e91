"""Values, runs and tables as HTML and plain text. Nothing here needs an extra."""

import html
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.report.series import History, binned

_LONGEST_LABEL = 60
# Of the small learning curve, in pixels.
_WIDTH = 300
_HEIGHT = 90

Row = dict[str, Any]  # a table's cells by the names of their columns


def describe_value(value: Any) -> str:
    """A setting's value as a short label: a function by its name, and a module on one line."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(describe_value, value))})"
    name = getattr(value, "__name__", None)
    if isinstance(name, str):
        return name
    text = " ".join(str(value).split())
    is_readable = len(text) <= _LONGEST_LABEL and " at 0x" not in text
    return text if is_readable else type(value).__name__


def shown_path(path: Path) -> Path:
    """`path` from the working directory, if it lies inside that."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def run_html(title: str, facts: Mapping[str, Any], history: History) -> str:
    """A run as HTML: a title, a table of facts and a small learning curve."""
    row = {name: str(value) for name, value in facts.items()}
    return f"<div>{table_html(title, [row])}{_curve_svg(history)}</div>"


def _curve_svg(history: History) -> str:
    steps, returns = binned(history, "episode_return", 100)
    if len(steps) < 2:
        return ""
    low = returns.min()
    high = returns.max()
    xs = np.interp(steps, (0, steps[-1]), (0, _WIDTH))
    ys = np.interp(returns, (low, high), (_HEIGHT, 0))
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    return (
        f'<div><svg width="{_WIDTH}" height="{_HEIGHT}" overflow="visible" role="img" '
        f'aria-label="learning curve"><polyline points="{points}" fill="none" stroke="#1f77b4" '
        f'stroke-width="1.5"/></svg><br/><small>episode return, between {low:.4g} and {high:.4g}'
        "</small></div>"
    )


def table_html(title: str, rows: Sequence[Row]) -> str:
    """A title and a table as HTML. The keys of the first row name the columns."""
    body = ""
    for index, cells in enumerate(_cells(rows)):
        tag = "th" if index == 0 else "td"
        line = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
        body += f"<tr>{line}</tr>"
    return f"<div><strong>{html.escape(title)}</strong><table>{body}</table></div>"


def table_text(rows: Sequence[Row]) -> str:
    """A table as text in aligned columns. The keys of the first row name them."""
    cells = _cells(rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in cells)


def _cells(rows: Sequence[Row]) -> list[list[str]]:
    """A table's text, line by line, beginning with the names of the columns."""
    names = list(rows[0]) if rows else []
    lines = [[describe_value(row[name]) for name in names] for row in rows]
    return [names, *lines]
