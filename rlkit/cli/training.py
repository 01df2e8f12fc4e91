"""The commands that train: `train`, `sweep`, `tune` and `resume`."""

import contextlib
import functools
import importlib.util
import itertools
import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlkit import envs, training
from rlkit.cli import options
from rlkit.cli.building import build, library_arguments
from rlkit.cli.inspection import describe_evaluation, describe_mean, played
from rlkit.cli.outputs import new_folder, write_output
from rlkit.cli.parsing import read_command
from rlkit.cli.settings import Settings, read_settings
from rlkit.cli.trust import find_local_code, trusting_flags
from rlkit.cli.values import Values
from rlkit.errors import InputError, TrainingError
from rlkit.hyperparameters import Setting
from rlkit.logs import Dataset, is_table
from rlkit.report import describe_value, shown_path


def train(arguments: list[str]) -> Iterator[str]:
    """`rlkit train`."""
    settings = read_settings("train", arguments)
    return _report_run(_trained(training.train, settings), settings.values)


def sweep(arguments: list[str]) -> Iterator[str]:
    """`rlkit sweep`."""
    settings = read_settings("sweep", arguments)
    return _report_sweep(_trained(training.sweep, settings, "sweep-"), settings.values)


def tune(arguments: list[str]) -> Iterator[str]:
    """`rlkit tune`."""
    settings = read_settings("tune", arguments)
    result = _trained(training.tune, settings, "tune-")
    yield repr(result)
    yield from _save_outputs(result, settings.values)
    yield f"to train the winner, run: {_winner_command(settings, result)}"
    if not result.test.finished.any() or result.test.failed.any():
        raise TrainingError("the winner failed or diverged on the fresh seeds")


def resume(arguments: list[str]) -> Iterator[str]:
    """`rlkit resume`."""
    own = {
        "steps": Setting("int", "new total of steps; by default the saved one"),
        "schedule_updates": Setting("float", "new number of updates that a run's schedule spans"),
        "workers": Setting("int", "processes for the runs of a sweep"),
        "devices": options.SHARED["devices"],
        "stop_at": Setting("float", "new return at which a run stops"),
    }
    known = own | options.OUTPUT | options.FINAL | options.MACHINES | options.SAVED_ENV
    summary = "Resume a saved run or sweep from where it stopped."
    given = read_command("resume DIR", summary, known, arguments)
    find_local_code(given)
    with _resumable(given["directory"], given.get("env", ""), given.get("env_options", {})):
        result = _finished(training.resume(**library_arguments(given)))
    report = _report_run if isinstance(result, training.Run) else _report_sweep
    return report(result, given)


def _trained(function: Callable[..., Any], settings: Settings, prefix: str = "") -> Any:
    """Call the library's `train`, `sweep` or `tune`, in `--out` or else in a new folder."""
    env, arguments = build(settings)
    with contextlib.ExitStack() as stack:
        if arguments.get("out") is None:
            if arguments.get("resume"):
                raise InputError("--resume needs --out, the folder to resume")
            task = Path(settings.env).stem if is_table(settings.env) else settings.env
            name = f"{prefix}{settings.algorithm}-{task}"
            arguments["out"] = stack.enter_context(new_folder(name))
        is_repeated = "demonstrations" in arguments
        env_options = settings.values["env_options"]
        with _resumable(arguments["out"], settings.env, env_options, is_repeated):
            return _finished(function(settings.algorithm, env, **arguments))


def _finished(result: Any) -> Any:
    """`result`, unless it was interrupted. An interrupted search has raised by itself."""
    if isinstance(result, training.Run) and result.stopped == "interrupted":
        raise KeyboardInterrupt
    if isinstance(result, training.Sweep) and result.unfinished.any():
        raise KeyboardInterrupt
    return result


@contextlib.contextmanager
def _resumable(
    out: str | Path, env: str, env_options: Values, is_repeated: bool = False
) -> Iterator[None]:
    """Add to an interruption or a failure where the work so far is, and the command to resume.

    With `is_repeated`, that is the same command, since it names what the folder does not hold.
    """
    try:
        yield
    except (KeyboardInterrupt, TrainingError, OSError) as error:
        folder = Path(out).expanduser()
        if getattr(getattr(error, "run", None), "stopped", None) == "diverged":
            error.add_note(f"saved in {folder}")
        elif (folder / "tune.json").exists() or is_repeated:
            flags = shlex.join(["--resume", f"--out={folder}"])
            error.add_note(f"to resume, repeat the command with {flags}")
        elif (folder / "run.json").exists() or training.is_sweep(folder):
            # A saved module or path is used only if the command names it again.
            words = ["--env", env] if envs.names_module(env) or is_table(env) else []
            words += trusting_flags(env_options)
            command = shlex.join(["rlkit", "resume", _as_argument(folder), *words])
            error.add_note(f"to resume, run: {command}")
        raise


