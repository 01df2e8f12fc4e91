"""Variants and seeds as batches of jobs, and their way to a `Sweep`."""

import collections
import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax

from rlkit import envs, report, storage
from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputError
from rlkit.hyperparameters import check_count
from rlkit.runtime.devices import Devices, resolve_devices
from rlkit.runtime.interrupts import StopRequest
from rlkit.runtime.ram import check_ram, host_ram, least_ram, ram_per_copy
from rlkit.training.job import Job, error_text
from rlkit.training.options import make_env
from rlkit.training.run import Run, saved_run
from rlkit.training.sweeps import scheduler
from rlkit.training.sweeps.executors import run_on_executor
from rlkit.training.sweeps.grid import Variant
from rlkit.training.sweeps.result import Sweep
from rlkit.training.sweeps.saved import has_ended, keep_on_host, read_run, shelved
from rlkit.training.sweeps.scheduler import Batch, Outcome, Place
from rlkit.training.warm import Source


class Means(NamedTuple):
    """The arguments of `sweep` that a folder does not keep: its machines, and the user's code."""

    workers: int = 1
    devices: Devices = None
    members_per_batch: int | None = None
    memory_limit: Any = None
    threads: int | None = None
    executor: Any = None
    callback: Any = None
    evaluate_env: Any = None
    source: Source | None = None


class Schedule:
    """Every variant with every seed, checked and split into batches. Nothing is written yet.

    Args:
        folder_of: A run's folder, by its places in `variants` and `seeds`; None to save nothing.
    """

    def __init__(
        self,
        variants: list[Variant],
        seeds: list[int],
        folder_of: Callable[[int, int], Path] | None,
        means: Means,
    ) -> None:
        self._variants, self._seeds, self._executor = variants, seeds, means.executor
        workers = check_count("workers", means.workers, at_most=LIMITS["workers"])
        _check_all_take_effect(means, variants)
        limits = {name: getattr(means, name) for name in ("members_per_batch", "memory_limit")}
        size, limit = (None if n is None else check_count(name, n) for name, n in limits.items())
        self._devices = scheduler.thread_devices(
            resolve_devices(means.devices), means.threads, 1 if means.callback else None
        )
        chosen = resolve_devices(means.devices) or jax.local_devices()
        self._workers = list(itertools.islice(itertools.cycle(chosen), workers))
        groups = collections.defaultdict(list)
        for index, variant in enumerate(variants):
            groups[variant.kind].append(index)
        counts = [(variants[x[0]], len(x) * len(seeds)) for x in groups.values()]
        _check_results_fit(counts, folder_of is not None)
        self.jobs = _jobs(variants, seeds, folder_of, means)
        self._batches: list[list[Place]] = []
        for group in groups.values():
            (first := self.jobs[group[0], 0]).check()
            places, width = [(i, j) for i in group for j in range(len(seeds))], 1
            if envs.is_compiled(first.env):
                width, room = scheduler.batch_size(first, len(places), self._devices, size, limit)
                self._devices = self._devices[:room]
            elif first.env.num_envs is not None and workers > 1:
                first.options.replace(workers=workers).fitted(first.algo, first.env)  # raises
            elif workers > 1 and chosen[0].platform == "tpu":
                raise InputError(
                    'processes cannot share a TPU: set workers to 1, or devices=jax.devices("cpu")'
                )
            # They go by the whole sweep, so that a resumed one computes alike.
            starts = range(0, len(places), width)
            self._batches += [_padded(places[i : i + width], width) for i in starts]

    def train(
        self,
        configs: list[dict[str, Any]],
        stop: StopRequest,
        progress: bool,
        directory: Path | None = None,
        may_all_fail: bool = False,
    ) -> Sweep:
        """Train the runs that have not ended in their folders, until `stop` is requested."""
        jobs, errors = self.jobs, dict[Place, BaseException]()
        runs = {place: run for place, job in jobs.items() if job.out and (run := _ended(job))}
        batches = (_batch(places, jobs, runs) for places in self._batches)
        with (
            report.Progress(len(jobs), initial=len(runs), mode=bool(progress), unit="run") as bar,
            contextlib.suppress(KeyboardInterrupt),
            contextlib.closing(self._run([x for x in batches if any(x.places)], stop)) as outcomes,
        ):
            for place, run, error in outcomes:
                if error and not isinstance(error, Exception):  # such as a callback's sys.exit()
                    raise error
                errors |= {place: error} if error else {}
                if error or run.stopped != "interrupted":
                    runs[place] = run
                    bar.update(len(runs))
        if len(errors) == len(jobs) and not may_all_fail:
            raise errors[0, 0]
        texts = {x: error_text(errors[x], jobs[x]) for x in sorted(errors)}
        for (i, j), text in itertools.islice(texts.items(), 1):
            name = Path(jobs[i, j].out or f"{i}-{j}").name
            warnings.warn(
                f"{len(errors)} of the sweep's {len(jobs)} runs failed; the first is run {name}, "
                f"with {envs.redacted(configs[i])} and seed {self._seeds[j]}:\n{text}",
                stacklevel=4,
            )
        table = [
            [shelved(runs.get((i, j))) for j in range(len(self._seeds))]
            for i in range(len(configs))
        ]
        updates = [variant.options.updates for variant in self._variants]
        return Sweep(configs, self._seeds, table, directory, updates=updates, errors=texts)

    def _run(self, batches: list[Batch], stop: StopRequest) -> Any:
        """The outcomes, with each kind of batch where that kind runs best."""
        ways = collections.defaultdict(list)
        for batch in batches:
            ways[self._way(batch.jobs[0])].append(batch)
        for (run_all, where), own in ways.items():
            yield from run_all(own, getattr(self, where), stop)

    def _way(self, job: Job) -> tuple[Callable[..., Iterator[Outcome]], str]:
        if self._executor is not None:
            return run_on_executor, "_executor"
        if envs.is_compiled(job.env) and len(self._devices) > 1:
            return scheduler.run_on_threads, "_devices"
        if (
            len(self._workers) > 1
            and not job.options.asynchronous
            and not envs.is_compiled(job.env)
        ):
            return scheduler.run_in_workers, "_workers"
        return scheduler.run_in_turn, "_devices"


