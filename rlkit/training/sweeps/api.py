"""`sweep`: every configuration with every seed."""

import collections
import contextlib
import functools
import inspect
import itertools
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax

from rlkit import envs, report, storage
from rlkit.algorithms import Algorithm
from rlkit.errors import InputTypeError, suggest
from rlkit.hyperparameters import check_count, check_flag
from rlkit.limits import LIMITS
from rlkit.training.job import Job
from rlkit.training.options import Options, check_fit, make_env, signal_names
from rlkit.training.run import PathLike, Run, saved_run
from rlkit.training.runtime.devices import Devices, resolve_devices
from rlkit.training.runtime.interrupts import StopRequest
from rlkit.training.runtime.ram import check_ram, host_ram, least_ram, total_ram
from rlkit.training.saving import record as records
from rlkit.training.saving.defaults import saved_records, with_saved_defaults
from rlkit.training.saving.sweep import SweepRecord, open_sweep, run_directory, sweep_folder
from rlkit.training.sweeps import scheduler
from rlkit.training.sweeps.grid import Grid, Variant, build_variants, expand_grid
from rlkit.training.sweeps.result import Sweep
from rlkit.training.sweeps.saved import has_ended, read_run
from rlkit.training.sweeps.scheduler import Batch, Place

_OPTIONS = (
    "checkpoint_every",
    "evaluate_every",
    "evaluate_episodes",
    "evaluate_exclusive",
    "tensorboard",
)
_CODE = ("callback", "evaluate_env")


def sweep(
    algo: Algorithm,
    env: Any,
    grid: Grid,
    *,
    seeds: int | Sequence[int],
    steps: int,
    num_envs: int = 16,
    rollout_length: int | None = None,
    workers: int = 1,
    asynchronous: bool = False,
    devices: Devices = None,
    out: PathLike | None = None,
    resume: bool = True,
    progress: bool = True,
    members_per_batch: int | None = None,
    memory_limit: float | None = None,
    threads: int | None = None,
    signals: Sequence[str] = (),
    **options: Any,
) -> Sweep:
    """Train every configuration with every seed. Ctrl-C saves, and returns the finished runs.

    On a compiled environment, runs that differ only in floats and seeds share a compilation and
    are vmapped. A run that diverges or raises is marked and changes no other; only if every run
    raises does the sweep.

    Args:
        algo: The settings that the grid does not name.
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
        **options: `callback`, `evaluate_every`, `evaluate_episodes`, `evaluate_env`,
            `evaluate_exclusive`, `checkpoint_every` and `tensorboard`, as in `train`, for each run.
    """
    for name in options.keys() - {*_OPTIONS, *_CODE}:
        known = [*inspect.signature(sweep).parameters, *_OPTIONS, *_CODE]
        raise InputTypeError(f"sweep has no argument {name!r}{suggest(name, known)}")
    env = make_env(algo, env)
    check_fit(algo, env)
    shared = Options(
        steps=steps,
        num_envs=num_envs,
        rollout_length=rollout_length,
        workers=workers if asynchronous else 1,
        asynchronous=asynchronous,
        signals=signal_names(signals),
        **{name: options.pop(name) for name in _OPTIONS if options.get(name) is not None},
    )
    configs, seeds = expand_grid(grid, seeds)
    return run_sweep(
        build_variants(algo, env, configs, shared),
        configs,
        seeds,
        workers=workers,
        devices=devices,
        out=out,
        resume=resume,
        progress=progress,
        members_per_batch=members_per_batch,
        memory_limit=memory_limit,
        threads=threads,
        **{name: options.get(name) for name in _CODE},
    )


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
    for index, record in enumerate(saved_records(out)[: len(variants)] if resume else ()):
        algo = with_saved_defaults(variants[index].algo, record)
        variants[index] = variants[index]._replace(algo=algo)
    groups = collections.defaultdict(list)
    for index, variant in enumerate(variants):
        groups[variant.kind].append(index)
    _check_results_fit([(variants[x[0]], len(x) * len(seeds)) for x in groups.values()])

    folder = None if out is None else sweep_folder(out)
    evaluate_env = None if evaluate_env is None else make_env(variants[0].algo, evaluate_env)
    jobs = _jobs(variants, seeds, folder, callback, evaluate_env)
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
    table = [[runs.get((i, j)) for j in range(len(seeds))] for i in range(len(configs))]
    updates = [variant.options.updates for variant in variants]
    return Sweep(configs, seeds, table, folder and folder.path, updates=updates, errors=tracebacks)  # type: ignore[arg-type]


def _check_results_fit(groups: list[tuple[Variant, int]]) -> None:
    total = {"the grid or seeds": 0, "steps": 0}
    for (algo, _, options), count in groups:
        needs = least_ram(algo, options.plan, options.updates)
        total["steps"] += count * needs.pop("steps")
        total["the grid or seeds"] += count * (needs["capacity"] + needs["hidden"]) // 2
        check_ram(needs, total_ram(), "one run of this sweep")
    check_ram(total, host_ram(), "keeping this sweep's results")


def _jobs(
    variants: list[Variant],
    seeds: list[int],
    folder: storage.RunFolder | None,
    callback: Any,
    evaluate_env: Any,
) -> dict[Place, Job]:
    jobs, seeded = {}, functools.cache(lambda options, seed: options.replace(seed=seed))
    for i, (algo, env, options) in enumerate(variants):
        record = records.describe_run(algo, env, options, evaluate_env)
        for j, seed in enumerate(seeds):
            own = {**record, "training": {**record["training"], "seed": seed}}
            out = run_directory(folder, i, j) if folder else None
            jobs[i, j] = Job(
                algo, env, seeded(options, seed), own, out, bool(folder), callback, evaluate_env
            )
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
    run.state, run.best_state = jax.device_get((run.state, run.best_state))
    return run


def _serialized(callback: Callable[[Run], Any]) -> Callable[[Run], Any]:
    lock = threading.Lock()

    def call(run: Run) -> Any:
        with lock:
            return callback(run)

    return call
