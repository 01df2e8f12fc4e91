"""`train` and `train_scan`: check the arguments, and hand one run to the loop or to a scan."""

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit import envs, report
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.descriptions.values import is_key
from rlkit.errors import InputError, InputTypeError, LimitWarning
from rlkit.hyperparameters import check_count, check_flag
from rlkit.report.series import describe_broken
from rlkit.runtime.devices import Devices, Placement, resolve_devices
from rlkit.runtime.interrupts import StopRequest
from rlkit.runtime.ram import check_ram, least_ram, ram_per_copy
from rlkit.storage.record import record_in
from rlkit.training.drivers import compiled
from rlkit.training.job import Job
from rlkit.training.loop import train_batch
from rlkit.training.metrics import CHECK
from rlkit.training.naming import (
    SHAPE,
    for_run,
    options_for,
    saved_evaluate_env,
    saved_settings,
    set_up,
)
from rlkit.training.options import DEFAULT, Plan, make_env
from rlkit.training.run import PathLike, Run
from rlkit.training.warm import read_source


def train(
    algo: Algorithm | str,
    env: Any,
    *,
    steps: int | None = None,
    seed: int = DEFAULT,
    num_envs: int | None = None,
    rollout_length: int | None = None,
    workers: int | None = None,
    asynchronous: bool | None = None,
    stagger: int | None = None,
    devices: Devices = None,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool | str = True,
    callback: Callable[[Run], Any] | None = None,
    checkpoint_every: int | None = DEFAULT,
    evaluate_every: int | None = DEFAULT,
    evaluate_episodes: int = DEFAULT,
    evaluate_env: Any = None,
    tensorboard: bool = DEFAULT,
    signals: Sequence[str] = DEFAULT,
    evaluate_exclusive: bool = DEFAULT,
    stop_at: float | None = DEFAULT,
    save_buffer: bool = DEFAULT,
    start_from: Run | PathLike | LearnerState | None = None,
    preset: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Run:
    """Train `algo` on `env`. Ctrl-C saves the run and returns it as far as it got.

    Args:
        algo: Such as `rlkit.TRPO(model)`; or a name such as "trpo", which stands for `for_env`
            with the task's preset, if it has one. Whatever is given overrides that, and on
            resuming the saved settings replace it.
        env: Anything that `rlkit.envs.make` takes.
        steps: The number of updates is ceil(steps / (num_envs * rollout_length)), counting those
            of a run that is resumed. By default the algorithm's `default_steps`.
        seed: Decides the weights, the episodes and the actions; by default 0.
        num_envs: The total over all workers and devices; by default the algorithm's.
        rollout_length: Steps of each environment per update; None for the algorithm's default.
        workers: Processes for a host environment; by default 1. A compiled one needs none, and
            there this counts only the modelled workers of an asynchronous run.
        asynchronous: Apply each worker's gradient as it arrives (A3C).
        stagger: Spread the environments' starts over so many steps; by default 0. With an
            episode's length, a short rollout sees every phase of an episode.
        devices: A count, "all" or a list of JAX devices, to share the environments and the batch.
        out: A folder for the settings, checkpoints and `metrics.csv`. It never replaces a run.
        resume: Start from the newest checkpoint in `out`, if there is one. The saved settings
            then hold unless they are given.
        progress: True for a bar, "plot" for a live curve in a notebook too, False for nothing.
        callback: Called with the run after every update. Returning True stops the run. It may
            call `run.log`, and replace `run.algo` or `run.env` by a copy with other floats.
        checkpoint_every: In steps. By default one a minute, or fewer if saving is slow. There is
            always a last one.
        evaluate_every: In steps. It fills `history["evaluation_return"]` and `run.best_state`.
        evaluate_episodes: In each of those evaluations; by default 10.
        evaluate_env: Where they are made, if not on `env`.
        tensorboard: Also log to `out/tensorboard`.
        signals: Keys of the environment's `info` to collect, for the trajectory and the history.
        evaluate_exclusive: For a simulator that allows few instances: close the training
            environments during an evaluation, and open no more than `num_envs` for it.
        stop_at: Stop at this return: of an evaluation, or without any of the last 20 episodes.
        save_buffer: Keep the replay buffer in checkpoints, as by default. Without it a resumed
            run has to fill its buffer again.
        start_from: A run, its folder or a learner state, whose normaliser and networks a new run
            begins with. With a name, the model's settings default to the source's.
        preset: With a name, settings in place of the task's preset; `{}` for none.
        **settings: With a name, fields of the algorithm and arguments of `actor_critic`.

    Raises:
        NonFiniteError: If an update meets NaN or infinity. Its `run` has the last good state.
        WorkerError: If a worker raises or dies. So has its `run`.
    """
    resume, source = check_flag("resume", resume), read_source(start_from)
    record = record_in(out) if resume else None
    given = steps, num_envs, rollout_length, workers, asynchronous, stagger
    shape = dict(zip(SHAPE, given, strict=True))
    saved = saved_settings(algo, record)
    place, known = (
        Placement(chosen := resolve_devices(devices)),
        inspect.signature(train).parameters,
    )
    setup = set_up(algo, env, shape | settings, known, preset, source, saved, devices=place.count)
    others = {
        "seed": seed,
        "signals": signals,
        "checkpoint_every": checkpoint_every,
        "evaluate_every": evaluate_every,
        "evaluate_episodes": evaluate_episodes,
        "evaluate_exclusive": evaluate_exclusive,
        "stop_at": stop_at,
        "save_buffer": save_buffer,
        "tensorboard": tensorboard,
    }
    options = options_for(setup, others, record and record["training"])
    options = options.fitted(setup.algo, setup.env)
    algo = for_run(setup.algo, options, record)
    if options.evaluate_every:
        evaluate_env = saved_evaluate_env(record, evaluate_env)
    if evaluate_env is not None:
        is_one_object = evaluate_env is env and not callable(env)
        evaluate_env = setup.env if is_one_object else make_env(algo, evaluate_env)
    job = Job.create(algo, setup.env, options, source, evaluate_env)._replace(
        out=out, resume=resume, callback=callback
    )
    job.check()
    report.check_progress(progress)
    needs = least_ram(algo, options.plan, 0)  # a huge `steps` may mean "until I stop it"
    check_ram(needs, ram_per_copy(chosen), "this run")
    with StopRequest() as stop:
        (tracker,) = train_batch([job], place, stop, progress)
        if tracker.error:
            raise tracker.error
    if tracker.run.broken_limits and tracker.run.stopped != "interrupted":
        broken = describe_broken(tracker.run.broken_limits)
        warnings.warn(f"the final policy breaks its limit: {broken}", LimitWarning, stacklevel=2)
    return tracker.run


def train_scan(
    algo: Algorithm | str,
    env: Any,
    key: Array,
    *,
    updates: int,
    num_envs: int | None = None,
    rollout_length: int | None = None,
    workers: int | None = None,
    asynchronous: bool | None = None,
    stagger: int | None = None,
    signals: Sequence[str] = (),
    **settings: Any,
) -> tuple[LearnerState, dict[str, Array]]:
    """Train on a compiled environment as one pure function, to `jit` and `vmap` as you like.

    It draws the same random numbers as `train(seed=s)` when `key` is `jax.random.key(s)`. An
    update that is not finite is skipped, and shows in `history["finite"]`.

    Returns:
        The final state, and the history: name -> `[updates]`, with the "transitions" of each
        update in place of "step".
    """
    given = 1, num_envs, rollout_length, workers, asynchronous, stagger
    shape = dict(zip(SHAPE, given, strict=True))
    setup = set_up(algo, env, shape | settings, inspect.signature(train_scan).parameters)
    if not envs.is_compiled(env := setup.env):
        raise InputError(f"train_scan needs a compiled environment, got {env}; use rlkit.train")
    options = options_for(setup, {"signals": signals}).fitted(setup.algo, env)
    updates = check_count("updates", updates)
    plan = options.plan
    algo = for_run(setup.algo, options.replace(steps=updates * plan.steps_per_update))
    _check_key(key)
    needs = least_ram(algo, plan, updates)
    needs["updates"] = needs.pop("steps")
    check_ram(needs, ram_per_copy(), "this run")
    return _scan(*jax.device_put((algo, env)), key, updates, plan)


def _check_key(key: Any) -> None:
    if not isinstance(key, jax.Array | np.ndarray):
        raise InputTypeError(f"key must be a random key, such as jax.random.key(seed), got {key!r}")
    if key.ndim != (0 if is_key(key) else 1):
        raise InputTypeError(
            f"key must be one key, such as jax.random.key(seed), got {key.dtype} of shape "
            f"{key.shape}; for several, vmap train_scan"
        )


@functools.partial(jax.jit, static_argnames=("updates", "plan"))
def _scan(algo: Algorithm, env: Any, key: Array, updates: int, plan: Plan) -> tuple[Any, Any]:
    def step(current: tuple[LearnerState, compiled.Actors], index: Array) -> tuple[Any, Any]:
        state, actors, row = compiled.iterate(algo, env, key, *current, index, plan)
        return (state, actors), row

    indices = jnp.arange(updates, dtype=jnp.uint32)
    (state, _), history = jax.lax.scan(step, compiled.start(algo, env, key, plan), indices)
    return state, {name: x for name, x in history.items() if not name.startswith(CHECK)}
