"""A sweep as its folder holds it."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from rlkit import envs, storage
from rlkit.algorithms import Algorithm
from rlkit.envs.descriptions import check_options
from rlkit.errors import CheckpointError
from rlkit.training.options import Options
from rlkit.training.run import PathLike, Run, load
from rlkit.training.saving import record as records
from rlkit.training.saving.checkpoints import Checkpoint, read_checkpoint
from rlkit.training.saving.sweep import SweepRecord, read_sweep, run_directory, sweep_folder
from rlkit.training.sweeps.grid import settings_under
from rlkit.training.sweeps.result import Sweep

FOR_GOOD = ("diverged", "callback")  # reasons to stop that resuming does not undo


@dataclasses.dataclass
class _Unloaded:
    directory: Path
    history: dict[str, np.ndarray]
    stopped: str | None

    def load(self) -> Run:
        return load(self.directory)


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
        path = run_directory(folder, config, seed)
        if (checkpoint := read_run(path)) is None:
            return None
        ended = has_ended(checkpoint, Options(**saved.runs[config]["training"]))
        return _Unloaded(path, checkpoint.history, checkpoint.stopped if ended else "interrupted")

    runs = [[entry(i, j) for j in range(len(saved.seeds))] for i in range(len(saved.configs))]
    configs = [
        {k: tuple(x) if isinstance(x, list) else x for k, x in c.items()} for c in saved.configs
    ]
    return Sweep(configs, saved.seeds, runs, folder.path)


def read_run(directory: Any, algo: Algorithm | None = None) -> Checkpoint | None:
    """The checkpoint of one of a sweep's runs, or None without one."""
    try:
        return read_checkpoint(storage.RunFolder(directory), algo)
    except CheckpointError as error:
        raise CheckpointError(f"{error}. Delete {directory} to run it again") from error


def has_ended(checkpoint: Checkpoint, options: Options) -> bool:
    """Whether resuming the sweep would leave this run as it is."""
    updates = options.plan.updates_for(options.steps)
    return len(checkpoint.history["step"]) >= updates or checkpoint.stopped in FOR_GOOD


def saved_env(saved: SweepRecord, index: int, env: Any, options: dict[str, Any]) -> Any:
    """One configuration's environment: the saved one, or `env` with the configuration's keys."""
    description = saved.runs[index]["env"]
    if env is None or (isinstance(env, str) and env == description["id"]):
        return records.build_env(description, env, options)
    own = settings_under("env.", saved.configs[index])
    check_options(env, own)
    return envs.make(env, **options | own)
