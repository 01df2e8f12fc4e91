"""Successive halving: trials train in stages, and only the best go on to the next."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.storage import RunFolder
from rlkit.storage.record import Record, write_json
from rlkit.training.spec import RunSpec
from rlkit.training.sweeps.grid import Config
from rlkit.training.sweeps.launcher import Controls, Launcher
from rlkit.training.sweeps.result import Member, Sweep
from rlkit.training.sweeps.space import Proposer, told_score
from rlkit.training.sweeps.specs import SpecMaker

_ROUND = 8  # trials that are proposed together


class Halving:
    """The trials of a search so far, and the latest stage that each has reached.

    Args:
        record: The content of `tune.json`, with the decisions that a resumed search has made.
        folder: The search's.
        maker: Gives each configuration its run.
        controls: Where and how the runs train.
    """

    def __init__(
        self, record: Record, folder: RunFolder, maker: SpecMaker, controls: Controls
    ) -> None:
        self._record = record
        self._folder = folder
        self._maker = maker
        self._controls = controls
        self._idle_steps = record["rules"]["idle_steps"]
        self._to_repeat = list(record["decisions"])
        self._members: dict[int, list[Member]] = {}  # by trial, as far as it has gone
        self.configs: list[Config] = []
        self.specs: list[RunSpec] = []

    def search(self, proposer: Proposer) -> list[int]:
        """Train the trials and rank them, best first. Repeating it finds each stage on disk."""
        rungs, reduction = self._record["rungs"], self._record["reduction"]
        alive = list(range(proposer.trials))
        for start in alive[::_ROUND]:
            new = alive[start : start + _ROUND]
            self.configs += [proposer.ask() for _ in new]
            self.specs += self._maker.specs(self.configs[start:])
            self._train(new, divisor=reduction ** (rungs - 1))
            proposer.tell(new, self._decided(_told_scores(self.joined(new))))
        dropped: list[int] = []
        for rung in reversed(range(rungs - 1)):
            ranked, have_scores = self._decided(self._ranked(alive))
            kept = math.ceil(len(alive) / reduction) if have_scores else len(alive)
            alive = sorted(ranked[:kept])
            dropped = ranked[kept:] + dropped
            self._train(alive, divisor=reduction**rung)
        self.joined(alive).best()  # raises if no episode has ended, and warns of a broken limit
        finalists, _ = self._decided(self._ranked(alive))
        return finalists + dropped

    def joined(self, trials: Sequence[int], directory: Path | None = None) -> Sweep:
        """These trials as one sweep, each as far as it went."""
        configs = [self.configs[trial] for trial in trials]
        members = [self._members[trial] for trial in trials]
        return Sweep(configs, self._record["seeds"], members, directory)

    def _decided(self, outcome: Any) -> Any:
        """What this step found the first time. A failed run may succeed when the search resumes."""
        if self._to_repeat:
            return self._to_repeat.pop(0)
        self._record["decisions"].append(outcome)
        write_json(self._folder, self._record)
        return outcome

    def _train(self, trials: list[int], divisor: int) -> None:
        """Take these trials to a share of the steps that count. Their schedules span the whole."""
        specs = []
        for trial in trials:
            spec = self.specs[trial]
            idle = min(self._idle_steps, spec.options.steps)
            steps = idle + math.ceil((spec.options.steps - idle) / divisor)
            specs.append(spec.with_options(steps=steps, save_buffer=True))

        def folder_of(row: int, seed: int) -> Path:
            return self._folder.path / f"trials/{trials[row]}-{seed}"

        launcher = Launcher(self._controls, specs, self._record["seeds"], folder_of)
        configs = [self.configs[trial] for trial in trials]
        members = launcher.train(configs, may_all_fail=bool(self._members))
        self._members.update(zip(trials, members, strict=True))
        if self._controls.stop or self.joined(trials).unfinished.any():
            raise KeyboardInterrupt

    def _ranked(self, trials: list[int]) -> tuple[list[int], bool]:
        """The trials, best first; and whether each has ended an episode since it began to learn."""
        stage = self.joined(trials)
        ended = (stage.history["episodes"] > 0) & (stage.history["step"] > self._idle_steps)
        have_scores = ended.any(-1)[stage.finished]
        ranked = [trials[row] for row in stage.ranking()]
        return ranked, bool(have_scores.size and have_scores.all())


def _told_scores(stage: Sweep) -> list[float | None]:
    """What the sampler hears of each trial: None if it diverged, failed or has no score."""
    means = stage.means()
    is_scored = stage.finished.all(1) & np.isfinite(means)
    scores = map(told_score, means.tolist(), stage.excess.tolist())
    return [score if scored else None for score, scored in zip(scores, is_scored, strict=True)]
