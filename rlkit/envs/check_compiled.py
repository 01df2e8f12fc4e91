"""Checks of a compiled environment: first traced, then played."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.envs.problems import Problems, kind_of, random_actions
from rlkit.errors import InputError


def trace(env: Any, problems: Problems) -> bool:
    """Check shapes and dtypes without computing anything. Returns whether `play` can follow."""
    if env.action_space.shape is None:
        problems.add("action_space must be a Box, Discrete, MultiDiscrete or MultiBinary")
        return False
    with problems.catching("reset, traced as by jit,"):
        start = jax.eval_shape(lambda env: env.reset(jax.random.key(0)), env)
        state, observation = _checked(start, "state, observation", 2)
        problems.check_observation("reset's observation", env.observation_space, observation)
        with problems.catching("step, traced as by jit,"):
            return _trace_step(env, state, problems)
    return False


def _trace_step(env: Any, state: Any, problems: Problems) -> bool:
    result = jax.eval_shape(_first_step, env)
    _checked(result, "state, observation, reward, terminated, truncated", 5, 6)
    next_state, observation, reward, terminated, truncated, *rest = result
    problems.check_observation("step's observation", env.observation_space, observation)
    are_scalars = problems.check_outcome(reward, terminated, truncated)
    logged = rest[0] if rest else {}
    if isinstance(logged, Mapping):
        for name, value in logged.items():
            problems.check_scalar(f"the logged value {name!r}", value)
    else:
        problems.add("step's sixth value must be a dict of scalars", f"got {kind_of(logged)}")
    return _compare_states(state, next_state, problems) and are_scalars


def _checked(result: Any, names: str, *lengths: int) -> Any:
    """What a method returned, if it is a tuple of one of `lengths`."""
    count = len(result) if isinstance(result, tuple | list) else 1
    if count not in lengths:
        raise InputError(f"it must return ({names}), got {count} values")
    return result


def logged_names(env: Any) -> list[str]:
    """The keys of the sixth value of `step`, for an environment that passes `trace`."""
    result = jax.eval_shape(_first_step, env)
    return list(result[5]) if len(result) == 6 else []


def _action_dtype(space: Any) -> np.dtype:
    dtype = np.float32 if kind_of(space) == "float" else space.dtype
    return jax.dtypes.canonicalize_dtype(dtype)


def _first_step(env: Any) -> tuple[Any, ...]:
    key = jax.random.key(0)
    action = jnp.zeros(env.action_space.shape, _action_dtype(env.action_space))
    return env.step(env.reset(key)[0], action, key)


def _compare_states(before: Any, after: Any, problems: Problems) -> bool:
    """Whether a scan can carry the state."""
    old: Any = jax.tree.structure(before)
    new = jax.tree.structure(after)
    if old != new:
        problems.add("the state's structure changes", f"reset gives {old}, step gives {new}")
        return False
    is_stable = True
    for (path, x), y in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        name = "state" + jax.tree_util.keystr(path)
        if x.shape != y.shape:
            problems.add(f"{name} changes shape", f"{x.shape} after reset, {y.shape} after step")
            is_stable = False
        castable = kind_of(x) == kind_of(y) and (x.weak_type or y.weak_type or not problems.strict)
        if x.dtype != y.dtype and not castable:
            problems.add(f"{name} changes dtype", f"{x.dtype} after reset, {y.dtype} after step")
            is_stable = False
    return is_stable


@jax.jit
def _episodes(env: Any, actions: Array, key: Array) -> tuple[Any, Any, Array]:
    """For each action: a reset's observation, the step's observation, and its reward."""

    def advance(state: Any, inputs: tuple[Array, Array]) -> tuple[Any, Any]:
        action, key = inputs
        step_key, reset_key = jax.random.split(key)
        moved, observation, reward, terminated, truncated = env.step(state, action, step_key)[:5]
        fresh, start = env.reset(reset_key)
        ended = jnp.logical_or(terminated, truncated)
        state = jax.tree.map(lambda x, y: jnp.where(ended, x, y), fresh, moved)
        return state, (start, observation, reward)

    keys = jax.random.split(key, len(actions) + 1)
    return jax.lax.scan(advance, env.reset(keys[0])[0], (actions, keys[1:]))[1]


def play(env: Any, steps: int, seed: int, problems: Problems) -> None:
    """Check the values that random actions lead to."""
    space = env.action_space
    actions = np.array(random_actions(space, steps, seed), _action_dtype(space))
    with problems.catching("playing episodes under jit"):
        played = _episodes(env, actions, jax.random.key(seed))
        starts, observations, rewards = jax.device_get(played)
        problems.check_finite("reward", rewards)
        problems.check_batch("reset's observation", env.observation_space, starts)
        problems.check_batch("step's observation", env.observation_space, observations)
