"""A sweep as its folder holds it."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rlkit import envs, storage
from rlkit.algorithms import Algorithm
from rlkit.envs.descriptions import check_options
from rlkit.errors import CheckpointError, InputError
from rlkit.runtime.ram import state_shapes
from rlkit.storage import record as records
from rlkit.storage.checkpoints import Checkpoint, read_checkpoint, require_checkpoint
from rlkit.storage.migrations import migrate_arrays, migrate_description
from rlkit.storage.sweep import SweepRecord, read_sweep, run_directory, sweep_folder
from rlkit.training.options import Options
from rlkit.training.run import PathLike, Run, load, saved_run
from rlkit.training.sweeps.grid import settings_under
from rlkit.training.sweeps.result import Sweep, Unloaded
from rlkit.training.targets import has_reached_target
from rlkit.training.warm import Source

_SOURCE = "start.npz"
ON_DISK = ()  # in place of a replay buffer that only the run's folder holds
FOR_GOOD = ("diverged", "callback")  # reasons to stop that resuming does not undo


@dataclasses.dataclass
class _Unloaded:
    directory: Path
    history: dict[str, np.ndarray]
    stopped: str | None

    def load(self) -> Run:
        return load(self.directory)


class _Shelved:
    """A finished run whose replay buffer stays in its folder until the run is asked for."""

    def __init__(self, run: Run) -> None:
        self._run, self.history, self.stopped = run, run.history, run.stopped

    def load(self) -> Run:
        folder = storage.RunFolder(self._run.directory or "")
        record = records.read_record(folder)
        saved = require_checkpoint(folder, record, self._run.algo)
        return saved_run(saved, self._run.env, record, folder.path)


def shelved(run: Run | None) -> Run | Unloaded | None:
    """What a `Sweep` holds of a run."""
    return _Shelved(run) if run and run.state.buffer is ON_DISK else run


def keep_on_host(run: Run, is_saved: bool) -> None:
    """Take a finished run's states off the device, but for a replay buffer that is saved."""
    if is_saved and state_shapes(run.algo).buffer is not None:
        run.state = run.state_without_buffer.replace(buffer=ON_DISK)
    run.state, run.best_state = jax.device_get((run.state, run.best_state))


def is_sweep(directory: PathLike) -> bool:
    """Whether a folder holds a sweep."""
    return sweep_folder(directory).record_path.exists()


def load_sweep(directory: PathLike) -> Sweep:
    """Open a saved sweep as of its runs' last checkpoints. It runs no code that a file names.

    Its tables and plots need none of the user's code. `sweep.run(i, j)` is `rlkit.load`.

    Raises:
        CheckpointError: If the folder is damaged, or from a newer format.
    """
    folder = sweep_folder(directory)
    saved = read_sweep(folder)

    def entry(config: int, seed: int) -> _Unloaded | None:
        path, first = run_directory(folder, config, seed), saved.runs[config]
        record = {**first, "training": {**first["training"], "seed": saved.seeds[seed]}}
        if (checkpoint := read_run(path, record)) is None:
            return None
        ended = has_ended(checkpoint, options[config])
        if checkpoint.stopped == "failed" and not ended:
            errors[config, seed] = checkpoint.failure or ""
        return _Unloaded(path, checkpoint.history, checkpoint.stopped if ended else "interrupted")

    options, errors = [Options(**run["training"]) for run in saved.runs], dict[Any, str]()
    runs = [[entry(i, j) for j in range(len(saved.seeds))] for i in range(len(saved.configs))]
    configs = [
        {k: tuple(x) if isinstance(x, list) else x for k, x in c.items()} for c in saved.configs
    ]
    updates = [own.updates for own in options]
    return Sweep(configs, saved.seeds, runs, folder.path, updates=updates, errors=errors)


def read_run(
    directory: Any, expected: records.Record, algo: Algorithm | None = None
) -> Checkpoint | None:
    """The checkpoint of one of a sweep's runs, or None without one. Another run's is refused."""
    if not (folder := storage.RunFolder(directory)).checkpoints():
        return None
    try:
        record = records.read_record(folder)
        records.resumed_record(record, expected, algo, f"the sweep with {folder.path}")
        return read_checkpoint(folder, record, algo)
    except InputError as error:
        raise CheckpointError(f"{error}. Delete {directory} to run it again") from error


def has_ended(checkpoint: Checkpoint, options: Options) -> bool:
    """Whether resuming the sweep would leave this run as it is."""
    is_whole = len(checkpoint.history["step"]) >= options.updates and not checkpoint.is_pending
    is_on_target = checkpoint.stopped == "stop_at" and has_reached_target(
        checkpoint.history, options
    )
    return is_whole or is_on_target or checkpoint.stopped in FOR_GOOD


def save_source(folder: storage.RunFolder, source: Source) -> None:
    """Keep what a sweep's runs start from in its own folder, since loading opens no other."""
    header = {"record": source.record, "directory": source.directory}
    storage.write_archive(folder.path / _SOURCE, source.arrays, header)


def saved_source(folder: storage.RunFolder) -> Source | None:
    """What `save_source` kept, if anything."""
    if not (folder.record_path.exists() and (folder.path / _SOURCE).exists()):
        return None
    arrays, header = storage.read_archive(folder.path / _SOURCE)
    record = migrate_description(header.get("record", {}), header["format"])
    return Source(migrate_arrays(arrays, header["format"]), record, header.get("directory"))


def saved_env(saved: SweepRecord, index: int, env: Any, options: dict[str, Any]) -> Any:
    """One configuration's environment: the saved one, or `env` with the configuration's keys."""
    description = saved.runs[index]["env"]
    if env is None or (isinstance(env, str) and env == description["id"]):
        return records.build_env(description, env, options)
    if "env" in saved.configs[index]:  # `env` names another configuration's
        return records.build_env(description, None, options)
    own = settings_under("env.", saved.configs[index])
    own = {name: value for name, value in own.items() if name not in options}
    check_options(env, own)
    return envs.make(env, **own | options)
