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
_MARGIN = 70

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
    rows = "".join(
        f'<tr><th style="text-align:left">{html.escape(str(name))}</th>'
        f'<td style="text-align:left">{html.escape(str(value))}</td></tr>'
        for name, value in facts.items()
    )
    return (
        f"<div><strong>{html.escape(title)}</strong>"
        '<div style="display:flex;flex-wrap:wrap;gap:2em;align-items:center">'
        f"<table>{rows}</table>{_curve_svg(history)}</div></div>"
    )


def _curve_svg(history: History) -> str:
    if "episode_return" not in history:
        return ""
    curve = binned(history, "episode_return", 100)
    steps = curve.steps
    values = curve.means
    if len(steps) < 2:
        return ""
    xs = _MARGIN + _WIDTH * steps / max(steps[-1], 1)
    ys = 10 + _HEIGHT * (values.max() - values) / (np.ptp(values) or 1)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    labels = (
        (_MARGIN - 6, 14, f"{values.max():.4g}"),
        (_MARGIN - 6, _HEIGHT + 14, f"{values.min():.4g}" if np.ptp(values) else ""),
        (_MARGIN + _WIDTH, _HEIGHT + 28, f"episode return over {steps[-1]:,.0f} steps"),
    )
    texts = "".join(f'<text x="{x}" y="{y}">{text}</text>' for x, y, text in labels)
    return (
        f'<svg width="{_MARGIN + _WIDTH + 4}" height="{_HEIGHT + 34}" role="img" font-size="11" '
        'text-anchor="end" fill="currentColor" aria-label="learning curve">'
        f'<polyline points="{points}" fill="none" stroke="#1f77b4" stroke-width="1.5"/>'
        f"{texts}</svg>"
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
