"""`sweep`: every configuration with every seed."""

import collections
import contextlib
import functools
import inspect
import itertools
import threading
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlkit import envs, report, storage
from rlkit.algorithms import Algorithm
from rlkit.hyperparameters import check_count, check_flag
from rlkit.limits import LIMITS
from rlkit.training.job import Job
from rlkit.training.naming import SHAPE, options_for, saved_settings, set_up, with_span
from rlkit.training.options import make_env, signal_names
from rlkit.training.run import PathLike, Run, saved_run
from rlkit.training.runtime.devices import Devices, resolve_devices
from rlkit.training.runtime.interrupts import StopRequest
from rlkit.training.runtime.ram import check_ram, host_ram, least_ram, total_ram
from rlkit.training.saving import record as records
from rlkit.training.saving.defaults import with_saved_defaults
from rlkit.training.saving.sweep import (
    SweepRecord,
    open_sweep,
    read_sweep,
    run_directory,
    sweep_folder,
)
from rlkit.training.sweeps import scheduler
from rlkit.training.sweeps.grid import Grid, Variant, build_variants, expand_grid
from rlkit.training.sweeps.result import Sweep
from rlkit.training.sweeps.saved import (
    has_ended,
    is_sweep,
    keep_on_host,
    read_run,
    save_source,
    saved_source,
    shelved,
)
from rlkit.training.sweeps.scheduler import Batch, Place
from rlkit.training.warm import Source, read_source

_OPTIONS = (
    "checkpoint_every",
    "evaluate_every",
    "evaluate_episodes",
    "evaluate_exclusive",
    "stop_at",
    "save_buffer",
    "tensorboard",
)
_CODE = ("callback", "evaluate_env")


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
    devices: Devices = None,
    out: PathLike | None = None,
    resume: bool = True,
    progress: bool = True,
    members_per_batch: int | None = None,
    memory_limit: float | None = None,
    threads: int | None = None,
    signals: Sequence[str] = (),
    start_from: Any = None,
    preset: Mapping[str, Any] | None = None,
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
            field of `algo`, `model.hidden` and the like, `env.gravity` and the like, `num_envs`
            or `rollout_length`.
        seeds: A count, for 0 to n - 1, or a list.
        steps: For each run.
        num_envs: As in `train`.
        rollout_length: As in `train`.
        workers: Processes that each train whole runs on a host environment. With `asynchronous`,
            as in `train`.
        asynchronous: As in `train`.
        devices: To spread the runs over; by default all of this machine's.
        out: A folder, with an ordinary run in `members/` for each.
        resume: If `out` holds this same sweep, resume it. `steps` may have grown.
        progress: Show a bar.
        members_per_batch: Runs in one `vmap`. By default one on a CPU, and what fits elsewhere.
        memory_limit: Bytes for the batches in flight; by default half of the devices' RAM.
        threads: Batches in flight; by default one per accelerator or CPU core. With a callback
            a CPU has one, the caller's.
        signals: As in `train`.
        start_from: As in `train`, for every run.
        preset: As in `train`.
        **options: `callback`, `evaluate_every`, `evaluate_episodes`, `evaluate_env`,
            `evaluate_exclusive`, `checkpoint_every`, `save_buffer`, `stop_at` and `tensorboard`,
            as in `train`, for each run. With a name, its settings too.
    """
    configs, seeds = expand_grid(grid, seeds)
    source, code = read_source(start_from), {name: options.pop(name, None) for name in _CODE}
    plain = {name: x for name in _OPTIONS if (x := options.pop(name, None)) is not None}
    shape = dict(zip(SHAPE, (steps, num_envs, rollout_length, workers, asynchronous), strict=True))
    saved = (
        read_sweep(sweep_folder(out))
        if resume is True and out is not None and is_sweep(out)
        else None
    )
    known = [*inspect.signature(sweep).parameters, *_OPTIONS, *_CODE]
    sizes = [config["num_envs"] for config in configs if "num_envs" in config]
    setup = set_up(
        algo, env, shape | options, known, preset, source, _shared_settings(algo, saved), sizes
    )
    shared = options_for(setup, signals=signal_names(signals), **plain)
    variants = build_variants(
        setup.algo,
        setup.env,
        configs,
        shared.replace(workers=shared.workers if shared.asynchronous else 1),
    )
    for index, (own, _, fitted) in enumerate(variants):
        if saved and len(saved.runs) == len(variants):
            span = saved.runs[index]["hyperparameters"].get("schedule_updates")
            own = with_saved_defaults(own, saved.runs[index])
            own = own.replace(schedule_updates=span) if own.schedule_updates is None else own
        variants[index] = variants[index]._replace(algo=with_span(own, fitted, setup.least_steps))
    return run_sweep(
        variants,
        configs,
        seeds,
        workers=shared.workers,
        source=source,
        devices=devices,
        out=out,
        resume=resume,
        progress=progress,
        members_per_batch=members_per_batch,
        memory_limit=memory_limit,
        threads=threads,
        **code,
    )


def _shared_settings(algo: Any, saved: SweepRecord | None) -> dict[str, Any] | None:
    """The settings of a saved sweep's runs, each from a run whose configuration does not set it."""
    if saved is None or not isinstance(algo, str):
        return None
    settings = saved_settings(algo, saved.runs[0], None) or {}
    for key in saved.configs[0]:
        other = next(
            (run for run, x in zip(saved.runs, saved.configs, strict=True) if key not in x), None
        )
        if other and (name := key.removeprefix("model.")) in settings:
            settings[name] = (saved_settings(algo, other, None) or {})[name]
    if len({run["training"]["rollout_length"] for run in saved.runs}) > 1:
        del settings["rollout_length"]  # it follows from the grid, or from num_envs
    return settings | {"schedule_updates": None}  # each run's own comes later


