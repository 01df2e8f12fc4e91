"""`tune`: a search with successive halving, whose winner is scored on fresh seeds."""

import contextlib
import dataclasses
import functools
import inspect
import math
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlkit import envs, report, storage
from rlkit.algorithms import Algorithm
from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputError, import_extra
from rlkit.hyperparameters import check_count, check_flag
from rlkit.networks.description import described_settings
from rlkit.runtime.interrupts import StopRequest
from rlkit.storage import record as records
from rlkit.storage.search import open_search, read_search, write_search
from rlkit.storage.sweep import search_folder
from rlkit.training.job import Job
from rlkit.training.keys import check_seed
from rlkit.training.naming import CONDUCT, SHAPE
from rlkit.training.options import DEFAULT
from rlkit.training.run import PathLike
from rlkit.training.sweeps.api import read_arguments, run_sweep, sweep
from rlkit.training.sweeps.executors import opened
from rlkit.training.sweeps.grid import Variant, expand_grid
from rlkit.training.sweeps.result import Sweep
from rlkit.training.sweeps.schedule import Means, Schedule
from rlkit.training.sweeps.space import (
    Proposer,
    check_space,
    corners,
    count_configurations,
    told_score,
)
from rlkit.training.sweeps.variants import Request

_ROUND = 8  # trials that are proposed together


@dataclasses.dataclass(repr=False)
class Tuning:
    """The result of `tune`.

    Attributes:
        search: Every trial, as far as it went. Scores at different lengths do not compare.
        ranking: The trials' places in `search.configs`: those that went furthest, best first.
        test: The winner on the fresh seeds.
        directory: Where the search is saved, or None.
    """

    search: Sweep
    ranking: list[int]
    test: Sweep
    directory: Path | None = None
    _owner: Any = None  # of the trials' temporary folder, which holds their replay buffers

    @property
    def best(self) -> dict[str, Any]:
        """The winning configuration."""
        return dict(self.test.configs[0])

    @property
    def test_scores(self) -> np.ndarray:
        """Its score on each fresh seed. Report these: its score in the search won by luck too."""
        return self.test.scores()[0]

    @property
    def steps_used(self) -> int:
        """By the search, without the fresh seeds."""
        return int(self._steps.sum())

    def table(self) -> Any:
        """A pandas frame of the trials in the order of `ranking`, with each one's `steps`."""
        return import_extra("pandas", "plot").DataFrame(self._rows())

    def to_csv(self, path: PathLike) -> Path:
        """Write the table, and return the path."""
        return storage.write_table(path, self._rows())

    def plot(self, *, ax: Any = None, path: Any = None) -> Any:
        """Draw the curves, and the last score against each setting; return the figure."""
        steps = self._steps.max(1)
        finalists = int((steps > 0.75 * steps[self.ranking[0]]).sum())
        return self.search.plot_search(self.ranking[:finalists], ax=ax, path=path)

    def __repr__(self) -> str:
        best = envs.redacted(self.best)
        settings = ", ".join(f"{k}={report.describe_value(x)}" for k, x in best.items())
        scores = ", ".join(f"{score:.4g}" for score in self.test_scores)
        counts = {"diverged": self.test.diverged.sum(), "failed": self.test.failed.sum()}
        scores += "".join(f"; {count} {name}" for name, count in counts.items() if count)
        return (
            f"best of {len(self.ranking)} trials, in {self.steps_used:,} steps: {settings}\n"
            f"score on fresh seeds: {self.test_scores.mean():.4g} ({scores})"
        )

    def _rows(self) -> list[dict[str, Any]]:
        rows = zip(self.ranking, self.search.rows(order=self.ranking), strict=True)
        return [{"trial": i, "steps": int(self._steps[i].max()), **row} for i, row in rows]

    @functools.cached_property
    def _steps(self) -> np.ndarray:
        return np.nan_to_num(self.search.history["step"]).max(-1, initial=0).astype(np.int64)


