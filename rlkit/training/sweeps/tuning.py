"""`tune`: a search with successive halving, whose winner is scored on fresh seeds."""

import dataclasses
import functools
import inspect
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlkit import envs
from rlkit.algorithms import Algorithm
from rlkit.errors import InputError, import_extra
from rlkit.hyperparameters import CUSTOM, LIMITS, check_count
from rlkit.logs import Dataset
from rlkit.networks.description import described_settings
from rlkit.report.comparison import count_endings
from rlkit.storage import RunFolder, write_table, write_text
from rlkit.storage.record import Record, damage_named, plain_settings, settings_toml, write_json
from rlkit.storage.search import read_search, search_folder
from rlkit.training.identity import check_same, identity
from rlkit.training.options import Rollouts, check_seed, options_of
from rlkit.training.resolving import without_absent
from rlkit.training.run import PathLike, Run
from rlkit.training.spec import RunSpec
from rlkit.training.sweeps.api import check_resumable, run_sweep
from rlkit.training.sweeps.grid import read_seeds
from rlkit.training.sweeps.halving import Halving
from rlkit.training.sweeps.launcher import Launcher, open_controls
from rlkit.training.sweeps.machines import Machines
from rlkit.training.sweeps.result import Sweep
from rlkit.training.sweeps.space import Proposer, Space, check_space, corners, own_space
from rlkit.training.sweeps.specs import SpecMaker

_RANKING_OPTIONS = ("stop_at", "evaluate_every", "evaluate_episodes")  # they decide the scores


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
        return write_table(path, self._rows())

    def plot(self, *, ax: Any = None, path: Any = None) -> Any:
        """Draw the curves, and the last score against each setting; return the figure."""
        steps = self._steps.max(1)
        finalists = int((steps > 0.75 * steps[self.ranking[0]]).sum())
        return self.search.plot_search(self.ranking[:finalists], ax=ax, path=path)

    def __repr__(self) -> str:
        scores = ", ".join(f"{score:.4g}" for score in self.test_scores)
        details = "; ".join([scores, *count_endings(self.test.endings, "diverged", "failed")])
        return (
            f"best of {len(self.ranking)} trials, in {self.steps_used:,} steps: "
            f"{self.test.labels.text(0)}\n"
            f"score on fresh seeds: {self.test_scores.mean():.4g} ({details})"
        )

    def _rows(self) -> list[dict[str, Any]]:
        rows = zip(self.ranking, self.search.rows(order=self.ranking), strict=True)
        return [{"trial": i, "steps": int(self._steps[i].max()), **row} for i, row in rows]

    @functools.cached_property
    def _steps(self) -> np.ndarray:
        return np.nan_to_num(self.search.history["step"]).max(-1, initial=0).astype(np.int64)


def tune(  # noqa: PLR0913, PLR0914 (the manual shows these arguments)
    algo: Algorithm | str,
    env: Any,
    space: dict[str, Any] | None = None,
    *,
    trials: int = 32,
    seeds: int | Sequence[int] = 3,
    test_seeds: int | Sequence[int] = 5,
    rungs: int = 3,
    reduction: int = 3,
    sampler_seed: int = 0,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    callback: Callable[[Run], Any] | None = None,
    **arguments: Any,
) -> Tuning:
    """Search for the settings with the best final return. It needs the extra `tune`.

    Args:
        algo: As in `sweep`.
        env: As in `sweep`.
        space: By the keys of a sweep's grid: `(low, high)` or `(low, high, "log")` for a range,
            and a list for a choice. By default it is the algorithm's `search_space`, less the
            settings that are among the `arguments`.
        trials: How many configurations to try, if the space has so many. None is tried twice.
        seeds: Of each trial: a count, for 0 to n - 1, or a list.
        test_seeds: For the winner: a count, for those that follow the largest seed, or a list.
        rungs: Stages of successive halving. With 1, every trial trains in full.
        reduction: One in so many trials advances to the next rung, which is so many times as long.
        sampler_seed: Decides the proposals.
        out: A folder, for the trials, the fresh seeds and the winner's config, `best.toml`.
        resume: If `out` holds this same search, resume it.
        progress: Show a bar for each stage.
        callback: As in `sweep`.
        **arguments: The other arguments of `sweep`, such as `num_envs` or `executor`. `steps` is
            the length of a run that reaches the last rung.

    Raises:
        KeyboardInterrupt: After Ctrl-C, once the runs are saved. `resume=True` resumes them.
    """
    check_resumable(resume, out)
    space = check_space(own_space(algo, arguments) if space is None else space)
    trials = check_count("trials", trials, at_most=LIMITS["runs"])
    seeds = read_seeds(seeds, trials)
    test_seeds = _fresh_seeds(test_seeds, seeds)
    counts: Record = {
        "trials": trials,
        "rungs": check_count("rungs", rungs, at_most=20),
        "reduction": check_count("reduction", reduction, at_least=2),
        "seed": check_seed(sampler_seed),
        "seeds": seeds,
        "test_seeds": test_seeds,
    }
    machines = Machines.taken_from(arguments)
    folder = _temporary_folder() if out is None else search_folder(out)
    saved = read_search(folder) if resume and folder.record_path.exists() else None
    if saved:
        with damage_named(folder.record_path):
            arguments = _with_saved_settings(arguments, saved, isinstance(algo, str))
    maker = SpecMaker(algo, env, arguments, inspect.signature(tune).parameters)
    examples = maker.specs(corners(space))
    if any(isinstance(x.env, Dataset) and not x.options.evaluate_every for x in examples):
        raise InputError("logs give a trial no score: pass evaluate_every and evaluate_env")
    given = _describe(space, examples) | counts
    record = saved or given
    proposer = Proposer(space, examples[0], trials, sampler_seed, record["rules"]["repeats"])

    with open_controls(machines.replace(processes=maker.processes), progress, callback) as controls:
        # These raise for what the trials, or the winner's runs, could not do.
        Launcher(controls, examples, seeds, lambda *_: folder.path)
        if out is None:
            Launcher(controls, examples[:1], seeds, None)
        with folder.lock():
            if saved:
                _check_same_search(saved, given, folder.path)
            else:
                folder.check_unused()
                write_json(folder, given)
            halving = Halving(record, folder, maker, controls)
            ranking = halving.search(proposer)

            winner, config = halving.specs[ranking[0]], halving.configs[ranking[0]]
            write_text(folder.path / "best.toml", settings_toml(winner.describe()))
            directory = None if out is None else folder.path
            test_out = directory and directory / "test"
            test = run_sweep(controls, [winner], [config], test_seeds, test_out, resume)
            if test.unfinished.any():
                raise KeyboardInterrupt
    return Tuning(halving.joined(sorted(ranking), directory), ranking, test, directory, folder)


