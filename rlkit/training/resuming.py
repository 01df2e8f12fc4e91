"""`resume`: take up a saved run or sweep from its folder alone."""

from collections.abc import Mapping
from typing import Any

from rlkit import storage
from rlkit.errors import InputError
from rlkit.training.api import train
from rlkit.training.naming import for_run
from rlkit.training.options import Options
from rlkit.training.run import PathLike, Run
from rlkit.training.saving import record as records
from rlkit.training.saving.sweep import read_sweep, search_folder, sweep_folder
from rlkit.training.sweeps.api import run_sweep
from rlkit.training.sweeps.grid import Variant
from rlkit.training.sweeps.result import Sweep
from rlkit.training.sweeps.saved import is_sweep, saved_env
from rlkit.training.sweeps.schedule import Means


def resume(
    directory: PathLike,
    *,
    steps: int | None = None,
    schedule_updates: float | None = None,
    env: Any = None,
    env_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Run | Sweep:
    """Resume a run or a sweep with its saved settings. It runs no code that a file names.

    For an algorithm or a network of your own, repeat the call that began it, with `resume=True`.

    Args:
        directory: The `out` of `train` or `sweep`.
        steps: A new total for each run, to which its schedule stretches; by default the saved one.
        schedule_updates: A new span for a run's schedule.
        env: Needed if the environment was your own. Naming the saved id keeps its options.
        env_options: Options of the environment that a file is not trusted with, such as paths.
        **options: What `train` or `sweep` takes and does not save, such as `devices`, `callback`
            or a sweep's `workers` and `executor`.
    """
    longer = {} if steps is None else {"steps": steps}
    if search_folder(directory).record_path.exists():
        raise InputError(
            f"{directory} holds a search: repeat its call or command, with this as out"
        )
    if not is_sweep(directory):
        folder = storage.RunFolder(directory)
        record = records.read_record(folder)
        algo = records.build_algorithm(record, folder.record_path)
        if schedule_updates is not None:
            algo = algo.replace(schedule_updates=schedule_updates)
        env = records.build_env(record["env"], env, env_options)
        options["evaluate_env"] = _evaluate_env(record, options.get("evaluate_env"))
        return train(algo, env, **record["training"] | longer | options, out=directory, resume=True)
    if schedule_updates is not None:
        raise InputError("schedule_updates is for a run; a sweep keeps the schedules of its runs")
    saved, variants = read_sweep(folder := sweep_folder(directory)), []
    for index, record in enumerate(saved.runs):
        algo = records.build_algorithm(record, folder.record_path)
        own_env = saved_env(saved, index, env, dict(env_options or {}))
        own = Options(**record["training"] | longer).fitted(algo, own_env)
        variants.append(Variant(for_run(algo, own, record), own_env, own))
    options["evaluate_env"] = _evaluate_env(saved.runs[0], options.get("evaluate_env"))
    means = Means(**{name: options.pop(name) for name in Means._fields if name in options})
    return run_sweep(variants, saved.configs, saved.seeds, means, out=directory, **options)


def _evaluate_env(record: records.Record, given: Any) -> Any:
    """The environment of the periodic evaluations, if it is not the one that is trained on."""
    if not (description := record.get("evaluate_env")):
        return given
    try:
        return records.build_env(description, given)
    except InputError as error:
        raise InputError(
            f"for its evaluations, {error.reason}: call rlkit.resume(DIR, evaluate_env=...)"
        ) from error