def run_sweep(
    variants: list[Variant],
    configs: list[dict[str, Any]],
    seeds: list[int],
    *,
    workers: int = 1,
    devices: Devices = None,
    out: PathLike | None = None,
    resume: bool = True,
    progress: bool = True,
    members_per_batch: int | None = None,
    memory_limit: Any = None,
    threads: int | None = None,
    callback: Any = None,
    evaluate_env: Any = None,
    source: Source | None = None,
) -> Sweep:
    """`sweep`, for configurations that are built and checked."""
    resume, workers = (
        check_flag("resume", resume),
        check_count("workers", workers, at_most=LIMITS["workers"]),
    )
    report.check_progress(progress)
    limits = {"members_per_batch": members_per_batch, "memory_limit": memory_limit}
    size, limit = (None if n is None else check_count(name, n) for name, n in limits.items())
    chosen = scheduler.thread_devices(resolve_devices(devices), threads, 1 if callback else None)
    groups = collections.defaultdict(list)
    for index, variant in enumerate(variants):
        groups[variant.kind].append(index)
    _check_results_fit(
        [(variants[x[0]], len(x) * len(seeds)) for x in groups.values()], out is not None
    )

    folder = None if out is None else sweep_folder(out)
    evaluate_env = None if evaluate_env is None else make_env(variants[0].algo, evaluate_env)
    source = source or (saved_source(folder) if folder and resume else None)
    jobs = _jobs(variants, seeds, folder, source, callback, evaluate_env)
    batches: list[list[Place]] = []
    for group in groups.values():
        (first := jobs[group[0], 0]).check()
        places, width = [(i, j) for i in group for j in range(len(seeds))], 1
        if envs.is_compiled(first.env):
            width, in_flight = scheduler.batch_size(first, len(places), chosen, size, limit)
            chosen = chosen[:in_flight]
        # They go by the whole sweep, so that a resumed one computes alike.
        batches += [_padded(places[i : i + width], width) for i in range(0, len(places), width)]
    for index in range(len(variants)):
        jobs[index, 0].check_schedule()

    env, options = variants[0][1:]
    run_all: Any = functools.partial(scheduler.run_in_turn, devices=chosen)
    if envs.is_compiled(env) and len(chosen) > 1:
        run_all = functools.partial(scheduler.run_on_threads, devices=chosen)
        one_at_a_time = callback and _serialized(callback)
        jobs = {place: job._replace(callback=one_at_a_time) for place, job in jobs.items()}
    elif workers > 1 and not options.asynchronous and not envs.is_compiled(env):
        if env.num_envs is not None:
            options.replace(workers=workers).fitted(*variants[0][:2])  # raises, and says why
        run_all = functools.partial(scheduler.run_in_workers, count=workers)

    runs: dict[Place, Run] = {}
    errors: dict[Place, BaseException] = {}
    with contextlib.ExitStack() as stack:
        stop = stack.enter_context(StopRequest())
        if folder:
            stack.enter_context(folder.lock())
            firsts = [jobs[index, 0].record for index in range(len(variants))]
            described = SweepRecord(seeds, list(map(records.plain_settings, configs)), firsts)
            open_sweep(folder, described, [variant.algo for variant in variants], resume)
            if source:  # a run that has yet to begin needs it on resuming
                save_source(folder, source)
            runs = {place: run for place, job in jobs.items() if (run := _ended(job))}
        bar = report.Progress(len(jobs), initial=len(runs), mode=bool(progress), unit="run")
        stack.enter_context(bar)
        stack.enter_context(contextlib.suppress(KeyboardInterrupt))
        waiting = [batch for places in batches if any((batch := _batch(places, jobs, runs)).places)]
        outcomes = stack.enter_context(contextlib.closing(run_all(waiting, stop=stop)))
        for place, run, error in outcomes:
            if error and not isinstance(error, Exception):  # such as a callback's sys.exit()
                raise error
            errors |= {place: error} if error else {}
            if error or run.stopped != "interrupted":
                runs[place] = run
                bar.update(len(runs))
    if len(errors) == len(jobs):
        raise errors[0, 0]
    tracebacks = {
        place: "".join(traceback.format_exception(errors[place])) for place in sorted(errors)
    }
    for (i, j), text in itertools.islice(tracebacks.items(), 1):
        warnings.warn(
            f"{len(errors)} of the sweep's {len(jobs)} runs failed; the first is run {i}-{j}, with "
            f"{configs[i]} and seed {seeds[j]}:\n{text}",
            stacklevel=3,
        )
    table = [[shelved(runs.get((i, j))) for j in range(len(seeds))] for i in range(len(configs))]
    updates = [variant.options.updates for variant in variants]
    return Sweep(configs, seeds, table, folder and folder.path, updates=updates, errors=tracebacks)  # type: ignore[arg-type]


