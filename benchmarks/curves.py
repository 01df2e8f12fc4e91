"""Draw docs/mujoco.png from the saved MuJoCo results. Usage: python -m benchmarks.curves."""

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from benchmarks.learning import GROUPS, saved
from benchmarks.results import ROOT


def main() -> None:
    figure = Figure(figsize=(12, 3), layout="constrained")
    for ax, case in zip(figure.subplots(1, 4), GROUPS["mujoco"], strict=True):
        runs = [result for result in saved("mujoco") if result["command"] == case.command]
        curves = np.array([run["curve"] for run in runs], float)
        length = runs[0]["steps"] / 1e6
        steps = (np.arange(curves.shape[1]) + 0.5) * length / curves.shape[1]
        interval = stats.bootstrap(
            (curves,), np.mean, method="percentile", rng=0
        ).confidence_interval
        ax.plot(steps, curves.mean(0), label="training episodes")
        ax.fill_between(steps, *interval, alpha=0.25, label="95% bootstrap interval")
        scores = [run["score"] for run in runs]
        ax.plot([length] * len(runs), scores, "o", color="C1", markersize=4, label="final policies")
        ax.axhline(case.target, color="gray", linestyle=":", label="ChainerRL (v2 tasks)")
        ax.set(title=case.command.split()[1], xlabel="million steps")
        ax.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("return")
    figure.axes[0].legend(frameon=False, fontsize=8, loc="lower right")
    figure.savefig(ROOT / "docs" / "mujoco.png", dpi=100)


if __name__ == "__main__":
    main()
