"""A sweep as its folder holds it."""

from functools import partial
from pathlib import Path
from typing import Any

from rlkit.algorithms import Algorithm
from rlkit.errors import CheckpointError, InputError
from rlkit.storage import RunFolder, read_archive, write_archive
from rlkit.storage.checkpoints import Checkpoint, require_checkpoint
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
from rlkit.training.options import Options, check_seed
from rlkit.training.run import PathLike, load
from rlkit.training.spec import RunSpec
from rlkit.training.sweeps.result import Member, Sweep
from rlkit.training.targets import has_reached_target
from rlkit.training.warm import Source

_SOURCE = "start.npz"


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
    saved = read_sweep_record(directory)
    configs = [
        {key: tuple(x) if isinstance(x, list) else x for key, x in config.items()}
        for config in saved.configs
    ]
    members = [read_members(directory, saved, config) for config in range(len(configs))]
    return Sweep(configs, saved.seeds, members, sweep_folder(directory).path)


def read_members(directory: PathLike, saved: SweepRecord, config: int) -> list[Member]:
    """The runs of one of a saved sweep's configurations, by its index."""
    folder = sweep_folder(directory)
    return [
        read_member(run_directory(folder, config, index), with_seed(saved.runs[config], seed))
        for index, seed in enumerate(saved.seeds)
    ]


def with_seed(record: Record, seed: int) -> Record:
    """The record of a run that differs from this one only by its seed."""
    return record | {"training": record["training"] | {"seed": seed}}


def read_member(
    path: PathLike, expected: Record, algo: Algorithm | None = None, env: Any = None
) -> Member:
    """One of a sweep's runs, of which only the history is in RAM. Another run is refused.

    Without `algo` and `env`, loading the run builds them from its record.
    """
    folder = RunFolder(path)
    if not folder.checkpoints():
        return Member()
    try:
        record = read_run_record(folder)
        resumed_record(record, expected, algo, f"the sweep with {path}")
        saved = require_checkpoint(folder, record, algo)
    except InputError as error:
        raise CheckpointError(f"{error}. Delete {path} to run it again") from error
    if algo:  # this checks that the weights fit the model, which no record can show of a user's
        _ = saved.state_without_buffer
    options = Options.of_record(expected)
    history = {name: column[: options.updates] for name, column in saved.history.items()}
    on_demand = partial(load, path, algo, env)
    return Member(history, _ending(saved, options), on_demand, saved.failure or "")


def _ending(saved: Checkpoint, options: Options) -> str:
    """How a run stands for a sweep with these options, in the words of `Comparison`."""
    completed = len(saved.history["step"]) - saved.is_pending  # evaluated and called back too
    is_at_target = saved.stopped == "stop_at" and has_reached_target(saved.history, options)
    if completed >= options.updates or is_at_target or saved.stopped == "callback":
        return "finished"
    return saved.stopped if saved.stopped in ("diverged", "failed") else "unfinished"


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
