"""Rollouts of compiled environments, as one scan."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.descriptions.spaces import map_space, part_at, part_name, space_leaves
from rlkit.envs import Step
from rlkit.envs.boundary import compiled_dtype, whole_range
from rlkit.envs.compiled import strongly_typed
from rlkit.masking import masked_mean, select
from rlkit.training.drivers.rollout import Runner, assemble
from rlkit.training.episodes import Totals
from rlkit.training.options import Rollouts
from rlkit.trajectory import Trajectory

_MAX_NUMBERS_DRAWN_AHEAD = 2**20


class Envs(NamedTuple):
    """A run's environments, `[B, ...]`.

    `paused` says that the runner is at the final observation of a truncated episode, so a padding
    step comes next.
    """

    state: Any
    paused: Array
    runner: Runner


Misfits = dict[str, Array]  # by a part's name, `[B]`: a value that its space cannot hold, or NaN


def _stored(env: Any, observation: Any) -> tuple[Any, Misfits]:
    """Observations `[B, ...]` in their spaces' dtypes, and what that cast would have changed."""
    space = env.observation_space
    cast = map_space(lambda part, x: jnp.asarray(x, compiled_dtype(part)), space, observation)
    misfits = {
        part_name(path): _misfit(part, part_at(observation, path))
        for path, part in space_leaves(space)
        if part.dtype.kind != "f"
    }
    return cast, misfits


def _misfit(space: spaces.Space, x: Array) -> Array:
    """For each row of `x`, a value that a space of whole numbers cannot hold, or NaN."""
    if isinstance(space, spaces.Box) and np.can_cast(x.dtype, compiled_dtype(space)):
        return jnp.full(len(x), jnp.nan, jnp.float32)
    ends = np.array(whole_range(space), np.int64).clip(-(2**31), 2**31 - 1)
    low, high = (np.broadcast_to(end, x.shape) for end in ends.astype(np.int32))
    whole = x.astype(jnp.int32)
    is_outside = (whole < low) | (whole > high)
    outside = jnp.where(is_outside, x.astype(jnp.float32), jnp.nan)
    return jnp.nanmax(outside.reshape(len(x), -1), axis=1)


def reset_envs(env: Any, keys: Array) -> tuple[Any, Any, Misfits]:
    """A fresh state and observation for each key, without weak types."""
    state, observation = jax.vmap(env.reset)(keys)
    return strongly_typed(state), *_stored(env, observation)


def step_envs(
    env: Any, state: Any, action: Array, keys: Array, signals: Iterable[str] = ()
) -> tuple[Any, Step, Misfits, Mapping[str, Array]]:
    """One step of each environment, with no reset: the new state, the step, and what it logs."""
    new, observation, reward, terminated, truncated, *rest = jax.vmap(env.step)(state, action, keys)
    new = jax.tree.map(
        lambda x, old: x if x.dtype == old.dtype else x.astype(old.dtype), new, state
    )
    reward = reward.reshape(len(keys)).astype(jnp.float32)
    terminated = terminated.reshape(len(keys)).astype(bool)
    truncated = truncated.reshape(len(keys)).astype(bool)
    observation, misfits = _stored(env, observation)
    logs = rest[0] if rest else {}
    watched = {name: logs.get(name, jnp.zeros_like(reward)).astype(jnp.float32) for name in signals}
    first: Any = jnp.zeros_like(terminated)
    step = Step(observation, reward, terminated, truncated & ~terminated, first, signals=watched)
    return new, step, misfits, logs


def start_envs(algo: Algorithm, env: Any, key: Array, rollouts: Rollouts) -> Envs:
    """Every environment at the start of an episode."""
    state, observation, _ = reset_envs(env, jax.random.split(key, rollouts.num_envs))
    runner = Runner.start(
        algo, observation, rollouts.signals, jax.tree.map(jnp.asarray, rollouts.delays)
    )
    return Envs(state, jnp.zeros(rollouts.num_envs, bool), runner)


class _Draws(NamedTuple):
    """The randomness of a rollout's steps, `[T, ...]`.

    Keys are held as plain data, since JAX's check for reused keys takes any vmapped scan over keys
    for a reuse.

    Attributes:
        starts: For each environment, the key of a reset; or that reset, if it was drawn ahead.
    """

    time: Array
    act_key: Array
    step_keys: Array
    starts: Any


def rollout(
    algo: Algorithm, env: Any, state: LearnerState, envs: Envs, key: Array, rollouts: Rollouts
) -> tuple[Envs, Trajectory, Totals]:
    """Take a rollout's steps in every environment."""
    as_keys = functools.partial(jax.random.wrap_key_data, impl=jax.random.key_impl(key))
    # Drawing every possible start before the scan is faster, where they are small.
    size = sum(math.prod(x.shape) for x in jax.tree.leaves((envs.state, envs.runner.observation)))
    draws_ahead = rollouts.length * size <= _MAX_NUMBERS_DRAWN_AHEAD

    def reset(key_data: Array) -> tuple[Any, Any, Misfits]:
        return reset_envs(env, as_keys(key_data))

    def advance(now: Envs, drawn: _Draws) -> tuple[Envs, Any]:
        runner = now.runner
        chosen = algo.act(
            state, runner.carry, runner.observation, runner.first, as_keys(drawn.act_key)
        )
        moved, step, misfits, logs = step_envs(
            env, now.state, chosen.env_action, as_keys(drawn.step_keys), rollouts.signals
        )
        padding: Any = now.paused
        if runner.delay is not None:
            padding |= runner.delay > drawn.time
        terminated = ~padding & step.terminated
        truncated = ~padding & step.truncated
        restart = terminated | padding
        fresh = drawn.starts if draws_ahead else reset(drawn.starts)
        moved, observation, misfits = select(restart, fresh, (moved, step.observation, misfits))
        step = step._replace(
            observation=observation, terminated=terminated, truncated=truncated, first=restart
        )
        runner, row = runner.take(chosen, step)
        return Envs(moved, truncated, runner), (row, misfits, logs)

    draws = _draw(key, rollouts.length, len(envs.paused), algo.noise_period)
    if draws_ahead:
        draws = draws._replace(starts=jax.vmap(reset)(draws.starts))
    end, (rows, misfits, logs) = jax.lax.scan(advance, envs, draws)
    _, at_start = _stored(env, envs.runner.observation)
    misfits = {k: jnp.fmax(jnp.nanmax(x), jnp.nanmax(at_start[k])) for k, x in misfits.items()}
    for value in misfits.values():  # the update is then skipped, and the loop names the cause
        rows["reward"] = jnp.where(jnp.isnan(value), rows["reward"], jnp.nan)
    runner, trajectory, totals = assemble(rows, envs.runner, end.runner, algo)
    logs = {**totals.logs, **{name: masked_mean(x, trajectory.valid) for name, x in logs.items()}}
    return end._replace(runner=runner), trajectory, totals._replace(logs=logs, checks=misfits)


def _draw(key: Array, length: int, width: int, noise_period: int) -> _Draws:
    keys = jax.random.key_data(jax.random.split(key, (length, 1 + 2 * width)))
    act_keys = keys[:, 0]
    step_keys = keys[:, 1 : 1 + width]
    repeats = min(noise_period, length)
    act_keys = jnp.repeat(act_keys[::noise_period], repeats, axis=0)[:length]
    return _Draws(jnp.arange(length), act_keys, step_keys, keys[:, 1 + width :])
