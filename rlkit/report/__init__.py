"""Progress, plots, summaries, statistics and videos, from NumPy data.

A history is a dict of name -> array with a row per update. Matplotlib, pandas, SciPy and FFmpeg
load on first use.
"""

from rlkit.files import shown_path
from rlkit.report.plots import HeatMap, plot_histories, plot_sweep, plot_trade_off
from rlkit.report.progress import Progress, check_progress
from rlkit.report.series import check_metric, final_score, limit_of, limited
from rlkit.report.statistics import bootstrap_interval, interquartile_mean, mean_interval
from rlkit.report.summaries import describe_value, run_html, table_html, table_text
from rlkit.report.video import write_video

__all__ = [
    "HeatMap",
    "Progress",
    "bootstrap_interval",
    "check_metric",
    "check_progress",
    "describe_value",
    "final_score",
    "interquartile_mean",
    "limit_of",
    "limited",
    "mean_interval",
    "plot_histories",
    "plot_sweep",
    "plot_trade_off",
    "run_html",
    "shown_path",
    "table_html",
    "table_text",
    "write_video",
]
