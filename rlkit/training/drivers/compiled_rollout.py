"""Rollouts of compiled environments, as one scan."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.envs import Step
from rlkit.masking import masked_mean, select
from rlkit.spaces import map_space
from rlkit.training.drivers.rollout import Runner, assemble
from rlkit.training.episodes import Totals
from rlkit.training.options import Plan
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


def _stored(env: Any, observation: Any) -> Any:
    def cast(space: Any, x: Any) -> Array:
        dtype = jnp.float32 if space.dtype.kind == "f" else space.dtype
        return jnp.asarray(x, jax.dtypes.canonicalize_dtype(dtype))

    return map_space(cast, env.observation_space, observation)


def reset_envs(env: Any, keys: Array) -> tuple[Any, Any]:
    """A fresh state and observation for each key, without weak types."""
    state, observation = jax.vmap(lambda key: env.reset(key))(keys)
    return jax.tree.map(lambda x: jnp.asarray(x, x.dtype), state), _stored(env, observation)


def step_envs(
    env: Any, state: Any, action: Array, keys: Array, signals: Iterable[str] = ()
) -> tuple[Any, Step, Mapping[str, Array]]:
    """One step of each environment, with no reset: the new state, the step, and what it logs."""
    new, observation, reward, terminated, truncated, *rest = jax.vmap(
        lambda *arguments: env.step(*arguments)
    )(state, action, keys)
    new = jax.tree.map(
        lambda x, old: x if x.dtype == old.dtype else x.astype(old.dtype), new, state
    )
    logs, reward, terminated = dict(*rest), reward.astype(jnp.float32), terminated.astype(bool)
    step = Step(
        observation=_stored(env, observation),
        reward=reward,
        terminated=terminated,
        truncated=truncated.astype(bool) & ~terminated,
        first=jnp.zeros_like(terminated),  # type: ignore[arg-type]
        signals={
            name: logs.get(name, jnp.zeros_like(reward)).astype(jnp.float32) for name in signals
        },
    )
    return new, step, logs


def start_envs(algo: Algorithm, env: Any, key: Array, plan: Plan) -> Envs:
    """Every environment at the start of an episode."""
    state, observation = reset_envs(env, jax.random.split(key, plan.num_envs))
    return Envs(
        state, jnp.zeros(plan.num_envs, bool), Runner.start(algo, observation, plan.signals)
    )


def rollout(
    algo: Algorithm, env: Any, state: LearnerState, envs: Envs, key: Array, plan: Plan
) -> tuple[Envs, Trajectory, Totals]:
    """Take `plan.rollout_length` steps."""
    length, width = plan.rollout_length, len(envs.paused)
    # As plain data, since JAX's check for reused keys takes any vmapped scan over keys for a reuse.
    keys = jax.random.key_data(jax.random.split(key, (length, 1 + 2 * width)))
    as_keys = functools.partial(jax.random.wrap_key_data, impl=jax.random.key_impl(key))
    act_keys, step_keys = keys[:, 0], keys[:, 1 : 1 + width]
    starts: Any = keys[:, 1 + width :]
    # Drawing every possible start before the scan is faster, where they are small.
    size = sum(math.prod(x.shape) for x in jax.tree.leaves((envs.state, envs.runner.observation)))
    ahead = length * size <= _MAX_NUMBERS_DRAWN_AHEAD
    if ahead:
        starts = jax.vmap(lambda keys: reset_envs(env, as_keys(keys)))(starts)

    def advance(now: Envs, drawn: tuple[Array, Array, Any]) -> tuple[Envs, Any]:
        (act_key, step_keys, start), runner = drawn, now.runner
        chosen = algo.act(state, runner.carry, runner.observation, runner.first, as_keys(act_key))
        moved, step, logs = step_envs(
            env, now.state, chosen.env_action, as_keys(step_keys), plan.signals
        )
        terminated, truncated = ~now.paused & step.terminated, ~now.paused & step.truncated
        restart = terminated | now.paused
        fresh = start if ahead else reset_envs(env, as_keys(start))
        moved, observation = select(restart, fresh, (moved, step.observation))
        endings: Any = {"terminated": terminated, "truncated": truncated, "first": restart}
        runner, row = runner.take(chosen, step._replace(observation=observation, **endings))
        return Envs(moved, truncated, runner), (row, logs)

    end, (rows, logs) = jax.lax.scan(advance, envs, (act_keys, step_keys, starts))
    runner, trajectory, totals = assemble(rows, envs.runner, end.runner, algo.gamma)
    logs = {name: masked_mean(x, trajectory.valid) for name, x in logs.items()}
    return end._replace(runner=runner), trajectory, totals._replace(logs=logs)
