"""A sweep as its folder holds it."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.algorithms import Algorithm
from rlkit.errors import CheckpointError, InputError
from rlkit.storage import RunFolder, read_archive, write_archive
from rlkit.storage.checkpoints import Checkpoint, read_checkpoint
from rlkit.storage.migrations import migrate_arrays, migrate_description
from rlkit.storage.record import Record, damage_named
from rlkit.storage.sweep import SweepRecord, read_sweep, run_directory, sweep_folder, write_sweep
from rlkit.training.identity import (
    check_same,
    check_saved_options,
    following_length,
    read_run_record,
    resumed_record,
    source_of,
)
from rlkit.training.job import Job
from rlkit.training.options import Options, check_seed
from rlkit.training.run import PathLike, Run, load, saved_run
from rlkit.training.spec import RunSpec
from rlkit.training.sweeps.result import Sweep
from rlkit.training.targets import has_reached_target
from rlkit.training.warm import Source

_SOURCE = "start.npz"
_FOR_GOOD = ("diverged", "callback")  # reasons to stop that resuming does not undo


@dataclasses.dataclass
class RunOnDisk:
    """A sweep's run of which only the history and the ending are in RAM.

    Attributes:
        algo: With `env`, what it was trained with; None to build both from its record.
    """

    directory: Path
    history: dict[str, np.ndarray]
    stopped: str | None
    algo: Algorithm | None = None
    env: Any = None

    @classmethod
    def of(cls, run: Run) -> "RunOnDisk":
        """What stands for a run that is saved."""
        assert run.directory is not None
        return cls(run.directory, run.history, run.stopped, run.algo, run.env)

    def load(self) -> Run:
        return load(self.directory, self.algo, self.env)


def is_sweep(directory: PathLike) -> bool:
    """Whether a folder holds a sweep."""
    return sweep_folder(directory).record_path.exists()


def read_sweep_record(directory: PathLike) -> SweepRecord:
    """A folder's `sweep.json` in today's format, whose seeds and options are checked too."""
    folder = sweep_folder(directory)
    saved = read_sweep(folder)
    with damage_named(folder.record_path):
        for run in saved.runs:
            check_saved_options(run["training"])
        return saved._replace(seeds=list(map(check_seed, saved.seeds)))


def load_sweep(directory: PathLike) -> Sweep:
    """Open a saved sweep as of its runs' last checkpoints. It runs no code that a file names.

    Its tables and plots need none of the user's code. `sweep.run(i, j)` is `rlkit.load`.

    Raises:
        CheckpointError: If the folder is damaged, or from a newer format.
    """
    folder = sweep_folder(directory)
    saved = read_sweep_record(directory)
    options = [Options.of_record(run) for run in saved.runs]
    errors: dict[tuple[int, int], str] = {}

    def entry(config: int, seed: int) -> RunOnDisk | None:
        path = run_directory(folder, config, seed)
        checkpoint = _read_member(path, with_seed(saved.runs[config], saved.seeds[seed]))
        if checkpoint is None:
            return None
        if _has_ended(checkpoint, options[config]):
            return RunOnDisk(path, checkpoint.history, checkpoint.stopped)
        if checkpoint.stopped == "failed":
            errors[config, seed] = checkpoint.failure or ""
        return RunOnDisk(path, checkpoint.history, "interrupted")

    runs = [[entry(i, j) for j in range(len(saved.seeds))] for i in range(len(saved.configs))]
    configs = [
        {key: tuple(x) if isinstance(x, list) else x for key, x in config.items()}
        for config in saved.configs
    ]
    updates = [own.updates for own in options]
    return Sweep(configs, saved.seeds, runs, folder.path, updates=updates, errors=errors)


def with_seed(record: Record, seed: int) -> Record:
    """The record of a run that differs from this one only by its seed."""
    return record | {"training": record["training"] | {"seed": seed}}


def ended_run(job: Job) -> RunOnDisk | None:
    """The run in a job's folder, if resuming would leave it as it is."""
    if job.out is None:
        return None
    saved = _read_member(job.out, job.record, job.spec.algo)
    if saved is None or not _has_ended(saved, job.spec.options):
        return None
    # Making the run checks that its weights fit the model, which no record can show of a user's.
    return RunOnDisk.of(saved_run(saved, job.spec.env, {}, Path(job.out)))


def _read_member(path: Any, expected: Record, algo: Algorithm | None = None) -> Checkpoint | None:
    """The checkpoint of one of a sweep's runs, or None without one. Another run's is refused."""
    folder = RunFolder(path)
    if not folder.checkpoints():
        return None
    try:
        record = read_run_record(folder)
        resumed_record(record, expected, algo, f"the sweep with {path}")
        return read_checkpoint(folder, record, algo)
    except InputError as error:
        raise CheckpointError(f"{error}. Delete {path} to run it again") from error


def _has_ended(checkpoint: Checkpoint, options: Options) -> bool:
    """Whether resuming the sweep would leave this run as it is."""
    if len(checkpoint.history["step"]) >= options.updates and not checkpoint.is_pending:
        return True
    if checkpoint.stopped == "stop_at":
        return has_reached_target(checkpoint.history, options)
    return checkpoint.stopped in _FOR_GOOD


def open_sweep(folder: RunFolder, given: SweepRecord, specs: list[RunSpec], resume: bool) -> None:
    """Write `sweep.json`, unless the folder holds anything but this sweep, or a shorter one."""
    if resume and is_sweep(folder.path):
        _check_same_sweep(folder.path, given, specs)
    else:
        folder.check_unused()
    write_sweep(folder, given)
    # A run that has yet to begin needs its source on resuming, and loading opens no other folder.
    if source := specs[0].source:
        header = {"record": source.record, "directory": source.directory}
        write_archive(folder.path / _SOURCE, source.arrays, header)


def _check_same_sweep(path: Path, given: SweepRecord, specs: list[RunSpec]) -> None:
    saved = read_sweep_record(path)
    check_same(_outline(saved), _outline(given), path)
    for old, new, spec in zip(saved.runs, given.runs, specs, strict=True):
        resumed_record(old, new, spec.algo, path)
        if new["training"]["steps"] <= old["training"]["steps"]:  # they may only grow
            check_same(_length(old), _length(new), path)


def _outline(sweep: SweepRecord) -> Record:
    # Format 1 listed a schedule's span among a configuration's keys; the runs hold it too.
    configs = [
        {key: x for key, x in config.items() if key != "schedule_updates"}
        for config in sweep.configs
    ]
    return {"seeds": sweep.seeds, "configs": configs, **source_of(sweep.runs[0])}


def _length(run: Record) -> Record:
    return {"steps": run["training"]["steps"], **following_length(run)}


def saved_source(directory: PathLike) -> Source | None:
    """What a saved sweep's runs start from, if anything."""
    path = sweep_folder(directory).path / _SOURCE
    if not path.exists():
        return None
    arrays, header = read_archive(path)
    record = migrate_description(header.get("record", {}), header["format"])
    return Source(migrate_arrays(arrays, header["format"]), record, header.get("directory"))
