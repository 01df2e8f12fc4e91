"""Draw docs/mujoco.png from the saved MuJoCo results. Usage: python -m benchmarks.curves."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.cases import GROUPS, saved
from benchmarks.results import ROOT

COLOURS = {"trpo": "C0", "ppo": "C1"}


def main() -> None:
    cases = [case for case in GROUPS["mujoco"] if case.command.split()[0] in COLOURS]
    measured = {case.command: saved("mujoco", case) for case in cases}
    tasks = list(dict.fromkeys(command.split()[1] for command in measured))
    figure = Figure(figsize=(12, 2.8), layout="constrained")
    axes = dict(zip(tasks, figure.subplots(1, len(tasks), squeeze=False)[0], strict=True))
    for command, runs in measured.items():
        algorithm, task = command.split()[:2]
        ax, colour, length = axes[task], COLOURS[algorithm], runs[0]["steps"] / 1e6
        curves = np.array([run["curve"] for run in runs], float)
        steps = (np.arange(curves.shape[1]) + 0.5) * length / curves.shape[1]
        ax.plot(steps, curves.mean(0), color=colour, label=algorithm.upper())
        ax.fill_between(steps, curves.min(0), curves.max(0), color=colour, alpha=0.2, linewidth=0)
        ax.plot([length] * len(runs), [run["score"] for run in runs], ".", color=colour)
        ax.set(title=task, xlabel="million steps")
        ax.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("return")
    figure.axes[0].legend(frameon=False, loc="lower right")
    figure.savefig(ROOT / "docs" / "mujoco.png", dpi=100)


if __name__ == "__main__":
    main()
