"""Everything that people look at: progress, plots, tables, statistics and videos.

It works on NumPy data. A history maps a column's name to an array with a row per update.
Matplotlib, pandas, SciPy and FFmpeg load on first use.
"""

from rlkit.report.comparison import Comparison
from rlkit.report.curves import plot_histories
from rlkit.report.findings import Finding, diagnose
from rlkit.report.labels import Labels
from rlkit.report.progress import Progress, check_progress
from rlkit.report.series import final_score, is_broken
from rlkit.report.statistics import interquartile_mean, iqm_interval, mean_interval, stratified_iqm
from rlkit.report.summaries import describe_value, run_html, shown_path
from rlkit.report.video import write_video

__all__ = [
    "Comparison",
    "Finding",
    "Labels",
    "Progress",
    "check_progress",
    "describe_value",
    "diagnose",
    "final_score",
    "interquartile_mean",
    "iqm_interval",
    "is_broken",
    "mean_interval",
    "plot_histories",
    "run_html",
    "shown_path",
    "stratified_iqm",
    "write_video",
]
