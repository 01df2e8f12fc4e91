"""The commands that train: `train`, `sweep` and `resume`."""

import contextlib
import importlib.util
import itertools
import re
import shlex
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rlkit import report, storage, training
from rlkit.cli import options
from rlkit.cli.building import build, is_sweep, read_sweep, saved_env
from rlkit.cli.inspection import add_env_flags, describe_returns
from rlkit.cli.parsing import Option, Parser
from rlkit.cli.settings import Settings, read_settings
from rlkit.errors import TrainingError
from rlkit.hyperparameters import check_count
from rlkit.training import records

CURVE = "learning_curve.png"


def train(arguments: list[str]) -> Iterator[str]:
    """`rlkit train`."""
    settings = read_settings("train", arguments)
    algo, env, _, values = build(settings)
    if values["resume"] and values["out"] is None:
        raise ValueError("--resume needs --out, the run's folder")
    with _folder(settings) as out:
        yield from _train(algo, env, values | {"out": out})


def sweep(arguments: list[str]) -> Iterator[str]:
    """`rlkit sweep`."""
    settings = read_settings("sweep", arguments)
    algo, env, grid, values = build(settings)
    with _folder(settings, "sweep-") as out:
        yield from _sweep(algo, env, grid, values | {"out": out})


def resume(arguments: list[str]) -> Iterator[str]:
    """`rlkit resume`."""
    parser = Parser("resume", "DIR", "Go on with a saved run or sweep from where it stopped.")
    parser.add_argument("directory", metavar="DIR", help="the folder of a run or a sweep")
    own = {
        "steps": Option("int", "a run's new total; by default the one it was started with"),
        "schedule_updates": Option("float", "a run's new horizon, if its schedule ends too soon"),
        "workers": Option("int", "processes for the members of a sweep"),
        "devices": options.SHARED["devices"],
    }
    parser.add_options("training", own | options.OUTPUT | options.FINAL)
    machine = ("memory_limit", "threads", "members_per_batch")
    parser.add_options("sweeps", {name: options.SWEEP[name] for name in machine})
    add_env_flags(parser)
    given = parser.read(arguments, defaults=True)
    changes = {name: given[name] for name in parser.options if given[name] is not None}
    changes |= {"out": given["directory"], "resume": True}
    if is_sweep(given["directory"]):
        yield from _resume_sweep(given, changes)
        return
    folder = storage.RunFolder(given["directory"])
    record = records.read_record(folder)
    algo, env = records.build_algorithm(record, folder.record_path), saved_env(record["env"], given)
    if "schedule_updates" in changes:
        algo = algo.replace(schedule_updates=changes["schedule_updates"])
    yield from _train(algo, env, record["training"] | changes)


def _resume_sweep(given: Mapping[str, Any], changes: dict[str, Any]) -> Iterator[str]:
    if "schedule_updates" in changes:
        raise ValueError("--schedule-updates is for a run; a sweep keeps its members' schedules")
    record = read_sweep(given["directory"])
    runs, configs = record["runs"], record["configs"]
    algo = records.build_algorithm(runs[0], Path(given["directory"], "sweep.json"))
    values = {name: runs[0][name] for name in ("num_envs", "workers", "asynchronous")}
    if len({run["rollout_length"] for run in runs}) == 1:  # else the grid or the default sets it
        values["rollout_length"] = runs[0]["rollout_length"]
    values |= {"seeds": record["seeds"], "steps": record["steps"], **changes}
    return _sweep(algo, saved_env(runs[0]["env"], given), configs, values)


def _train(algo: Any, env: Any, values: Mapping[str, Any]) -> Iterator[str]:
    episodes = check_count("episodes", values["episodes"], at_least=0)
    names = values.keys() & {*options.SHARED, *options.RUN, "progress"}
    with _resumable(values["out"], "run.json"):
        run = training.train(algo, env, **{name: values[name] for name in names})
        if run.stopped == "interrupted":
            raise KeyboardInterrupt
    yield f"saved in: {run.directory}"
    yield from _curve(run, values)
    if episodes:
        try:
            yield f"evaluation return: {describe_returns(run.evaluate(episodes=episodes))}"
        except ValueError as error:  # an endless episode; the run itself succeeded
            warnings.warn(f"no evaluation: {error}", stacklevel=1)


def _sweep(algo: Any, env: Any, grid: Any, values: Mapping[str, Any]) -> Iterator[str]:
    names = values.keys() & {*options.SHARED, *options.SWEEP, "progress"}
    chosen = {name: values[name] for name in names}
    with _resumable(values["out"], "sweep.json"):
        result = training.sweep(algo, env, grid, **chosen)
        if not (result.finished | result.diverged).all():
            raise KeyboardInterrupt
    yield result.summary()
    with contextlib.suppress(ValueError):  # no episode has ended, as the table shows
        best = (f"{name}={report.describe_value(x)}" for name, x in result.best().items())
        yield f"best: {', '.join(best) or 'the only configuration'}"
    yield f"saved in: {result.directory}"
    yield f"table: {result.to_csv(Path(values['out'], 'table.csv'))}"
    yield from _curve(result, values)
    if result.diverged.all():
        raise TrainingError(f"every member diverged; the first met {result.run(0, 0).failure}")


def _curve(result: Any, values: Mapping[str, Any]) -> Iterator[str]:
    if values["plot"] and importlib.util.find_spec("matplotlib"):
        result.plot(path=result.directory / CURVE)
        yield f"learning curve: {result.directory / CURVE}"


@contextlib.contextmanager
def _resumable(out: Any, record: str) -> Iterator[None]:
    """Add to an interruption or a failure where the work so far is."""
    folder = storage.RunFolder(out, record)
    try:
        yield
    except (KeyboardInterrupt, TrainingError, OSError) as error:
        if folder.record_path.exists():
            command = f"rlkit resume {shlex.quote(str(folder.path))}"
            diverged = getattr(getattr(error, "run", None), "stopped", None) == "diverged"
            error.add_note(f"saved in {folder.path}" if diverged else f"to go on, run: {command}")
        raise


@contextlib.contextmanager
def _folder(settings: Settings, prefix: str = "") -> Iterator[str | Path]:
    """`--out`, or else a new folder under `runs/` that a refused command does not leave behind."""
    if settings.values["out"] is not None:
        yield settings.values["out"]
        return
    runs, stem = Path("runs"), re.sub(r"[^\w.-]+", "-", f"{settings.algorithm}-{settings.env}")
    existed = runs.exists()
    runs.mkdir(exist_ok=True)
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (folder := runs / f"{prefix}{stem}-{number}").mkdir()
            break
    try:
        yield folder
    finally:
        for unused in (folder,) if existed else (folder, runs):
            with contextlib.suppress(OSError):  # it is not empty
                unused.rmdir()
