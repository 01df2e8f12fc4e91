"""`resume`: take up a saved run or sweep from its folder alone."""

from collections.abc import Mapping
from typing import Any

from rlkit import storage
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.storage import record as records
from rlkit.storage.sweep import read_sweep, search_folder, sweep_folder
from rlkit.training.api import train
from rlkit.training.naming import CONDUCT, for_run
from rlkit.training.options import Options
from rlkit.training.run import PathLike, Run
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
            or a sweep's `workers` and `executor`; and new values of `stop_at`, `evaluate_every` and
            the like.
    """
    if search_folder(directory).record_path.exists():
        raise InputError(
            f"{directory} holds a search: repeat its call or command, with this as out and resume"
        )
    if steps is not None:
        options["steps"] = steps
    if is_sweep(directory):
        if schedule_updates is not None:
            raise InputError("schedule_updates is for a run; a sweep keeps those of its runs")
        return _resume_sweep(directory, env, dict(env_options or {}), options)
    folder = storage.RunFolder(directory)
    record = records.read_record(folder)
    algo = records.build_algorithm(record, folder.record_path)
    if schedule_updates is not None:
        algo = algo.replace(schedule_updates=schedule_updates)
    env = records.build_env(record["env"], env, env_options)
    return train(algo, env, **options, out=directory, resume=True)


def _resume_sweep(
    directory: PathLike, env: Any, env_options: dict[str, Any], options: dict[str, Any]
) -> Sweep:
    changeable = ("steps", *CONDUCT)
    machines = [name for name in Means._fields if name != "source"]
    known = [*changeable, *machines, "progress"]
    unknown = [name for name in options if name not in known]
    if unknown:
        raise InputTypeError(
            f"resuming a sweep takes no {unknown[0]!r}{suggest(unknown[0], known)}"
        )
    changes = {name: x for name, x in options.items() if name in changeable}
    folder = sweep_folder(directory)
    saved = read_sweep(folder)
    variants = []
    for index, record in enumerate(saved.runs):
        algo = records.build_algorithm(record, folder.record_path)
        own_env = saved_env(saved, index, env, env_options)
        own = Options(**record["training"] | changes).fitted(algo, own_env)
        variants.append(Variant(for_run(algo, own, record), own_env, own))
    means = Means(**{name: x for name, x in options.items() if name in machines})
    progress = options.get("progress", True)
    return run_sweep(
        variants, saved.configs, saved.seeds, means, out=directory, resume=True, progress=progress
    )
