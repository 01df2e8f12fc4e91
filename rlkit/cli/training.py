"""The commands that train: `train`, `sweep`, `tune` and `resume`."""

import contextlib
import functools
import importlib.util
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rlkit import envs, training
from rlkit.cli import options
from rlkit.cli.building import build, build_grid, find_local_code, library_arguments
from rlkit.cli.inspection import add_env_flags, describe_evaluation, played
from rlkit.cli.outputs import write_output
from rlkit.cli.parsing import Parser, env_options, flag
from rlkit.cli.settings import Settings, read_settings
from rlkit.errors import InputError, TrainingError
from rlkit.hyperparameters import Setting
from rlkit.report import describe_value, shown_path

CURVE = "learning_curve.png"


def train(arguments: list[str]) -> Iterator[str]:
    """`rlkit train`."""
    settings = read_settings("train", arguments)
    env, chosen = build(settings)
    with _folder(settings) as out, _resumable(out, settings.env, settings.values["env_options"]):
        chosen["out"] = out
        result = _finished(training.train(settings.algorithm, env, **chosen))
    yield from _report(result, settings.values)


def sweep(arguments: list[str]) -> Iterator[str]:
    """`rlkit sweep`."""
    settings = read_settings("sweep", arguments)
    values = settings.values
    env, chosen = build(settings)
    grid = build_grid(settings)
    with _folder(settings, "sweep-") as out, _resumable(out, settings.env, values["env_options"]):
        chosen |= {"out": out, "seeds": values["seeds"]}
        result = _finished(training.sweep(settings.algorithm, env, grid, **chosen))
    yield from _report(result, values)


def tune(arguments: list[str]) -> Iterator[str]:
    """`rlkit tune`."""
    settings = read_settings("tune", arguments)
    if not settings.grid:
        raise InputError("there is nothing to tune: give --space, such as max_kl=0.001:0.1:log")
    env, chosen = build(settings)
    space = build_grid(settings)
    with _folder(settings, "tune-") as out:
        chosen["out"] = out
        try:
            result: Any = training.tune(settings.algorithm, env, space, **chosen)
        except KeyboardInterrupt as interruption:
            flags = f"--resume --out={shlex.quote(str(out))}"
            interruption.add_note(f"to resume, repeat the command with {flags}")
            raise
    yield repr(result)
    yield f"saved in: {shown_path(result.directory)}"
    yield f"table: {write_output(result.directory / 'table.csv', result.to_csv)}"
    yield from _curve(result, settings.values)
    yield f"to train the winner, run: {_winner_command(settings, result)}"
    if not result.test.finished.any() or result.test.failed.any():
        raise TrainingError("the winner failed or diverged on the fresh seeds")


def _winner_command(settings: Settings, result: Any) -> str:
    """A config imports no code and holds no secret, so the command names those again."""
    env = result.best.get("env", settings.env)
    names = (
        [result.best.get("algorithm", settings.algorithm), env] if envs.names_module(env) else []
    )
    searched = {k.removeprefix("env."): x for k, x in result.best.items() if k.startswith("env.")}
    trusted = _trusting_flags(settings.values["env_options"] | searched)
    config = _as_argument(shown_path(result.directory / "best.toml"))
    return shlex.join(["rlkit", "train", *names, "--config", config, *trusted])


def resume(arguments: list[str]) -> Iterator[str]:
    """`rlkit resume`."""
    parser = Parser("resume", "DIR", "Resume a saved run or sweep from where it stopped.")
    parser.add_argument("directory", metavar="DIR", help="the folder of a run or a sweep")
    own = {
        "steps": Setting("int", "new total of steps; by default the saved one"),
        "schedule_updates": Setting("float", "new number of updates that a run's schedule spans"),
        "workers": Setting("int", "processes for the runs of a sweep"),
        "devices": options.SHARED["devices"],
        "stop_at": Setting("float", "new return at which a run stops"),
    }
    parser.add_options("training", own | options.OUTPUT | options.FINAL)
    parser.add_options("sweeps", options.MACHINES)
    add_env_flags(parser)
    given = parser.read(arguments, defaults=True)
    directory = given["directory"]
    changes = env_options(given)
    names = [*own, *options.MACHINES, "env", "progress"]
    chosen = {name: given[name] for name in names if given[name] is not None}
    misplaced = sorted(chosen.keys() & options.MACHINES.keys())
    if misplaced and not training.is_sweep(directory):
        raise InputError(f"{flag(misplaced[0])} is for a sweep, and {directory} holds none")
    find_local_code(given["env"], changes)
    with _resumable(directory, given["env"], changes):
        result = training.resume(directory, env_options=changes, **library_arguments(chosen))
        _finished(result)
    yield from _report(result, given)