def tune(
    algo: Algorithm | str,
    env: Any,
    space: dict[str, Any],
    *,
    steps: int | None = None,
    trials: int = 32,
    seeds: int | Sequence[int] = 3,
    test_seeds: int | Sequence[int] = 5,
    rungs: int = 3,
    reduction: int = 3,
    sampler_seed: int = 0,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    **options: Any,
) -> Tuning:
    """Search for the settings with the best final return. It needs the extra `tune`.

    Args:
        algo: As in `sweep`.
        env: As in `sweep`.
        space: By the keys of a sweep's grid: `(low, high)` or `(low, high, "log")` for a range,
            and a list for a choice.
        steps: Of a run that reaches the last rung.
        trials: How many configurations to try, if the space has so many. None is tried twice.
        seeds: Of each trial: a count, for 0 to n - 1, or a list.
        test_seeds: For the winner: a count, for those that follow the largest seed, or a list.
        rungs: Stages of successive halving. With 1, every trial trains in full.
        reduction: One in so many trials advances to the next rung, which is so many times as long.
        sampler_seed: Decides the proposals.
        out: A folder, for the trials, the fresh seeds and the winner's config, `best.toml`.
        resume: If `out` holds this same search, resume it.
        progress: Show a bar for each stage.
        **options: The other arguments of `sweep`, such as `num_envs` or `executor`.

    Raises:
        KeyboardInterrupt: After Ctrl-C, once the runs are saved. `resume=True` resumes them.
    """
    trials = check_count("trials", trials, at_most=LIMITS["runs"])
    rungs, reduction = (
        check_count("rungs", rungs, at_most=20),
        check_count("reduction", reduction, 2),
    )
    checked, seeds = check_space(space), expand_grid({"trial": range(trials)}, seeds)[1]
    fresh, resume = _fresh_seeds(test_seeds, seeds), check_flag("resume", resume)
    report.check_progress(progress)
    known = [*inspect.signature(tune).parameters, *inspect.signature(sweep).parameters]
    request, means = read_arguments(algo, env, {"steps": steps, **options}, known)
    if resume and out is None:
        raise InputError("resume needs out, the search's folder")
    before = read_search(search_folder(out)) if resume else None
    if before:
        request = _as_saved(request, before, search_folder(out))
    examples, workers = request.variants(corners(checked))
    rules = before["rules"] if before else _rules(examples, means)
    distinct = math.inf if rules["repeats"] else count_configurations(checked, examples[0])
    count = int(min(trials, distinct))
    proposer = Proposer(checked, examples[0], count, check_seed(sampler_seed), rules["repeats"])
    # These raise for what no trial could do, and for what the winner's runs could not.
    means = means._replace(workers=workers)
    Schedule(examples, seeds, lambda *_: Path(), means)
    if out is None:
        Schedule(examples[:1], fresh, None, means)
    with contextlib.ExitStack() as stack:
        means = means._replace(executor=stack.enter_context(opened(means.executor)))
        stop = stack.enter_context(StopRequest())
        # A trial resumes from its checkpoint, so it needs a folder even without `out`.
        folder = search_folder(tempfile.mkdtemp() if out is None else out)
        if out is None:
            weakref.finalize(folder, shutil.rmtree, folder.path, ignore_errors=True)
        stack.enter_context(folder.lock())
        identity = {
            "space": records.plain_settings(envs.redacted(checked)),
            "runs": {
                str(i): records.identity(records.describe_run(*x)) for i, x in enumerate(examples)
            },
            "steps": examples[0].options.steps,
            "start_from": means.source and means.source.describe()["weights"],
            "options": records.plain_settings(
                {x: getattr(examples[0].options, x) for x in CONDUCT}
            ),
            "rules": rules,
        }
        counts = {"trials": trials, "rungs": rungs, "reduction": reduction, "seed": sampler_seed}
        open_search(folder, identity | counts | {"seeds": seeds, "test_seeds": fresh}, before)
        search = _Search(request, means, seeds, folder, stop, progress)
        ranking = search.halve(proposer, count, rungs, reduction)
        winner, config = search.variants[ranking[0]], search.configs[ranking[0]]
        described = Job.create(*winner, means.source, None).record
        storage.write_text(folder.path / "best.toml", records.settings_toml(described))
        saved = None if out is None else folder.path
        test = run_sweep(
            [winner],
            [config],
            fresh,
            means,
            out=saved and saved / "test",
            resume=resume,
            progress=progress,
        )
        if test.unfinished.any():
            raise KeyboardInterrupt
        return Tuning(search.result(saved), ranking, test, saved, folder)


