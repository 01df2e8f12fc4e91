"""`train`, `train_scan` and `evaluate`: from a call's arguments to the loop, a scan or episodes."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit import envs, report
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.descriptions.values import is_key
from rlkit.errors import InputError, InputTypeError, LimitWarning
from rlkit.hyperparameters import check_count, check_flag, describe_settings
from rlkit.report.series import describe_broken
from rlkit.runtime.devices import Devices, Placement, resolve_devices
from rlkit.runtime.interrupts import StopRequest
from rlkit.runtime.ram import check_ram, ram_per_copy
from rlkit.training.drivers import compiled
from rlkit.training.evaluation import play
from rlkit.training.identity import saved_record
from rlkit.training.job import Job
from rlkit.training.loop import train_batch
from rlkit.training.metrics import CHECKS
from rlkit.training.needs import HISTORY_BYTES_PER_UPDATE, least_ram
from rlkit.training.options import OPTIONS, Rollouts
from rlkit.training.resolving import INPUTS, resolve
from rlkit.training.run import PathLike, Run


def train(
    algo: Algorithm | str,
    env: Any,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool | str = True,
    callback: Callable[[Run], Any] | None = None,
    devices: Devices = None,
    **arguments: Any,
) -> Run:
    """Train `algo` on `env`. Ctrl-C saves the run and returns it as far as it got.

    Args:
        algo: Such as `rlkit.TRPO(model)`; or a name such as "trpo", which stands for `for_env`
            with the task's preset, if it has one.
        env: Anything that `rlkit.envs.make` takes; or a `Dataset`, on which `steps` counts
            gradient steps.
        out: A folder for the settings, checkpoints and `metrics.csv`. It never replaces a run.
        resume: Start from the newest checkpoint in `out`, if there is one. The saved settings
            then hold unless they are given.
        progress: True for a bar, "plot" for a live curve in a notebook too, False for nothing.
        callback: Called with the run after every update. Returning True stops the run. It may
            call `run.log`, and replace `run.algo` or `run.env` by a copy with other floats.
        devices: A count, "all" or a list of JAX devices, to share the environments and the batch.
        **arguments: The fields of `Options`, such as `steps`, `seed`, `num_envs` and
            `evaluate_every`, and the keywords below. With a name, also the fields of the algorithm
            and the arguments of `actor_critic`.

    Keyword Args:
        start_from (Run | PathLike | LearnerState): Whose normaliser and networks a new run begins
            with. With a name, the model's settings default to the source's.
        evaluate_env (Any): Where the periodic evaluations are made, if not on `env`.
        demonstrations (Dataset): Logs that give an off-policy algorithm half of each minibatch.
        preset (dict): With a name, settings in place of the task's preset; `{}` for none.

    Raises:
        NonFiniteError: If an update meets NaN or infinity. Its `run` has the last good state.
        WorkerError: If a worker raises or dies. So has its `run`.
    """
    report.check_progress(progress)
    saved = saved_record(out) if check_flag("resume", resume) else None
    chosen = resolve_devices(devices)
    placement = Placement(chosen)
    names = inspect.signature(train).parameters  # to suggest in place of a misspelt one
    spec = resolve(algo, env, arguments, saved, devices=placement.count, own_arguments=names)
    spec = spec.checked().with_schedule(saved)
    job = Job(spec, spec.describe(), out, resume, callback)
    job.check()  # that it has the folder and the packages that its options need
    # The history is not counted, since a huge `steps` may mean "until I stop it".
    check_ram(least_ram(spec), ram_per_copy(chosen), "this run")

    with StopRequest() as stop:
        (tracker,) = train_batch([job], placement, stop, progress)
        if tracker.error:
            raise tracker.error
    run = tracker.run
    if run.broken_limits and run.stopped != "interrupted":
        message = f"the final policy breaks its limit: {describe_broken(run.broken_limits)}"
        warnings.warn(message, LimitWarning, stacklevel=2)
    return run


def train_scan(
    algo: Algorithm | str, env: Any, key: Array, *, updates: int, **arguments: Any
) -> tuple[LearnerState, dict[str, Array]]:
    """Train on a compiled environment as one pure function, to `jit` and `vmap` as you like.

    It draws the same random numbers as `train(seed=s)` when `key` is `jax.random.key(s)`. An
    update that is not finite is skipped, and shows in `history["finite"]`.

    Args:
        algo: As in `train`.
        env: A compiled environment.
        key: Decides the weights, the episodes and the actions.
        updates: How many to make.
        **arguments: `num_envs`, `rollout_length`, `stagger`, `workers`, `asynchronous` and
            `signals`, as in `train`; and with a name, its settings.

    Returns:
        The final state, and the history: name -> `[updates]`, with the "transitions" of each
        update in place of "step".
    """
    updates = check_count("updates", updates)
    _check_key(key)
    of_the_loop = {*OPTIONS, *INPUTS} - describe_settings(Rollouts).keys()
    unused = sorted(arguments.keys() & of_the_loop)
    if unused:
        raise InputTypeError(f"train_scan has no argument {unused[0]!r}; rlkit.train has")
    spec = resolve(algo, env, arguments, own_arguments=["updates"])
    if not envs.is_compiled(spec.env):
        raise InputError(
            f"train_scan needs a compiled environment, got {spec.env}; use rlkit.train"
        )
    spec = spec.checked()
    spec = spec.with_options(steps=updates * spec.options.steps_per_update).with_schedule()
    needs = least_ram(spec) | {"updates": HISTORY_BYTES_PER_UPDATE * updates}
    check_ram(needs, ram_per_copy(), "this run")
    return _scan(*jax.device_put((spec.algo, spec.env)), key, updates, spec.options.rollouts)


def evaluate(  # noqa: PLR0913 (the manual shows these arguments)
    algo: Algorithm | str,
    state: LearnerState,
    env: Any,
    *,
    episodes: int = 20,
    deterministic: bool | None = None,
    seed: int = 0,
    max_steps: int = 100_000,
    num_envs: int | None = None,
) -> np.ndarray:
    """The raw returns of `episodes` whole episodes, `[episodes]`.

    Which episodes count is settled before they start, so short ones get no extra weight. The
    carries are the evaluation's own, and the normaliser does not move. `num_envs` is the most
    instances of a host environment to open; by default 20. Unless `deterministic` is given, the
    policy takes each distribution's mode, but samples if the algorithm has a cost limit.

    Raises:
        ValueError: If an episode has not ended after `max_steps` steps.
        NonFiniteError: If an observation or a reward is NaN or infinite.
    """
    if isinstance(algo, str):
        spec = resolve(algo, env, {"start_from": state})  # whose model is the state's own
        algo, env = spec.algo, spec.env
    rules = {"episodes": episodes, "max_steps": max_steps, "num_envs": num_envs}
    return play(algo, state, env, seed, deterministic, **rules)["return"]


def _check_key(key: Any) -> None:
    if not isinstance(key, jax.Array | np.ndarray):
        raise InputTypeError(f"key must be a random key, such as jax.random.key(seed), got {key!r}")
    if key.ndim != (0 if is_key(key) else 1):
        raise InputTypeError(
            f"key must be one key, such as jax.random.key(seed), got {key.dtype} of shape "
            f"{key.shape}; for several, vmap train_scan"
        )


@functools.partial(jax.jit, static_argnames=("updates", "rollouts"))
def _scan(
    algo: Algorithm, env: Any, key: Array, updates: int, rollouts: Rollouts
) -> tuple[LearnerState, dict[str, Array]]:
    def step(current: tuple[LearnerState, compiled.Actors], index: Array) -> tuple[Any, Any]:
        state, actors, row = compiled.iterate(algo, env, key, *current, index, rollouts)
        return (state, actors), row

    indices = jnp.arange(updates, dtype=jnp.uint32)
    (state, _), history = jax.lax.scan(step, compiled.start(algo, env, key, rollouts), indices)
    del history[CHECKS]
    return state, history
