"""Every configuration with every seed: checked, split into batches, and trained."""

import collections
import contextlib
import itertools
import warnings
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rlkit import envs, report
from rlkit.runtime.interrupts import StopRequest
from rlkit.runtime.ram import check_ram, host_ram, ram_per_copy
from rlkit.training.fit import check_workers
from rlkit.training.job import Job
from rlkit.training.needs import HISTORY_BYTES_PER_UPDATE, least_ram
from rlkit.training.spec import RunSpec
from rlkit.training.sweeps.batches import (
    Jobs,
    Outcome,
    Place,
    train_here,
    train_in_workers,
    train_on_threads,
)
from rlkit.training.sweeps.executors import open_executor, train_on_executor
from rlkit.training.sweeps.grid import Config
from rlkit.training.sweeps.machines import Machines
from rlkit.training.sweeps.result import Member, Members
from rlkit.training.sweeps.saved import read_member, with_seed


class Controls(NamedTuple):
    """What one call of `sweep`, `tune` or `resume` sets for all its runs, and no folder keeps."""

    machines: Machines
    progress: bool
    callback: Any
    stop: StopRequest


@contextlib.contextmanager
def open_controls(machines: Machines, progress: bool, callback: Any) -> Iterator[Controls]:
    """Inside this the executor is connected, and Ctrl-C is a request to stop."""
    report.check_progress(progress)
    with contextlib.ExitStack() as stack:
        machines = machines.replace(executor=open_executor(machines.executor, stack))
        yield Controls(machines, progress, callback, stack.enter_context(StopRequest()))


class Launcher:
    """Checks a sweep's runs and splits them into batches. Nothing is written before `train`.

    Args:
        controls: Where and how they train.
        specs: A run for each configuration.
        seeds: Each is trained with all of these.
        folder_of: From a run's place to its folder; None to save nothing.

    Attributes:
        jobs: Every run, by its place.
    """

    def __init__(
        self,
        controls: Controls,
        specs: list[RunSpec],
        seeds: list[int],
        folder_of: Callable[[int, int], Path] | None,
    ) -> None:
        self._controls = controls
        self._specs = specs
        self._seeds = seeds
        controls.machines.check_all_used(specs)
        self._devices = controls.machines.thread_devices(controls.callback is not None)
        groups = collections.defaultdict(list)  # of the configurations that share programs
        for config, spec in enumerate(specs):
            groups[spec.program_key].append(config)
        self._check_results_fit(list(groups.values()), is_saved=bool(folder_of))

        self.jobs: dict[Place, Job] = {}
        for config, spec in enumerate(specs):
            record = spec.describe()
            for index, seed in enumerate(seeds):
                place = config, index
                out = folder_of(*place) if folder_of else None
                seeded = spec.with_options(seed=seed)
                job = Job(seeded, with_seed(record, seed), out, bool(out), controls.callback, place)
                job.check()
                self.jobs[place] = job
        self._batches = [jobs for group in groups.values() for jobs in self._split(group)]

    def train(self, configs: list[Config], may_all_fail: bool = False) -> Members:
        """Train the runs that have not ended in their folders, until a stop is requested."""
        ended: dict[Place, Member] = {}
        for place, job in self.jobs.items():
            if job.out:
                saved = read_member(job.out, job.record, job.spec.algo, job.spec.env)
                if saved.ending in ("finished", "diverged"):
                    ended[place] = saved
        # The batches go by the whole sweep, so that a resumed one computes alike.
        left = [[job for job in jobs if job.place not in ended] for jobs in self._batches]
        errors: dict[Place, BaseException] = {}
        mode = bool(self._controls.progress)
        with (
            report.Progress(len(self.jobs), initial=len(ended), mode=mode, unit="run") as bar,
            contextlib.suppress(KeyboardInterrupt),
            contextlib.closing(self._outcomes(list(filter(None, left)))) as outcomes,
        ):
            for outcome in outcomes:
                place, error = outcome.place, outcome.error
                if isinstance(error, Exception):
                    errors[place] = error
                elif error:  # such as a callback's sys.exit()
                    raise error
                ended[place] = outcome.as_member(self.jobs[place])
                bar.update(len(ended))
        if len(errors) == len(self.jobs) and not may_all_fail:
            raise errors[0, 0]
        if errors:
            config, seed = first = min(errors)
            name = Path(self.jobs[first].out or f"{config}-{seed}").name
            warnings.warn(
                f"{len(errors)} of the sweep's {len(self.jobs)} runs failed; the first is run "
                f"{name}, with {envs.redacted(configs[config])} and seed {self._seeds[seed]}:\n"
                f"{ended[first].failure}",
                stacklevel=4,
            )
        seeds = range(len(self._seeds))
        return [[ended.get((i, j), Member()) for j in seeds] for i in range(len(configs))]

    def _split(self, group: list[int]) -> Iterator[Jobs]:
        """The runs of configurations that share programs, in batches of one size."""
        machines, spec = self._controls.machines, self._specs[group[0]]
        jobs = [self.jobs[place] for place in itertools.product(group, range(len(self._seeds)))]
        size = 1
        if envs.is_compiled(spec.env):
            size, room = machines.batch_size(spec, len(jobs), self._devices)
            self._devices = self._devices[:room]
        elif machines.processes > 1:
            check_workers(spec.env, has_workers=True)
            machines.process_devices()  # raises if there can be none
        for start in range(0, len(jobs), size):
            batch = enumerate(jobs[start : start + size])
            yield [job._replace(batch_size=size, slot=slot) for slot, job in batch]

    def _outcomes(self, batches: list[Jobs]) -> Generator[Outcome]:
        """Train each kind of batch where that kind runs best."""
        machines, stop = self._controls.machines, self._controls.stop
        if machines.executor is not None:
            yield from train_on_executor(batches, machines.executor, stop)
            return
        on_threads, in_workers = [], []
        for jobs in batches:
            spec = jobs[0].spec
            is_compiled = envs.is_compiled(spec.env)
            if is_compiled and len(self._devices) > 1:
                on_threads.append(jobs)
            elif not is_compiled and machines.processes > 1 and not spec.options.asynchronous:
                in_workers.append(jobs)
            else:
                yield from train_here(jobs, stop, self._devices[0])
        yield from train_on_threads(on_threads, self._devices, stop)
        if in_workers:
            yield from train_in_workers(in_workers, machines.process_devices(), stop)

    def _check_results_fit(self, groups: list[list[int]], is_saved: bool) -> None:
        buffers = "capacity, or pass out to keep the replay buffers on disk"
        total = {"the grid or seeds": 0, "steps": 0, buffers: 0}
        for group in groups:
            spec = self._specs[group[0]]
            count = len(group) * len(self._seeds)
            needs = least_ram(spec)
            check_ram(needs, ram_per_copy(), "one run of this sweep")
            total["steps"] += count * HISTORY_BYTES_PER_UPDATE * spec.options.updates
            total["the grid or seeds"] += count * needs["hidden"] // 2
            total[buffers] += 0 if is_saved else count * needs["capacity"]
        check_ram(total, host_ram(), "keeping this sweep's results")