class _Search:
    """The trials so far, and the latest stage that each has reached."""

    def __init__(
        self,
        request: Request,
        means: Means,
        seeds: list[int],
        folder: storage.RunFolder,
        stop: StopRequest,
        progress: bool,
    ) -> None:
        self._request, self._means, self._seeds = request, means, seeds
        self._folder, self._stop, self._progress = folder, stop, progress
        self.configs: list[dict[str, Any]] = []
        self.variants: list[Variant] = []
        self._latest: dict[int, tuple[Sweep, int]] = {}
        self._record: Any = read_search(folder)
        self._made = 0

    def halve(self, proposer: Proposer, trials: int, rungs: int, reduction: int) -> list[int]:
        """Run the search, and rank its trials. Repeating it finds each stage in the folder."""
        for start in range(0, trials, _ROUND):
            new = list(range(start, min(start + _ROUND, trials)))
            self.configs += [proposer.ask() for _ in new]
            self.variants += self._request.variants(self.configs[start:])[0]
            stage = self._train(new, reduction ** (rungs - 1))
            proposer.tell(new, self._decided(_told_scores(stage)))
        alive, stopped = list(range(trials)), list[int]()
        for rung in reversed(range(rungs - 1)):
            ranked, has_scores = self._decided(self._ranked(alive))
            count = -(-len(alive) // reduction) if has_scores else len(alive)
            alive, stopped = sorted(ranked[:count]), ranked[count:] + stopped
            self._train(alive, reduction**rung)
        self._joined(alive).best()  # raises if no episode has ended, and warns of a broken limit
        return self._decided(self._ranked(alive))[0] + stopped

    def result(self, directory: Path | None) -> Sweep:
        return self._joined(range(len(self.configs)), directory)

    def _decided(self, outcome: Any) -> Any:
        """What this step found the first time. A failed run may succeed when the search resumes."""
        made, self._made = self._record["decisions"], self._made + 1
        if len(made) < self._made:
            made.append(outcome)
            write_search(self._folder, self._record)
        return made[self._made - 1]

    def _train(self, trials: list[int], divisor: int) -> Sweep:
        """Take these trials to a share of the steps that count. Their schedules span the whole."""
        variants = []
        for variant in (self.variants[trial] for trial in trials):
            idle = min(self._record["rules"]["idle_steps"], variant.options.steps)
            steps = idle + math.ceil((variant.options.steps - idle) / divisor)
            variants.append(
                variant._replace(options=variant.options.replace(steps=steps, save_buffer=True))
            )
        schedule = Schedule(
            variants,
            self._seeds,
            lambda i, j: self._folder.path / "trials" / f"{trials[i]}-{j}",
            self._means,
        )
        configs, is_later = [self.configs[trial] for trial in trials], bool(self._latest)
        stage = schedule.train(configs, self._stop, self._progress, may_all_fail=is_later)
        if self._stop or stage.unfinished.any():
            raise KeyboardInterrupt
        self._latest |= {trial: (stage, row) for row, trial in enumerate(trials)}
        return stage

    def _joined(self, trials: Sequence[int], directory: Path | None = None) -> Sweep:
        return Sweep.of_rows([self._latest[trial] for trial in trials], directory)

    def _ranked(self, trials: list[int]) -> tuple[list[int], bool]:
        """The trials, best first; and whether each has ended an episode since it began to learn."""
        stage = self._joined(trials)
        history = stage.history
        ended = (history["episodes"] > 0) & (history["step"] > self._record["rules"]["idle_steps"])
        has_scores = ended.any(-1)[stage.finished]
        return [trials[i] for i in stage.ranking()], bool(has_scores.size and has_scores.all())


def _told_scores(stage: Sweep) -> list[float | None]:
    """None for a trial that diverged, failed or has no score."""
    means = stage.means()
    is_scored = stage.finished.all(1) & np.isfinite(means)
    scores = map(told_score, means.tolist(), stage.excess.tolist())
    return [score if ok else None for score, ok in zip(scores, is_scored, strict=True)]


def _rules(examples: list[Variant], means: Means) -> dict[str, Any]:
    """How a new search goes. A saved one keeps its own."""
    idle = max(_idle_steps(example, means.source is not None) for example in examples)
    return {"idle_steps": idle, "repeats": False}


def _idle_steps(variant: Variant, is_warm: bool) -> int:
    """The steps that a run takes before an update can have changed its policy."""
    waiting = variant.algo.idle_steps(is_warm)
    plan = variant.options.plan
    return (waiting // plan.steps_per_update + 1) * plan.steps_per_update


def _fresh_seeds(test_seeds: Any, seeds: list[int]) -> list[int]:
    try:
        fresh = expand_grid({}, test_seeds)[1]
    except InputError as error:
        raise InputError(f"in test_seeds: {error}") from error
    if not np.iterable(test_seeds):
        return [check_seed(max(seeds) + 1 + index) for index in fresh]
    if used := sorted(set(fresh) & set(seeds)):
        raise InputError(f"test_seeds must be fresh, but the search uses {used}")
    return fresh


def _as_saved(request: Request, content: dict[str, Any], folder: storage.RunFolder) -> Request:
    """`request` with the settings of the saved search, where it gives none of its own."""
    with records.damage_named(folder.record_path):
        given = {name: x for name, x in request.options.items() if x is not DEFAULT}
        request = request._replace(options=content.get("options", {}) | given)
        run, *others = content["runs"].values()
        if any(x["env"] != run["env"] or x["algorithm"] != run["algorithm"] for x in others):
            return request  # each pair has its own
        if not isinstance(request.algo, str):
            return request
        settings = run["hyperparameters"] | described_settings(run) | {"steps": content["steps"]}
        shape = {name: run[name] for name in SHAPE if name in run}
        if any(x["rollout_length"] != run["rollout_length"] for x in others):
            del shape["rollout_length"]  # it follows from the space
        return request._replace(preset=settings | shape | {"schedule_updates": None})
