"""Every configuration with every seed: checked, split into batches, and trained to a `Sweep`."""

import collections
import contextlib
import functools
import warnings
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from rlkit import envs, report
from rlkit.runtime.interrupts import StopRequest
from rlkit.runtime.ram import check_ram, host_ram, ram_per_copy
from rlkit.training.fit import check_workers
from rlkit.training.job import Job
from rlkit.training.needs import HISTORY_BYTES_PER_UPDATE, least_ram
from rlkit.training.spec import RunSpec, error_text
from rlkit.training.sweeps import batches
from rlkit.training.sweeps.batches import JobBatch, Outcome, Place
from rlkit.training.sweeps.executors import train_on_executor
from rlkit.training.sweeps.grid import Config
from rlkit.training.sweeps.machines import Machines
from rlkit.training.sweeps.result import Sweep
from rlkit.training.sweeps.saved import RunOnDisk, ended_run

FolderOf = Callable[[int, int], Path]  # a run's folder, by its place


class Launcher:
    """Checks a sweep's runs and splits them into batches. Nothing is written before `train`.

    Args:
        specs: A run for each configuration.
        seeds: Each is trained with all of these.
        machines: Where they train.
        folder_of: None to save nothing.
        callback: For each run.
    """

    def __init__(
        self,
        specs: list[RunSpec],
        seeds: list[int],
        machines: Machines,
        folder_of: FolderOf | None,
        callback: Any = None,
    ) -> None:
        self._specs = specs
        self._seeds = seeds
        self._machines = machines
        self._folder_of = folder_of
        self._callback = callback
        machines.check_all_used(specs)
        self._thread_devices = machines.thread_devices(callback is not None)
        groups = collections.defaultdict(list)  # of the configurations that share programs
        for index, spec in enumerate(specs):
            groups[spec.program_key].append(index)
        self._check_results_fit(list(groups.values()))
        self._record_of = functools.cache(lambda config: specs[config].describe())
        self._batches = [places for group in groups.values() for places in self._split(group)]

    def train(
        self,
        configs: list[Config],
        stop: StopRequest,
        progress: bool,
        directory: Path | None = None,
        may_all_fail: bool = False,
    ) -> Sweep:
        """Train the runs that have not ended in their folders, until `stop` is requested."""
        jobs = {place: self._job(place) for places in self._batches for place in places}
        saved = {place: ended_run(job) for place, job in jobs.items()}
        runs: dict[Place, Any] = {place: run for place, run in saved.items() if run}
        to_train = [_job_batch(places, jobs, runs) for places in self._batches]
        errors: dict[Place, BaseException] = {}
        with (
            report.Progress(len(jobs), initial=len(runs), mode=bool(progress), unit="run") as bar,
            contextlib.suppress(KeyboardInterrupt),
            contextlib.closing(self._outcomes(to_train, stop)) as outcomes,
        ):
            for place, run, error, is_partial in outcomes:
                if error and not isinstance(error, Exception):  # such as a callback's sys.exit()
                    raise error
                if error:
                    errors[place] = error
                if error or (run and run.stopped != "interrupted"):
                    runs[place] = RunOnDisk.of(run) if run and is_partial else run
                    bar.update(len(runs))
        if len(errors) == len(jobs) and not may_all_fail:
            raise errors[0, 0]
        texts = {place: error_text(errors[place], jobs[place].spec) for place in sorted(errors)}
        self._warn_of_failures(texts, configs)
        table = [[runs.get((i, j)) for j in range(len(self._seeds))] for i in range(len(configs))]
        updates = [spec.options.updates for spec in self._specs]
        return Sweep(configs, self._seeds, table, directory, updates=updates, errors=texts)

    def _job(self, place: Place) -> Job:
        config, seed = place
        spec = self._specs[config].with_options(seed=self._seeds[seed])
        out = self._folder_of(config, seed) if self._folder_of else None
        shared = self._record_of(config)
        record = shared | {"training": shared["training"] | {"seed": spec.options.seed}}
        return Job(spec, record, out, resume=out is not None, callback=self._callback)

    def _split(self, group: list[int]) -> list[list[Place]]:
        """A group's runs in batches of one size. A short last one repeats its last run.

        The batches go by the whole sweep, so that a resumed one computes alike.
        """
        first = self._job((group[0], 0))
        first.check()
        places = [(config, seed) for config in group for seed in range(len(self._seeds))]
        size = 1
        if envs.is_compiled(first.spec.env):
            size, room = self._machines.batch_size(first.spec, len(places), self._thread_devices)
            self._thread_devices = self._thread_devices[:room]
        elif self._machines.processes > 1:
            check_workers(first.spec.env, has_workers=True)
            self._machines.process_devices()  # raises if there can be none
        places += [places[-1]] * (-len(places) % size)
        return [places[start : start + size] for start in range(0, len(places), size)]

    def _outcomes(self, to_train: list[JobBatch], stop: StopRequest) -> Generator[Outcome]:
        """Train each kind of batch where that kind runs best."""
        machines = self._machines
        to_train = [batch for batch in to_train if any(batch.places)]
        if machines.executor is not None:
            yield from train_on_executor(to_train, machines.executor, stop)
            return
        on_threads, in_workers, in_turn = [], [], []
        for batch in to_train:
            spec = batch.jobs[0].spec
            is_compiled = envs.is_compiled(spec.env)
            if is_compiled and len(self._thread_devices) > 1:
                on_threads.append(batch)
            elif not is_compiled and machines.processes > 1 and not spec.options.asynchronous:
                in_workers.append(batch)
            else:
                in_turn.append(batch)
        yield from batches.train_on_threads(on_threads, self._thread_devices, stop)
        if in_workers:
            yield from batches.train_in_workers(in_workers, machines.process_devices(), stop)
        yield from batches.train_in_turn(in_turn, self._thread_devices, stop)

    def _check_results_fit(self, groups: list[list[int]]) -> None:
        buffers = "capacity, or pass out to keep the replay buffers on disk"
        total = {"the grid or seeds": 0, "steps": 0, buffers: 0}
        for group in groups:
            spec = self._specs[group[0]]
            count = len(group) * len(self._seeds)
            needs = least_ram(spec)
            check_ram(needs, ram_per_copy(), "one run of this sweep")
            total["steps"] += count * HISTORY_BYTES_PER_UPDATE * spec.options.updates
            total["the grid or seeds"] += count * needs["hidden"] // 2
            total[buffers] += 0 if self._folder_of else count * needs["capacity"]
        check_ram(total, host_ram(), "keeping this sweep's results")

    def _warn_of_failures(self, texts: dict[Place, str], configs: list[Config]) -> None:
        if not texts:
            return
        config, seed = min(texts)
        name = self._folder_of(config, seed).name if self._folder_of else f"{config}-{seed}"
        warnings.warn(
            f"{len(texts)} of the sweep's {len(configs) * len(self._seeds)} runs failed; the first "
            f"is run {name}, with {envs.redacted(configs[config])} and seed {self._seeds[seed]}:\n"
            f"{texts[config, seed]}",
            stacklevel=5,
        )


def _job_batch(places: list[Place], jobs: dict[Place, Job], ended: dict[Place, Any]) -> JobBatch:
    """The slots of runs that have ended, and those that repeat the one before, stay idle."""
    active: list[Place | None] = []
    for slot, place in enumerate(places):
        is_padding = slot > 0 and place == places[slot - 1]
        active.append(None if is_padding or place in ended else place)
    return JobBatch([jobs[place] for place in places], active)
