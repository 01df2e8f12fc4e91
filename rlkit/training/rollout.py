"""Rollouts of compiled environments, as one scan."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.masking import masked_mean, select
from rlkit.spaces import map_space
from rlkit.training.ledger import Ledger, Totals, tally
from rlkit.trajectory import Trajectory

_MAX_NUMBERS_DRAWN_AHEAD = 2**20


class Actors(NamedTuple):
    """Everything that belongs to one environment, `[B, ...]`.

    `paused` says that `observation` is the final one of a cut episode, so a filler comes next.
    """

    env_state: Any
    observation: Any
    first: Array
    paused: Array
    carry: Any
    ledger: Ledger


def _stored(env: Any, observation: Any) -> Any:
    def cast(space: Any, x: Any) -> Array:
        dtype = jnp.float32 if space.dtype.kind == "f" else space.dtype
        return jnp.asarray(x, jax.dtypes.canonicalize_dtype(dtype))

    return map_space(cast, env.observation_space, observation)


def reset_envs(env: Any, keys: Array) -> tuple[Any, Any]:
    """A fresh state and observation for each key, without weak types."""
    state, observation = jax.vmap(lambda key: env.reset(key))(keys)
    return jax.tree.map(lambda x: jnp.asarray(x, x.dtype), state), _stored(env, observation)


def step_envs(env: Any, state: Any, action: Array, keys: Array) -> tuple[Any, ...]:
    """The state, observation, reward, terminated, truncated and logs after one step of each."""
    new, observation, reward, terminated, truncated, *logs = jax.vmap(
        lambda *arguments: env.step(*arguments)
    )(state, action, keys)
    new = jax.tree.map(
        lambda x, old: x if x.dtype == old.dtype else x.astype(old.dtype), new, state
    )
    flags = (terminated.astype(bool), truncated.astype(bool))
    return new, _stored(env, observation), reward.astype(jnp.float32), *flags, dict(*logs)


def start_actors(algo: Algorithm, env: Any, key: Array, num_envs: int) -> Actors:
    """`num_envs` environments at the start of an episode."""
    state, observation = reset_envs(env, jax.random.split(key, num_envs))
    first, carry = jnp.ones(num_envs, bool), algo.initial_carry(num_envs)
    return Actors(state, observation, first, ~first, carry, Ledger.create(num_envs))


def rollout(
    algo: Algorithm, env: Any, state: LearnerState, actors: Actors, key: Array, length: int
) -> tuple[Actors, Trajectory, Totals, dict[str, Array]]:
    """Take `length` steps. Returns the actors, the trajectory, its totals and the mean logs."""
    width = len(actors.first)
    # As plain data, since JAX's check for reused keys takes any vmapped scan over keys for a reuse.
    keys = jax.random.key_data(jax.random.split(key, (length, 1 + 2 * width)))
    as_keys = functools.partial(jax.random.wrap_key_data, impl=jax.random.key_impl(key))
    act_keys, step_keys = keys[:, 0], keys[:, 1 : 1 + width]
    starts: Any = keys[:, 1 + width :]
    # Drawing every possible start before the scan is faster, where they are small.
    size = sum(math.prod(x.shape) for x in jax.tree.leaves((actors.env_state, actors.observation)))
    ahead = length * size <= _MAX_NUMBERS_DRAWN_AHEAD
    if ahead:
        starts = jax.vmap(lambda keys: reset_envs(env, as_keys(keys)))(starts)

    def step(now: Actors, drawn: tuple[Array, Array, Any]) -> tuple[Actors, Any]:
        act_key, step_keys, start = drawn
        chosen = algo.act(state, now.carry, now.observation, now.first, as_keys(act_key))
        *stepped, reward, terminated, truncated, logs = step_envs(
            env, now.env_state, chosen.env_action, as_keys(step_keys)
        )
        terminated, truncated = terminated & ~now.paused, truncated & ~terminated & ~now.paused
        restart = terminated | now.paused
        env_state, observation = select(
            restart, start if ahead else reset_envs(env, as_keys(start)), tuple(stepped)
        )
        row = (now.observation, now.first), chosen.action, chosen.log_prob, reward, terminated
        after = Actors(env_state, observation, restart, truncated, chosen.carry, now.ledger)
        return after, (*row, truncated, logs)

    end, rows = jax.lax.scan(step, actors, (act_keys, step_keys, starts))
    seen, action, log_prob, reward, terminated, truncated, logs = rows
    observation, first = jax.tree.map(
        lambda x, last: jnp.concatenate([x, last[None]]), seen, (end.observation, end.first)
    )
    before = actors.carry, actors.ledger.running_return
    trajectory = Trajectory(observation, first, action, log_prob, reward, terminated, *before)
    valid = trajectory.valid
    ledger, totals = tally(actors.ledger, reward, valid, terminated | truncated, algo.gamma)
    logs = {name: masked_mean(x, valid) for name, x in logs.items()}
    return end._replace(ledger=ledger), trajectory, totals, logs
