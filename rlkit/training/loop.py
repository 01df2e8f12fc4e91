"""`train`: check the arguments, pick a driver, open the folder, and run."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

from rlkit import envs, report, storage
from rlkit.algorithms import Algorithm
from rlkit.errors import ResumeWarning, import_extra
from rlkit.hyperparameters import check_count, check_flag
from rlkit.training import records
from rlkit.training.compiled import CompiledDriver
from rlkit.training.devices import Devices, Placement, resolve_devices
from rlkit.training.history import History
from rlkit.training.hosted import AsynchronousDriver, HostDriver
from rlkit.training.memory import check_memory, run_memory, total_memory
from rlkit.training.plan import Plan, check_divides, check_fit, check_seed, make_plan
from rlkit.training.run import PathLike, Run, read_checkpoint, write_settings
from rlkit.training.signals import StopRequest
from rlkit.training.supervisor import Supervisor


def train(
    algo: Algorithm,
    env: Any,
    *,
    steps: int,
    seed: int = 0,
    num_envs: int = 16,
    rollout_length: int | None = None,
    workers: int = 1,
    asynchronous: bool = False,
    devices: Devices = None,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool | str = True,
    callback: Callable[[Run], Any] | None = None,
    checkpoint_every: int | None = None,
    evaluate_every: int | None = None,
    evaluate_episodes: int = 10,
    evaluate_env: Any = None,
    tensorboard: bool = False,
) -> Run:
    """Train `algo` on `env`. Ctrl-C saves the run and returns it as far as it got.

    Args:
        algo: Such as `rlkit.TRPO(model)`.
        env: Anything that `rlkit.envs.make` takes.
        steps: Buys ceil(steps / (num_envs * rollout_length)) updates; on resuming, in total.
        seed: Decides the weights, the episodes and the actions.
        num_envs: The total over all workers and devices.
        rollout_length: Steps of each environment per update; None for the algorithm's default.
        workers: Processes for an environment on the host. A compiled one needs none, and there
            this counts only the modelled workers of an asynchronous run.
        asynchronous: Apply each worker's gradient as it arrives (A3C).
        devices: A count, "all" or a list of JAX devices, to share the environments and the batch.
        out: A folder for the settings, checkpoints and `metrics.csv`. It never replaces a run.
        resume: Go on from the newest checkpoint in `out`, if there is one.
        progress: True for a bar, "plot" for a live curve in a notebook too, False for nothing.
        callback: Called with the run after every update. Returning True stops the run.
        checkpoint_every: In steps. By default there is one a minute; there is always a last one.
        evaluate_every: In steps. It fills `history["evaluation_return"]` and `run.best_state`.
        evaluate_episodes: In each of those evaluations.
        evaluate_env: Where they are made, if not on `env`.
        tensorboard: Also log to `out/tensorboard`.

    Raises:
        NonFiniteError: If an update meets NaN or infinity. Its `run` has the last good state.
        WorkerError: If a worker raises or dies. So has its `run`.
    """
    env = envs.make(env)
    plan = make_plan(algo, env, num_envs, rollout_length, workers, asynchronous)
    periods = {"checkpoint_every": checkpoint_every, "evaluate_every": evaluate_every}
    options = {
        "steps": check_count("steps", steps),
        "seed": check_seed(seed),
        **plan._asdict(),
        **{name: n if n is None else check_count(name, n) for name, n in periods.items()},
        "evaluate_episodes": check_count("evaluate_episodes", evaluate_episodes),
        "tensorboard": check_flag("tensorboard", tensorboard),
    }
    evaluate_env = env if evaluate_env is None else envs.make(evaluate_env)
    check_fit(algo, evaluate_env)
    _check_options(options, env, evaluate_env, out, check_flag("resume", resume), callback)
    report.check_progress(progress)
    chosen = resolve_devices(devices)
    place = Placement(chosen)
    driver_type = _driver_type(env, plan, place)
    needs = run_memory(algo, plan, 0)  # a huge `steps` may mean "until I stop it"
    check_memory(needs, total_memory(chosen) * place.processes, "this run")
    _check_schedule(algo, plan, options["steps"])
    record = records.describe_run(algo, env, options)

    with contextlib.ExitStack() as stack:
        stop = stack.enter_context(StopRequest())
        folder = None if out is None else storage.RunFolder(out)
        writer = folder if place.process == 0 else None
        if writer:
            stack.enter_context(writer.lock())
        saved = _open(folder, resume, algo, env, record) if folder else None
        _check_all_read_alike(place, saved)
        driver = driver_type(algo, env, options["seed"], plan, place)
        stack.callback(driver.close)
        run = _begin(driver, saved, algo, env, record)
        run.directory = folder.path if folder else None
        if writer:
            write_settings(writer, record)
        supervisor = Supervisor(run, driver, plan, place, writer, evaluate_env, callback, stop)
        supervisor.run_to_end(progress if place.process == 0 else False, saved is not None)
        place.from_all_processes(0)  # nobody goes on, perhaps to resume, before the run is saved
    return run


def _check_options(
    options: dict[str, Any], env: Any, evaluate_env: Any, out: Any, resume: bool, callback: Any
) -> None:
    for name, wanted in (("resume", resume), ("tensorboard", options["tensorboard"])):
        if wanted and out is None:
            raise ValueError(f"{name} needs out, the run's folder")
    if options["tensorboard"]:
        import_extra("tensorboardX", "tensorboard")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the run, got {callback!r}")
    is_vector = isinstance(env, envs.HostEnv) and env.num_envs is not None
    if options["evaluate_every"] and is_vector and evaluate_env is env:
        raise ValueError(
            "evaluating on your vector environment would end its training episodes; "
            "pass another as evaluate_env"
        )


def _check_schedule(algo: Algorithm, plan: Plan, steps: int) -> None:
    updates = plan.updates_for(steps) * (plan.workers if plan.asynchronous else 1)
    if algo.schedule in ("linear", "cosine") and updates > (algo.schedule_updates or 0) + 1:
        warnings.warn(
            f"the learning rate is 0 after schedule_updates={algo.schedule_updates:,.0f}, but the "
            f"run makes {updates:,} updates: raise schedule_updates to go on learning",
            stacklevel=3,
        )


def _driver_type(env: Any, plan: Plan, place: Placement) -> Any:
    check_divides(plan.num_envs, place.count, "devices")
    if envs.is_compiled(env):
        return CompiledDriver
    if plan.asynchronous and place.mesh:
        raise ValueError(
            "asynchronous workers compute their gradients on the CPU, so there is no batch to "
            "share among devices; leave devices out"
        )
    if place.processes > 1:
        check_divides(plan.num_envs, plan.workers * place.processes, "workers on all machines")
        if env.num_envs is not None:
            raise ValueError(
                "on several machines, pass an id or a function, not a vector environment"
            )
    return AsynchronousDriver if plan.asynchronous else HostDriver


def _open(
    folder: storage.RunFolder, resume: bool, algo: Algorithm, env: Any, record: dict[str, Any]
) -> Any:
    """The checkpoint to go on from, or None for a run that starts from nothing."""
    if not (resume and folder.record_path.exists()):
        folder.check_unused()
        return None
    before = records.read_record(folder)
    saved = read_checkpoint(folder, algo, env, record)
    records.check_same(records.identity(before), records.identity(record), str(folder.path))
    first = before.get("first_versions", before.get("versions"))
    if first != records.versions():
        record["first_versions"] = first
    return saved


def _check_all_read_alike(place: Placement, saved: Any) -> None:
    """Also a barrier, so that nobody writes before everybody has read."""
    found = place.from_all_processes(len(saved[0].history["step"]) if saved else 0)
    if len(updates := sorted(set(map(int, found)))) > 1:
        raise ValueError(
            f"the processes found checkpoints of the updates {updates}: out must be one folder "
            "that every machine shares"
        )


def _begin(driver: Any, saved: Any, algo: Algorithm, env: Any, record: dict[str, Any]) -> Run:
    if saved is None:
        return Run(algo, env, driver.start(), History().columns, record)
    run, arrays = saved
    run.stopped = run.failure = None
    if not driver.restore(run.state, arrays, len(run.history["step"])):
        warnings.warn(
            "the environments cannot be restored in mid-episode (asynchronous workers, a run that "
            "ended in an error, or an environment that does not replay), so the run goes on from "
            "fresh episodes",
            ResumeWarning,
            stacklevel=3,
        )
    return run
