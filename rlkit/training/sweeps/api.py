"""`sweep`: every configuration with every seed."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from rlkit import envs, report
from rlkit.algorithms import Algorithm
from rlkit.errors import InputError
from rlkit.hyperparameters import check_flag
from rlkit.storage.record import plain_settings
from rlkit.storage.sweep import SweepRecord, run_directory, sweep_folder
from rlkit.training.run import PathLike, Run
from rlkit.training.spec import RunSpec
from rlkit.training.sweeps.grid import Config, Grid, expand_grid
from rlkit.training.sweeps.launcher import Controls, Launcher, open_controls
from rlkit.training.sweeps.machines import Machines
from rlkit.training.sweeps.result import Sweep
from rlkit.training.sweeps.saved import is_sweep, open_sweep, read_sweep_record, saved_source
from rlkit.training.sweeps.specs import PAIR, SpecMaker


def sweep(  # noqa: PLR0913 (the manual shows these arguments)
    algo: Algorithm | str,
    env: Any,
    grid: Grid,
    *,
    seeds: int | Sequence[int],
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    callback: Callable[[Run], Any] | None = None,
    **arguments: Any,
) -> Sweep:
    """Train every configuration with every seed. Ctrl-C saves, and returns the finished runs.

    On a compiled environment, runs that differ only in floats and seeds share a compilation and
    are vmapped. A run that diverges or raises is marked and changes no other; only if every run
    raises does the sweep.

    Args:
        algo: The settings that the grid does not name; or a name, as in `train`.
        env: Anything that `rlkit.envs.make` takes.
        grid: Name -> values, for every combination; or a list of configurations. A name is a
            field of `algo`, `model.hidden` and the like, `env.gravity` and the like, `num_envs`,
            `rollout_length` or `stagger`. `algorithm` and `env` replace the first two arguments.
        seeds: A count, for 0 to n - 1, or a list.
        out: A folder, with an ordinary run in `members/` for each. It never replaces a sweep.
        resume: If `out` holds this same sweep, resume it. `steps` may have grown, and the saved
            settings hold unless they are given.
        progress: Show a bar.
        callback: As in `train`, for each run.
        **arguments: Those of `train` but `seed`, for each run; and the keywords below.

    Keyword Args:
        workers (int): Processes that each train whole runs on a host environment. With
            `asynchronous`, as in `train`.
        devices (Any): To spread the runs over; by default all of this machine's.
        members_per_batch (int): Runs in one `vmap`. By default one on a CPU, and what fits
            elsewhere.
        memory_limit (int): Bytes for the batches in flight; by default half of the devices' RAM.
        threads (int): Batches in flight; by default one per accelerator or CPU core. With a
            callback a CPU has one, the caller's.
        executor (Any): Trains the batches elsewhere: a `concurrent.futures.Executor`, a Dask
            client or a Dask scheduler's address.
    """
    configs, seeds = expand_grid(grid, seeds)
    check_resumable(resume, out)
    machines = Machines.taken_from(arguments)
    saved_runs = []
    if resume and out is not None and is_sweep(out):
        saved_runs = read_sweep_record(out).runs
        if arguments.get("start_from") is None:
            arguments["start_from"] = saved_source(out)
    maker = SpecMaker(algo, env, arguments, inspect.signature(sweep).parameters)
    specs = maker.specs(configs, saved_runs)
    with open_controls(machines.replace(processes=maker.processes), progress, callback) as controls:
        return run_sweep(controls, specs, configs, seeds, out, resume)


def check_resumable(resume: Any, out: PathLike | None) -> None:
    """Raise unless `resume` is a flag, and has a folder if it is set."""
    if check_flag("resume", resume) and out is None:
        raise InputError("resume needs out, the folder to resume")


def run_sweep(
    controls: Controls,
    specs: list[RunSpec],
    configs: list[Config],
    seeds: list[int],
    out: PathLike | None,
    resume: bool,
) -> Sweep:
    """`sweep`, for configurations that are resolved."""
    if out is None:
        return Sweep(configs, seeds, Launcher(controls, specs, seeds, None).train(configs))
    folder = sweep_folder(out)
    launcher = Launcher(controls, specs, seeds, functools.partial(run_directory, folder))
    first_runs = [launcher.jobs[config, 0].record for config in range(len(configs))]
    with folder.lock():
        open_sweep(folder, SweepRecord(seeds, _plain(configs), first_runs), specs, resume)
        return Sweep(configs, seeds, launcher.train(configs), folder.path)


def _plain(configs: list[Config]) -> list[Config]:
    """As JSON holds them. An algorithm or an environment is its label, so that they stay apart."""
    pairs = [{name: config[name] for name in PAIR if name in config} for config in configs]
    labels = report.Labels(pairs).columns
    return [
        plain_settings(envs.redacted(config)) | {name: labels[name][index] for name in pairs[index]}
        for index, config in enumerate(configs)
    ]
