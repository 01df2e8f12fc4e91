"""The returns of a fixed policy."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit import envs
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.hyperparameters import check_count
from rlkit.training.collector import actor
from rlkit.training.compiler import outer_jit
from rlkit.training.plan import check_fit, check_seed, host_seed, seed_key
from rlkit.training.rollout import reset_envs, step_envs

_MAX_POOL = 20


def evaluate(
    algo: Algorithm,
    state: LearnerState,
    env: Any,
    *,
    episodes: int = 20,
    deterministic: bool = True,
    seed: int = 0,
    max_steps: int = 100_000,
) -> np.ndarray:
    """The raw returns of `episodes` whole episodes, `[episodes]`.

    Which episodes count is settled before they start, so short ones get no extra weight. The
    carries are the evaluation's own, and the normaliser does not move.

    Raises:
        ValueError: If an episode has not ended after `max_steps` steps.
    """
    env = envs.make(env)
    check_fit(algo, env)
    if not isinstance(state, LearnerState):
        raise TypeError(f"state must be a learner state such as run.state, got {type(state)}")
    episodes, max_steps = check_count("episodes", episodes), check_count("max_steps", max_steps)
    seed, deterministic = check_seed(seed), bool(deterministic)
    if envs.is_compiled(env):
        envs.check_structure(env)
        inputs = jax.device_put(
            (algo, state.for_acting(), env, np.int32(min(max_steps, 2**31 - 1)))
        )
        returns, ended = jax.device_get(_compiled(*inputs, seed_key(seed), episodes, deterministic))
    else:
        returns, ended = _hosted(algo, state, env, max_steps, seed, episodes, deterministic)
    if not ended:
        raise ValueError(
            f"an episode had not ended after {max_steps:,} steps: give the environment a time "
            "limit, or raise max_steps"
        )
    return np.asarray(returns, np.float64)


@functools.partial(outer_jit, static_argnames=("episodes", "deterministic"))
def _compiled(
    algo: Algorithm,
    state: LearnerState,
    env: Any,
    max_steps: Array,
    key: Array,
    episodes: int,
    deterministic: bool,
) -> tuple[Array, Array]:
    start_key, key = jax.random.split(key)

    def step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        index, running, returns, carry, env_state, observation = loop
        keys = jax.random.split(jax.random.fold_in(key, index), 1 + episodes)
        first = jnp.full(episodes, index == 0)
        chosen = algo.act(state, carry, observation, first, keys[0], deterministic)
        *after, reward, terminated, truncated, _ = step_envs(
            env, env_state, chosen.env_action, keys[1:]
        )
        returns += jnp.where(running, reward, 0)
        return index + 1, running & ~terminated & ~truncated, returns, chosen.carry, *after

    running, returns = jnp.ones(episodes, bool), jnp.zeros(episodes, jnp.float32)
    starts = reset_envs(env, jax.random.split(start_key, episodes))
    loop = jnp.int32(0), running, returns, algo.initial_carry(episodes), *starts
    loop = jax.lax.while_loop(lambda x: x[1].any() & (x[0] < max_steps), step, loop)
    return loop[2], ~loop[1].any()


def _hosted(
    algo: Algorithm,
    state: LearnerState,
    env: envs.HostEnv,
    max_steps: int,
    seed: int,
    episodes: int,
    deterministic: bool,
) -> tuple[np.ndarray, bool]:
    width = env.num_envs or min(episodes, _MAX_POOL)
    act = actor(algo, state, seed_key(seed), deterministic)
    # Instance i plays the episodes i, i + width, ...
    returns, playing, length = np.zeros(episodes), np.arange(width), np.zeros(width, int)
    with env.open(width, host_seed(1, seed)) as pool:
        observation, first, carry = pool.reset(), np.ones(width, bool), algo.initial_carry(width)
        index = np.uint32(0)
        while (counted := playing < episodes).any():
            if length[counted].max() >= max_steps:
                return returns, False
            _, action, _, carry = act(carry, observation, first, index)
            step = pool.step(np.asarray(action))
            returns[playing[counted]] += step.reward[counted]
            ended = step.terminated | step.truncated
            # A filler leads to a first observation, and is no step of either episode.
            playing, length = playing + width * ended, np.where(ended | step.first, 0, length + 1)
            observation, first, index = step.observation, step.first, index + np.uint32(1)
    return returns, True
