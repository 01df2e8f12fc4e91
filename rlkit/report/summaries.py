"""Runs and tables as HTML and plain text. Nothing here needs an extra."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlkit.report.series import History, binned

_LONGEST_LABEL = 60
_WIDTH, _HEIGHT, _MARGIN = 300, 90, 70

Rows = Sequence[Mapping[str, Any]]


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
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST_LABEL and " at 0x" not in text else type(value).__name__


def run_html(title: str, facts: Mapping[str, Any], history: History) -> str:
    """A title, a table of facts and a small learning curve."""
    rows = "".join(
        f'<tr><th style="text-align:left">{html.escape(str(name))}</th>'
        f'<td style="text-align:left">{html.escape(str(value))}</td></tr>'
        for name, value in facts.items()
    )
    return (
        f"<div><strong>{html.escape(title)}</strong>"
        '<div style="display:flex;flex-wrap:wrap;gap:2em;align-items:center">'
        f"<table>{rows}</table>{_curve(history)}</div></div>"
    )


def _curve(history: History) -> str:
    if "episode_return" not in history:
        return ""
    steps, values, weights = binned(history, "episode_return", 100)
    steps, values = steps[weights > 0], values[weights > 0]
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
    return (
        f'<svg width="{_MARGIN + _WIDTH + 4}" height="{_HEIGHT + 34}" role="img" font-size="11" '
        'text-anchor="end" fill="currentColor" aria-label="learning curve">'
        f'<polyline points="{points}" fill="none" stroke="#1f77b4" stroke-width="1.5"/>'
        + "".join(f'<text x="{x}" y="{y}">{text}</text>' for x, y, text in labels)
        + "</svg>"
    )


def table_html(title: str, rows: Rows) -> str:
    """A title, and a table with the keys of the first row as its columns."""
    lines = (
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
        for cells, tag in zip(_cells(rows), ["th"] + ["td"] * len(rows), strict=True)
    )
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f"<div><strong>{html.escape(title)}</strong><table>{body}</table></div>"


def table_text(rows: Rows) -> str:
    """The same table in aligned columns."""
    cells = _cells(rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in cells)


def _cells(rows: Rows) -> list[list[str]]:
    names = list(rows[0]) if rows else []
    return [list(map(str, names)), *([describe_value(row[n]) for n in names] for row in rows)]
