"""Checks of a compiled environment that only trace it, and a way to play it from Python."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
from jax import Array

from rlkit.descriptions.spaces import map_space
from rlkit.envs.boundary import compiled_dtype
from rlkit.envs.problems import Problems, kind_of
from rlkit.errors import InputError


def trace(env: Any, problems: Problems) -> bool:
    """Check shapes and dtypes without computing anything. Returns whether it can be played."""
    with problems.catching("reset or step, traced as by jit,"):
        start, result, logs = jax.eval_shape(_first_step, env)
        state, first_observation = start
        next_state, observation, *outcome = result
        problems.check_observation("reset", env.observation_space, first_observation)
        problems.check_observation("step", env.observation_space, observation)
        problems.check_outcome(*outcome)
        for name, value in logs.items():
            problems.check_scalar(f"the logged value {name!r}", value)
        known = len(problems.lines)
        _compare_states(state, next_state, problems)
        return len(problems.lines) == known
    return False


def logged_names(env: Any) -> list[str]:
    """The keys of the sixth value of `step`, for an environment that passes `trace`."""
    *_, logs = jax.eval_shape(_first_step, env)
    return list(logs)


def _first_step(env: Any) -> tuple[Any, Any, Any]:
    """What `reset` returns, the five values of the step after it, and that step's logs."""
    key = jax.random.key(0)
    start = _checked(env.reset(key), "reset must return (state, observation)", 2)
    action = map_space(lambda part: jnp.zeros(part.shape, compiled_dtype(part)), env.action_space)
    rule = "step must return (state, observation, reward, terminated, truncated)"
    result = _checked(env.step(start[0], action, key), rule, 5, 6)
    logs = result[5] if len(result) == 6 else {}
    if not isinstance(logs, Mapping):
        raise InputError(f"step's sixth value must be a dict of scalars, got {kind_of(logs)}")
    return start, result[:5], logs


def _checked(result: Any, rule: str, *lengths: int) -> Any:
    """What a method returned, if it is a tuple of one of `lengths`."""
    count = len(result) if isinstance(result, tuple | list) else 1
    if count not in lengths:
        raise InputError(f"{rule}, got {count} values")
    return result


def _compare_states(before: Any, after: Any, problems: Problems) -> None:
    """Record whatever would keep a scan from carrying the state."""

    def compare(path: Any, x: Any, y: Any) -> None:
        name = "state" + jax.tree_util.keystr(path)
        if x.shape != y.shape:
            problems.add(f"{name} changes shape", f"{x.shape} after reset, {y.shape} after step")
        castable = kind_of(x) == kind_of(y) and (x.weak_type or y.weak_type or not problems.strict)
        if x.dtype != y.dtype and not castable:
            problems.add(f"{name} changes dtype", f"{x.dtype} after reset, {y.dtype} after step")

    old: Any = jax.tree.structure(before)
    new = jax.tree.structure(after)
    if old == new:
        jax.tree.map_with_path(compare, before, after)
    else:
        problems.add("the state's structure changes", f"reset gives {old}, step gives {new}")


class AsGymnasium(gymnasium.Env):
    """A compiled environment behind Gymnasium's interface, so that one loop plays either kind."""

    def __init__(self, env: Any) -> None:
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self._reset = jax.jit(env.reset)
        self._step = jax.jit(env.step)

    def reset(self, **arguments: Any) -> Any:
        super().reset(**arguments)
        self._state, observation = self._reset(self._new_key())
        return jax.device_get(observation), {}

    def step(self, action: Any) -> Any:
        self._state, *outcome = self._step(self._state, action, self._new_key())
        return *jax.device_get(outcome[:4]), {}

    def _new_key(self) -> Array:
        return jax.random.key(self.np_random.integers(2**31))