def _temporary_folder() -> RunFolder:
    """A trial resumes from its checkpoint, so it needs a folder even without `out`."""
    folder = search_folder(tempfile.mkdtemp())
    weakref.finalize(folder, shutil.rmtree, folder.path, ignore_errors=True)
    return folder


def _fresh_seeds(test_seeds: Any, seeds: list[int]) -> list[int]:
    try:
        fresh = read_seeds(test_seeds)
    except InputError as error:
        raise InputError(f"in test_seeds: {error}") from error
    if not np.iterable(test_seeds):
        return [check_seed(max(seeds) + 1 + index) for index in fresh]
    if used := sorted(set(fresh) & set(seeds)):
        raise InputError(f"test_seeds must be fresh, but the search uses {used}")
    return fresh


def _describe(space: Space, examples: list[RunSpec]) -> Record:
    """The `tune.json` of a new search, whose `examples` are the runs at its space's corners."""
    first = examples[0]
    runs = {str(index): identity(spec.describe()) for index, spec in enumerate(examples)}
    options = {name: x for name, x in options_of(first.options).items() if name not in runs["0"]}
    return {
        "space": plain_settings(envs.redacted(space)),
        "runs": runs,
        "steps": options.pop("steps"),
        "options": options,
        "start_from": first.source and first.source.describe()["weights"],
        "rules": {"idle_steps": max(map(_idle_steps, examples)), "repeats": False},
        "decisions": [],
    }


def _idle_steps(spec: RunSpec) -> int:
    """The steps that a run takes before an update can have changed its policy."""
    is_warm = spec.source is not None
    has_waited = is_warm and spec.demonstrations is not None  # on those, before its first step
    waiting = 0 if has_waited else spec.algo.idle_steps(is_warm)
    per_update = spec.options.steps_per_update
    return (waiting // per_update + 1) * per_update


def _check_same_search(saved: Record, given: Record, path: Path) -> None:
    ignored = dict.fromkeys(("runs", "options", "rules", "decisions"))
    check_same(saved | ignored, given | ignored, path)  # the plainer causes come first
    for corner, run in saved["runs"].items():
        check_same(run, given["runs"].get(corner, {}), path)
    if options := saved.get("options"):
        check_same(options, options | {x: given["options"][x] for x in _RANKING_OPTIONS}, path)


def _with_saved_settings(arguments: dict[str, Any], saved: Record, by_name: bool) -> dict[str, Any]:
    """A call's arguments, over the settings that all the saved search's trials share."""
    first, *others = saved["runs"].values()
    arguments = saved.get("options", {}) | without_absent(arguments)
    pairs = {(run["algorithm"], run["env"]["id"]) for run in saved["runs"].values()}
    if len(pairs) > 1:  # each has its own length and its own preset
        return arguments
    shared = {"steps": saved["steps"]}
    for name in options_of(Rollouts()):
        if all(run[name] == first[name] for run in others):
            shared[name] = first[name]
    if not by_name:
        return shared | arguments
    # As a preset, so that the workers still give way to a trial's environments.
    shared |= {name: x for name, x in first["hyperparameters"].items() if x != CUSTOM}
    shared |= described_settings(first) | {"schedule_updates": None}
    return arguments | {"preset": shared | (arguments.get("preset") or {})}