def _report_run(run: training.Run, values: Values) -> Iterator[str]:
    yield from _save_outputs(run, values)
    if isinstance(run.env, Dataset):
        yield from _about_logs(run.env, run.directory)
    elif values["episodes"]:
        yield from _final_returns(run, values["episodes"])
    yield from map(str, run.diagnose())


def _about_logs(data: Dataset, folder: Any) -> Iterator[str]:
    yield f"learnt from: {data}"
    if data.rows.reward is not None:
        yield f"logged return: {describe_mean(data.returns)}"
        start = shlex.join(["rlkit", "estimate", _as_argument(shown_path(folder))])
        yield f"to estimate the policy's return, run: {start} LOGS"


def _final_returns(run: training.Run, episodes: int) -> Iterator[str]:
    """The final policy's results, and a random policy's return."""
    saved = run.settings["training"]
    rules: dict[str, Any] = {
        "episodes": episodes,
        "num_envs": saved["num_envs"] if saved["evaluate_exclusive"] else None,
    }
    try:
        yield from describe_evaluation(run, played(run, **rules))
    except InputError as error:  # an endless episode; the run itself succeeded
        yield f"no evaluation: {error}"
        return
    # Under random actions an episode may never end, or the simulation may blow up.
    longest = np.nanmax(run.history.get("episode_length", 0), initial=100)
    try:
        returns = training.random_returns(run.env, max_steps=int(10 * longest), **rules)
    except (InputError, TrainingError) as error:
        yield f"no random return: {error}"
    else:
        yield f"random return: {describe_mean(returns)}"


def _report_sweep(result: Any, values: Values) -> Iterator[str]:
    yield result.summary()
    tasks = result.labels.task_axes if "env" in result.labels.axes else []
    with contextlib.suppress(InputError):  # no episode has ended, as the table shows
        config = envs.redacted(result.best(over=tasks))
        best = (f"{name}={describe_value(x)}" for name, x in config.items())
        yield f"best: {', '.join(best) or 'the only configuration'}"
    yield from _save_outputs(result, values)
    if tasks:
        write = functools.partial(result.to_csv, across_tasks=True)
        yield f"across tasks: {write_output(result.directory, 'across_tasks.csv', write)}"
    if result.errors:
        names = ", ".join(f"{i}-{j}" for i, j in itertools.islice(result.errors, 10))
        raise TrainingError(f"{len(result.errors)} runs failed; resuming tries them again: {names}")
    if result.diverged.all():
        raise TrainingError(f"every run diverged; the first met {result.run(0, 0).failure}")


def _save_outputs(result: Any, values: Values) -> Iterator[str]:
    """Write a result's table, if it has one, and its figure. Say where everything is."""
    folder = result.directory
    yield f"saved in: {shown_path(folder)}"
    if not isinstance(result, training.Run):
        yield f"table: {write_output(folder, 'table.csv', result.to_csv)}"
    if values["plot"] and importlib.util.find_spec("matplotlib"):
        yield f"learning curve: {write_output(folder, 'learning_curve.png', result.plot)}"


def _winner_command(settings: Settings, result: Any) -> str:
    """A config imports no code and holds no secret, so the command names those again."""
    algorithm = result.best.get("algorithm", settings.algorithm)
    env = result.best.get("env", settings.env)
    names = [algorithm, env] if envs.names_module(env) else []
    searched = {k.removeprefix("env."): x for k, x in result.best.items() if k.startswith("env.")}
    trusted = trusting_flags(settings.values["env_options"] | searched)
    config = _as_argument(shown_path(result.directory / "best.toml"))
    return shlex.join(["rlkit", "train", *names, "--config", config, *trusted])


def _as_argument(path: Path) -> str:
    return os.path.join(os.curdir, path) if str(path).startswith("-") else str(path)
