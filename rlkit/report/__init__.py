"""Progress, plots, summaries, statistics and videos, from NumPy data.

A history is a dict of name -> array with a row per update. Matplotlib, pandas, SciPy and FFmpeg
load on first use.
"""

from rlkit.report.comparisons import (
    Colour,
    Curve,
    HeatMap,
    Panel,
    Scatter,
    plot_sweep,
    plot_trade_off,
)
from rlkit.report.plots import plot_histories
from rlkit.report.progress import Progress, check_progress
from rlkit.report.series import check_metric, final_score, is_broken, limit_of, limited
from rlkit.report.statistics import (
    bootstrap_interval,
    improvement,
    interquartile_mean,
    iqm_interval,
    mean_interval,
    stratified_iqm,
)
from rlkit.report.summaries import describe_value, run_html, table_html, table_text
from rlkit.report.video import write_video
from rlkit.storage.files import shown_path

__all__ = [
    "Colour",
    "Curve",
    "HeatMap",
    "Panel",
    "Progress",
    "Scatter",
    "bootstrap_interval",
    "check_metric",
    "check_progress",
    "describe_value",
    "final_score",
    "improvement",
    "interquartile_mean",
    "iqm_interval",
    "is_broken",
    "limit_of",
    "limited",
    "mean_interval",
    "plot_histories",
    "plot_sweep",
    "plot_trade_off",
    "run_html",
    "shown_path",
    "stratified_iqm",
    "table_html",
    "table_text",
    "write_video",
]
