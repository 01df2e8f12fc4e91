"""The result of a sweep: its runs, with the tables and figures that compare them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlkit import storage
from rlkit.errors import InputError
from rlkit.report import Comparison, comparison_plots
from rlkit.report.axes import FigurePath
from rlkit.training.run import PathLike, Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Member(NamedTuple):
    """One run of a sweep. By default it is one that has not begun.

    Attributes:
        history: Up to the sweep's length, though the run may have been taken further.
        ending: In the words of `Comparison`.
        run: The run, or a function that loads it, or None if there is none.
        failure: Why it diverged, or the traceback if it failed.
    """

    history: Mapping[str, np.ndarray] = {}
    ending: str = "unfinished"
    run: Run | Callable[[], Run] | None = None
    failure: str = ""


Members = list[list[Member]]  # `[configs][seeds]`


class Sweep(Comparison):
    """The runs of every configuration with every seed.

    It is a `rlkit.report.Comparison`, from which it has `table`, `summary`, `frame`,
    `across_tasks`, `best`, `scores`, `history`, `diverged` and the like.

    Attributes:
        configs: A dict per configuration.
        seeds: The seeds of each.
        directory: Where the sweep is saved, or None.
        errors: The traceback of each run that failed, by its indices in `configs` and `seeds`.
    """

    def __init__(
        self,
        configs: Sequence[dict[str, Any]],
        seeds: Sequence[int],
        members: Members,
        directory: Path | None = None,
    ) -> None:
        histories = [[member.history for member in row] for row in members]
        endings = np.array([[member.ending for member in row] for row in members])
        super().__init__(configs, seeds, histories, endings)
        self._members = members
        self.directory = directory
        self.errors = {(i, j): members[i][j].failure for i, j in np.argwhere(self.failed).tolist()}

    def run(self, config_index: int, seed_index: int = 0) -> Run:
        """One run, by its indices in `configs` and `seeds`."""
        if config_index >= len(self.configs) or seed_index >= len(self.seeds):
            raise IndexError(f"config_index and seed_index must be below {self.endings.shape}")
        member = self._members[config_index][seed_index]
        if member.run is None:
            reason = member.failure or "the sweep was interrupted"
            raise InputError(f"run ({config_index}, {seed_index}) has no result: {reason}")
        return member.run() if callable(member.run) else member.run

    def to_csv(
        self, path: PathLike, metric: str = "episode_return", *, across_tasks: bool = False
    ) -> Path:
        """Write either table, with no cell that a spreadsheet would run, and return the path."""
        rows = self._task_rows(metric) if across_tasks else self.rows(metric)
        return storage.write_table(path, rows)

    def plot(
        self,
        metric: str | Sequence[str] = "episode_return",
        *,
        against: str | None = None,
        ax: Any = None,
        path: FigurePath = None,
    ) -> Figure:
        """Draw the curves with intervals, and return the figure.

        Each task, or else each value of the last axis, gets a panel. Two axes add a heat map, and
        a search adds the score against each setting. One `ax` gets all the curves. A curve leaves
        out the seeds that diverged, unless all did, and its label counts them.

        With `against`, such as "episode_cost", it draws each run's score against that one.
        """
        return comparison_plots.plot_comparison(self, metric, against, ax, path)

    def plot_search(
        self, ranking: Sequence[int], *, ax: Any = None, path: FigurePath = None
    ) -> Figure:
        """Draw the returns, and the final return against each setting; return the figure.

        `ranking` holds indices in `configs`, best first. The first ten of them get a colour.
        """
        return comparison_plots.plot_search(self, "episode_return", ranking, ax, path)