def _finished(result: Any) -> Any:
    """`result`, unless it was interrupted."""
    is_run = isinstance(result, training.Run)
    was_interrupted = result.stopped == "interrupted" if is_run else result.unfinished.any()
    if was_interrupted:
        raise KeyboardInterrupt
    return result


def _report(result: training.Run | training.Sweep, values: Mapping[str, Any]) -> Iterator[str]:
    return (_report_run if isinstance(result, training.Run) else _report_sweep)(result, values)


def _report_run(run: Any, values: Mapping[str, Any]) -> Iterator[str]:
    yield f"saved in: {shown_path(run.directory)}"
    yield from _curve(run, values)
    if episodes := values["episodes"]:
        try:
            options = run.settings["training"]
            most = options["num_envs"] if options["evaluate_exclusive"] else None
            yield from describe_evaluation(run, played(run, episodes=episodes, num_envs=most))
        except InputError as error:  # an endless episode; the run itself succeeded
            yield f"no evaluation: {error}"


def _report_sweep(result: Any, values: Mapping[str, Any]) -> Iterator[str]:
    yield result.summary()
    tasks = result.labels.task_axes if "env" in result.labels.axes else []
    with contextlib.suppress(InputError):  # no episode has ended, as the table shows
        config = envs.redacted(result.best(over=tasks))
        best = (f"{name}={describe_value(x)}" for name, x in config.items())
        yield f"best: {', '.join(best) or 'the only configuration'}"
    yield f"saved in: {shown_path(result.directory)}"
    yield f"table: {write_output(result.directory / 'table.csv', result.to_csv)}"
    if tasks:
        write = functools.partial(result.to_csv, across_tasks=True)
        yield f"across tasks: {write_output(result.directory / 'across_tasks.csv', write)}"
    yield from _curve(result, values)
    if result.errors:
        names = ", ".join(f"{i}-{j}" for i, j in itertools.islice(result.errors, 10))
        raise TrainingError(f"{len(result.errors)} runs failed; resuming tries them again: {names}")
    if result.diverged.all():
        raise TrainingError(f"every run diverged; the first met {result.run(0, 0).failure}")


def _curve(result: Any, values: Mapping[str, Any]) -> Iterator[str]:
    if values["plot"] and importlib.util.find_spec("matplotlib"):
        yield f"learning curve: {write_output(result.directory / CURVE, result.plot)}"


@contextlib.contextmanager
def _resumable(out: Any, env: str | None, given_options: Mapping[str, Any]) -> Iterator[None]:
    """Add to an interruption or a failure where the work so far is, and the command to resume."""
    try:
        yield
    except (KeyboardInterrupt, TrainingError, OSError) as error:
        folder = Path(out).expanduser()
        if getattr(getattr(error, "run", None), "stopped", None) == "diverged":
            error.add_note(f"saved in {folder}")
        elif (folder / "run.json").exists() or training.is_sweep(folder):
            # A saved module or path is used only if the command names it again.
            words = ["--env", env] if env and envs.names_module(env) else []
            command = ["rlkit", "resume", _as_argument(folder), *words]
            command += _trusting_flags(given_options)
            error.add_note(f"to resume, run: {shlex.join(command)}")
        raise


def _trusting_flags(given_options: Mapping[str, Any]) -> list[str]:
    """The flags for the environment's options that rlkit takes from no file."""
    words = []
    for name, value in given_options.items():
        if name == "wrappers":
            words += ["--wrapper", ",".join(value)]
        elif envs.redacted({name: value}) != {name: value}:
            words += ["--env-option", f"{name}=..."]
        elif envs.may_name_code(value):
            words += ["--env-option", f"{name}={value!r}"]
    return words


def _as_argument(path: Path) -> str:
    return os.path.join(os.curdir, path) if str(path).startswith("-") else str(path)


@contextlib.contextmanager
def _folder(settings: Settings, prefix: str = "") -> Iterator[str | Path]:
    """`--out`, or else a new folder under `runs/` that a refused command does not leave behind."""
    if settings.values["resume"] and settings.values["out"] is None:
        raise InputError("--resume needs --out, the folder to resume")
    if settings.values["out"] is not None:
        yield settings.values["out"]
        return
    runs = Path("runs")
    stem = re.sub(r"[^\w.-]+", "-", f"{settings.algorithm}-{settings.env}")
    existed = runs.exists()
    runs.mkdir(exist_ok=True)
    for number in itertools.count(1):
        folder = runs / f"{prefix}{stem}-{number}"
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):  # it is not empty
            folder.rmdir()
            if not existed:
                runs.rmdir()