def _check_all_take_effect(means: Means, variants: list[Variant]) -> None:
    """Refuse the machines that this sweep would not use."""
    given = {name: getattr(means, name) for name in ("threads", "members_per_batch", "devices")}
    given["workers"] = means.workers if means.workers != 1 else None
    unused: dict[str, str] = {}
    if not any(envs.is_compiled(variant.env) for variant in variants):
        reason = "a host environment's runs train one by one, or in workers"
        unused |= {name: reason for name in ("threads", "members_per_batch") if given[name] != 1}
    if means.executor is not None:
        reason = "the executor decides where the runs train"
        unused |= dict.fromkeys(("threads", "devices", "workers"), reason)
    for name, reason in unused.items():
        if given[name] is not None:
            raise InputError(f"{name} would have no effect: {reason}")


def _check_results_fit(groups: list[tuple[Variant, int]], is_saved: bool) -> None:
    buffers = "capacity, or pass out to keep the replay buffers on disk"
    total = {"the grid or seeds": 0, "steps": 0, buffers: 0}
    for (algo, _, options), count in groups:
        needs = least_ram(algo, options.plan, options.updates)
        total["steps"] += count * needs.pop("steps")
        total["the grid or seeds"] += count * needs["hidden"] // 2
        total[buffers] += 0 if is_saved else count * needs["capacity"]
        check_ram(needs, ram_per_copy(), "one run of this sweep")
    check_ram(total, host_ram(), "keeping this sweep's results")


def _jobs(
    variants: list[Variant],
    seeds: list[int],
    folder_of: Callable[[int, int], Path] | None,
    means: Means,
) -> dict[Place, Job]:
    jobs, seeded = {}, functools.cache(lambda options, seed: options.replace(seed=seed))
    judge = None if means.evaluate_env is None else make_env(variants[0].algo, means.evaluate_env)
    for i, variant in enumerate(variants):
        job = Job.create(*variant, means.source, judge)
        job = job._replace(resume=bool(folder_of), callback=means.callback)
        for j, seed in enumerate(seeds):
            record = {**job.record, "training": {**job.record["training"], "seed": seed}}
            out = folder_of(i, j) if folder_of else None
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