def _check_results_fit(groups: list[tuple[Variant, int]], is_saved: bool) -> None:
    buffers = "capacity, or pass out to keep the replay buffers on disk"
    total = {"the grid or seeds": 0, "steps": 0, buffers: 0}
    for (algo, _, options), count in groups:
        needs = least_ram(algo, options.plan, options.updates)
        total["steps"] += count * needs.pop("steps")
        total["the grid or seeds"] += count * needs["hidden"] // 2
        total[buffers] += 0 if is_saved else count * needs["capacity"]
        check_ram(needs, total_ram(), "one run of this sweep")
    check_ram(total, host_ram(), "keeping this sweep's results")


def _jobs(
    variants: list[Variant],
    seeds: list[int],
    folder: storage.RunFolder | None,
    source: Source | None,
    callback: Any,
    evaluate_env: Any,
) -> dict[Place, Job]:
    jobs, seeded = {}, functools.cache(lambda options, seed: options.replace(seed=seed))
    for i, variant in enumerate(variants):
        job = Job.create(*variant, source, evaluate_env)._replace(
            resume=bool(folder), callback=callback
        )
        for j, seed in enumerate(seeds):
            record = {**job.record, "training": {**job.record["training"], "seed": seed}}
            out = run_directory(folder, i, j) if folder else None
            jobs[i, j] = job._replace(options=seeded(job.options, seed), record=record, out=out)
    return jobs


def _padded(places: list[Place], width: int) -> list[Place]:
    return places + places[-1:] * (width - len(places))


def _batch(places: list[Place], jobs: dict[Place, Job], ended: dict[Place, Run]) -> Batch:
    """The slots of runs that have ended, and those that repeat the one before, stay idle."""
    pairs = zip(places, [None, *places], strict=False)
    return Batch(
        [jobs[x] for x in places], [None if x in ended or x == last else x for x, last in pairs]
    )


def _ended(job: Job) -> Run | None:
    """The run in a job's folder, if resuming would leave it as it is."""
    saved = read_run(job.out, job.record, job.algo)
    if saved is None or not has_ended(saved, job.options):
        return None
    run = saved_run(saved, job.env, job.record, storage.RunFolder(job.out or "").path)
    keep_on_host(run, is_saved=True)
    return run


def _serialized(callback: Callable[[Run], Any]) -> Callable[[Run], Any]:
    lock = threading.Lock()

    def call(run: Run) -> Any:
        with lock:
            return callback(run)

    return call
