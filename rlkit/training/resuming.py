"""`resume`: take up a saved run or sweep from its folder alone."""

from collections.abc import Mapping
from typing import Any

from rlkit import envs, storage
from rlkit.envs.descriptions import check_options
from rlkit.errors import InputError
from rlkit.logs import is_table
from rlkit.storage.rebuilding import build_algorithm, build_env
from rlkit.storage.record import Record
from rlkit.storage.search import search_folder
from rlkit.storage.sweep import sweep_folder
from rlkit.training.api import train
from rlkit.training.identity import read_run_record
from rlkit.training.resolving import resolve
from rlkit.training.run import PathLike, Run
from rlkit.training.sweeps.api import run_sweep
from rlkit.training.sweeps.grid import Config, settings_under
from rlkit.training.sweeps.launcher import open_controls
from rlkit.training.sweeps.machines import MACHINE_ARGUMENTS, Machines
from rlkit.training.sweeps.result import Sweep
from rlkit.training.sweeps.saved import is_sweep, read_sweep_record, saved_source
from rlkit.training.sweeps.specs import refuse_seed


def resume(
    directory: PathLike,
    *,
    schedule_updates: float | None = None,
    env: Any = None,
    env_options: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> Run | Sweep:
    """Resume a run or a sweep with its saved settings. It runs no code that a file names.

    For an algorithm or a network of your own, repeat the call that began it, with `resume=True`.

    Args:
        directory: The `out` of `train` or `sweep`.
        schedule_updates: A new span for a run's schedule.
        env: Needed if the environment was your own. Naming the saved id keeps its options.
        env_options: Options of the environment that a file is not trusted with, such as paths.
        **arguments: New values of options, such as `stop_at`, or `steps` for a new total to which
            the schedule stretches. Also what `train` or `sweep` takes and does not save, such as
            `devices`, `callback` or a sweep's `workers` and `executor`.
    """
    if search_folder(directory).record_path.exists():
        raise InputError(
            f"{directory} holds a search: repeat its call or command, with this as out and resume"
        )
    if is_sweep(directory):
        if schedule_updates is not None:
            raise InputError("schedule_updates is for a run; a sweep keeps those of its runs")
        return _resume_sweep(directory, env, dict(env_options or {}), **arguments)
    folder = storage.RunFolder(directory)
    record = read_run_record(folder)
    algo = build_algorithm(record, folder.record_path)
    if schedule_updates is not None:
        algo = algo.replace(schedule_updates=schedule_updates)
    env = build_env(record["env"], env, env_options)
    return train(algo, env, out=directory, resume=True, **arguments)


def _resume_sweep(
    directory: PathLike,
    env: Any,
    env_options: dict[str, Any],
    workers: int = 1,
    progress: bool = True,
    callback: Any = None,
    **arguments: Any,
) -> Sweep:
    refuse_seed(arguments)
    saved = read_sweep_record(directory)
    machines = Machines.taken_from(arguments).replace(processes=workers)
    arguments = {"start_from": saved_source(directory)} | arguments
    if is_table(env):  # read once, for all the runs
        env = build_env(saved.runs[0]["env"], env)
    specs = []
    for config, record in zip(saved.configs, saved.runs, strict=True):
        algo = build_algorithm(record, sweep_folder(directory).record_path)
        own_env = _saved_env(record, config, env, env_options)
        spec = resolve(algo, own_env, arguments, record, own_arguments=MACHINE_ARGUMENTS)
        specs.append(spec.checked().with_schedule(record))
    with open_controls(machines, progress, callback) as controls:
        return run_sweep(controls, specs, saved.configs, saved.seeds, directory, resume=True)


def _saved_env(record: Record, config: Config, env: Any, options: dict[str, Any]) -> Any:
    """One configuration's environment: the saved one, or `env` with the configuration's keys."""
    description = record["env"]
    is_saved_id = isinstance(env, str) and env == description["id"]
    if env is None or is_saved_id or "env" in config:  # then `env` may be another configuration's
        return build_env(description, env if is_saved_id else None, options)
    own = {key: x for key, x in settings_under("env.", config).items() if key not in options}
    check_options(env, own)
    return envs.make(env, **own | options)
