"""`sweep`: every configuration with every seed."""

import contextlib
import functools
import inspect
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rlkit import envs, report
from rlkit.algorithms import Algorithm
from rlkit.errors import InputError
from rlkit.hyperparameters import check_flag
from rlkit.runtime.devices import Devices
from rlkit.runtime.interrupts import StopRequest
from rlkit.storage import record as records
from rlkit.storage.sweep import (
    SweepRecord,
    open_sweep,
    read_sweep,
    run_directory,
    sweep_folder,
)
from rlkit.training.naming import CONDUCT, SHAPE, saved_evaluate_env
from rlkit.training.options import DEFAULT
from rlkit.training.run import PathLike
from rlkit.training.sweeps.executors import opened
from rlkit.training.sweeps.grid import PAIR, Grid, Variant, expand_grid
from rlkit.training.sweeps.labels import Labels
from rlkit.training.sweeps.result import Sweep
from rlkit.training.sweeps.saved import is_sweep, save_source, saved_source
from rlkit.training.sweeps.schedule import Means, Schedule
from rlkit.training.sweeps.variants import Request
from rlkit.training.warm import read_source

_BY_REQUEST = ("signals", "start_from", "preset")
_MEANS = tuple(name for name in Means._fields if name not in ("workers", "source"))


def sweep(
    algo: Algorithm | str,
    env: Any,
    grid: Grid,
    *,
    seeds: int | Sequence[int],
    steps: int | None = None,
    num_envs: int | None = None,
    rollout_length: int | None = None,
    workers: int | None = None,
    asynchronous: bool | None = None,
    stagger: int | None = None,
    devices: Devices = None,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    members_per_batch: int | None = None,
    memory_limit: float | None = None,
    threads: int | None = None,
    signals: Sequence[str] = DEFAULT,
    start_from: Any = None,
    preset: Mapping[str, Any] | None = None,
    executor: Any = None,
    **options: Any,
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
        steps: For each run.
        num_envs: As in `train`.
        rollout_length: As in `train`.
        workers: Processes that each train whole runs on a host environment. With `asynchronous`,
            as in `train`.
        asynchronous: As in `train`.
        stagger: As in `train`.
        devices: To spread the runs over; by default all of this machine's.
        out: A folder, with an ordinary run in `members/` for each. It never replaces a sweep.
        resume: If `out` holds this same sweep, resume it. `steps` may have grown, and the saved
            settings hold unless they are given.
        progress: Show a bar.
        members_per_batch: Runs in one `vmap`. By default one on a CPU, and what fits elsewhere.
        memory_limit: Bytes for the batches in flight; by default half of the devices' RAM.
        threads: Batches in flight; by default one per accelerator or CPU core. With a callback
            a CPU has one, the caller's.
        signals: As in `train`.
        start_from: As in `train`, for every run.
        preset: As in `train`.
        executor: Trains the batches elsewhere: a `concurrent.futures.Executor`, a Dask client or
            a Dask scheduler's address.
        **options: `callback`, `evaluate_every`, `evaluate_episodes`, `evaluate_env`,
            `evaluate_exclusive`, `checkpoint_every`, `save_buffer`, `stop_at` and `tensorboard`,
            as in `train`, for each run. With a name, its settings too.
    """
    named = {k: x for k, x in locals().items() if k in (*SHAPE, *_MEANS, *_BY_REQUEST)}
    configs, seeds = expand_grid(grid, seeds)
    request, means = read_arguments(algo, env, named | options, inspect.signature(sweep).parameters)
    is_resumed = resume is True and out is not None and is_sweep(out)
    variants, count = request.variants(
        configs, read_sweep(sweep_folder(out)) if is_resumed else None
    )
    means = means._replace(workers=count)
    return run_sweep(variants, configs, seeds, means, out=out, resume=resume, progress=progress)


def read_arguments(
    algo: Any, env: Any, given: dict[str, Any], known: Collection[str]
) -> tuple[Request, Means]:
    """Sort the keyword arguments that `sweep` and `tune` share."""
    source, preset = read_source(given.pop("start_from", None)), given.pop("preset", None)
    means = Means(source=source, **{name: given.pop(name, None) for name in _MEANS})
    options = {name: given.pop(name) for name in CONDUCT if name in given}
    return Request(algo, env, given, options, [*known, *CONDUCT, *_MEANS], preset, source), means


def run_sweep(
    variants: list[Variant],
    configs: list[dict[str, Any]],
    seeds: list[int],
    means: Means,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
) -> Sweep:
    """`sweep`, for configurations that are built and checked."""
    resume, folder = check_flag("resume", resume), None if out is None else sweep_folder(out)
    report.check_progress(progress)
    if resume and folder is None:
        raise InputError("resume needs out, the sweep's folder")
    source = means.source or (saved_source(folder) if folder and resume else None)
    if resume and folder and is_sweep(folder.path) and variants[0].options.evaluate_every:
        judge = saved_evaluate_env(read_sweep(folder).runs[0], means.evaluate_env)
        means = means._replace(evaluate_env=judge)
    with contextlib.ExitStack() as stack:
        means = means._replace(source=source, executor=stack.enter_context(opened(means.executor)))
        folder_of = functools.partial(run_directory, folder) if folder else None
        schedule = Schedule(variants, seeds, folder_of, means)
        stop = stack.enter_context(StopRequest())
        if folder:
            stack.enter_context(folder.lock())
            firsts = [schedule.jobs[index, 0].record for index in range(len(variants))]
            described = SweepRecord(seeds, _plain(configs), firsts)
            open_sweep(folder, described, [variant.algo for variant in variants], resume)
            if source:  # a run that has yet to begin needs it on resuming
                save_source(folder, source)
        return schedule.train(configs, stop, progress, folder.path if folder else None)


def _plain(configs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """As JSON holds them. An algorithm or an environment is its label, so that they stay apart."""
    pairs = [{name: config[name] for name in PAIR if name in config} for config in configs]
    labels = Labels(pairs).columns
    return [
        records.plain_settings(envs.redacted(config))
        | {name: labels[name][index] for name in pairs[index]}
        for index, config in enumerate(configs)
    ]
