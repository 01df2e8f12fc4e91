"""The result of a sweep: its runs, with the tables and figures that compare them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from rlkit import storage
from rlkit.errors import InputError
from rlkit.report import Comparison, comparison_plots
from rlkit.report.axes import FigurePath
from rlkit.training.run import PathLike, Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Unloaded(Protocol):
    """A run on disk, of which only the history and the ending have been read."""

    history: dict[str, np.ndarray]
    stopped: str | None

    def load(self) -> Run:
        """Read the whole run."""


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
        runs: Sequence[Sequence[Run | Unloaded | None]],
        directory: Path | None = None,
        *,
        updates: Sequence[int | None] | None = None,
        errors: Mapping[tuple[int, int], str] | None = None,
    ) -> None:
        self.directory = directory
        self.errors = dict(errors or {})
        self._runs = runs
        self._updates = updates or [None] * len(configs)
        histories = []
        endings = np.empty((len(configs), len(seeds)), object)
        for index, (row, length) in enumerate(zip(runs, self._updates, strict=True)):
            histories.append([_history_up_to(run, length) for run in row])
            endings[index] = [_ending(run, length) for run in row]
        for place in self.errors:
            endings[place] = "failed"
        super().__init__(configs, seeds, histories, endings)

    @classmethod
    def of_rows(cls, rows: Sequence[tuple[Sweep, int]], directory: Path | None = None) -> Sweep:
        """Join configurations of sweeps with the same seeds, each given by its sweep and index."""
        configs, runs, updates, errors = [], [], [], {}
        for new_index, (sweep, index) in enumerate(rows):
            configs.append(sweep.configs[index])
            runs.append(sweep._runs[index])  # noqa: SLF001 (of this same class)
            updates.append(sweep._updates[index])  # noqa: SLF001
            for (config_index, seed_index), text in sweep.errors.items():
                if config_index == index:
                    errors[new_index, seed_index] = text
        first_sweep, _ = rows[0]
        return cls(configs, first_sweep.seeds, runs, directory, updates=updates, errors=errors)

    def run(self, config_index: int, seed_index: int = 0) -> Run:
        """One run, by its indices in `configs` and `seeds`."""
        if config_index >= len(self.configs) or seed_index >= len(self.seeds):
            raise IndexError(f"config_index and seed_index must be below {self.endings.shape}")
        run = self._runs[config_index][seed_index]
        if run is None:
            reason = self.errors.get((config_index, seed_index), "the sweep was interrupted")
            raise InputError(f"run ({config_index}, {seed_index}) has no result: {reason}")
        return run.load() if hasattr(run, "load") else run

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


def _history_up_to(run: Run | Unloaded | None, updates: int | None) -> dict[str, np.ndarray]:
    """A run's history, cut so that one that was taken further counts at the sweep's length."""
    if run is None:
        return {}
    return {name: column[:updates] for name, column in run.history.items()}


def _ending(run: Run | Unloaded | None, updates: int | None) -> str:
    """How a run's first `updates` ended, in the words of `Comparison`."""
    if run is None:
        return "unfinished"
    is_whole = updates is not None and len(run.history["step"]) >= updates
    if is_whole or not run.stopped or run.stopped in ("callback", "stop_at"):
        return "finished"
    return run.stopped if run.stopped in ("diverged", "failed") else "unfinished"
