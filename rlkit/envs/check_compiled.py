"""Checks of a compiled environment: first traced, then played."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.envs.problems import Problems, is_numeric, kind_of, random_actions, shape_of

_RESET, _STEP = "state, observation", "state, observation, reward, terminated, truncated"


def _action_dtype(space: Any) -> Any:
    return jnp.float32 if kind_of(space) == "float" else jax.dtypes.canonicalize_dtype(space.dtype)


def trace(env: Any, problems: Problems) -> bool:
    """Check shapes and dtypes without computing anything. Returns whether `play` can follow."""
    observations, actions = env.observation_space, env.action_space
    if actions.shape is None:
        problems.add("action_space must be a Box, Discrete, MultiDiscrete or MultiBinary")
        return False
    start = moved = None
    with problems.catching("reset, traced as by jit,"):
        start = jax.eval_shape(lambda env: (env.reset(jax.random.key(0)),), env)
    if start is None or not problems.check_length("reset", start[0], _RESET, 2):
        return False
    state, observation = start[0]
    problems.check_layout("reset's observation", observations, observation)

    with problems.catching("step, traced as by jit,"):
        moved = jax.eval_shape(_first_step, env)
    if moved is None or not problems.check_length("step", moved[0], _STEP, 5, 6):
        return False
    next_state, observation, reward, terminated, truncated, *rest = moved[0]
    problems.check_layout("step's observation", observations, observation)
    scalars = problems.check_outcome(reward, terminated, truncated)
    for logged in rest:
        if not isinstance(logged, Mapping):
            problems.add("step's sixth value must be a dict of scalars", f"got {kind_of(logged)}")
            continue
        for name, value in logged.items():
            if not is_numeric(value) or shape_of(value):
                problems.add(f"the logged value {name!r} must be a scalar")
    return _compare_states(state, next_state, problems) and scalars


def logged_names(env: Any) -> list[str]:
    """The keys of the sixth value of `step`, for an environment that passes `trace`."""
    return list(dict(*jax.eval_shape(_first_step, env)[0][5:]))


def _first_step(env: Any) -> tuple[Any]:
    key, space = jax.random.key(0), env.action_space
    return (env.step(env.reset(key)[0], jnp.zeros(space.shape, _action_dtype(space)), key),)


def _compare_states(before: Any, after: Any, problems: Problems) -> bool:
    """Whether a scan can carry the state."""
    old: Any = jax.tree.structure(before)
    new = jax.tree.structure(after)
    if old != new:
        problems.add("the state's structure changes", f"reset gives {old}, step gives {new}")
        return False
    stable = True
    for (path, x), y in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        name = "state" + jax.tree_util.keystr(path)
        if x.shape != y.shape:
            problems.add(f"{name} changes shape", f"{x.shape} after reset, {y.shape} after step")
            stable = False
        castable = kind_of(x) == kind_of(y) and (x.weak_type or y.weak_type or not problems.strict)
        if x.dtype != y.dtype and not castable:
            problems.add(f"{name} changes dtype", f"{x.dtype} after reset, {y.dtype} after step")
            stable = False
    return stable


def _episodes(env: Any, actions: Array, key: Array) -> tuple[Any, Any, Array]:
    """Per action: a reset's observation, the step's observation, and its reward."""

    def advance(state: Any, inputs: tuple[Array, Array]) -> tuple[Any, Any]:
        step_key, reset_key = jax.random.split(inputs[1])
        moved, observation, reward, terminated, truncated = env.step(state, inputs[0], step_key)[:5]
        fresh, start = env.reset(reset_key)
        ended = jnp.logical_or(terminated, truncated)
        state = jax.tree.map(lambda x, y: jnp.where(ended, x, y), fresh, moved)
        return state, (start, observation, reward)

    keys = jax.random.split(key, len(actions) + 1)
    return jax.lax.scan(advance, env.reset(keys[0])[0], (actions, keys[1:]))[1]


def play(env: Any, steps: int, seed: int, problems: Problems) -> None:
    """Check the values that random actions lead to."""
    space = env.observation_space
    actions = np.array(
        random_actions(env.action_space, steps, seed), _action_dtype(env.action_space)
    )
    with problems.catching("playing episodes under jit"):
        starts, observations, rewards = jax.jit(_episodes)(env, actions, jax.random.key(seed))
        problems.check_finite("reward", rewards)
        for call, stacked in (("reset", starts), ("step", observations)):
            rows = jax.tree.map(_Rows, stacked)
            for name, leaf, row in problems.check_layout(f"{call}'s observation", space, rows):
                problems.check_values(name, leaf, row.values)


class _Rows:
    """A stack of values that shows the shape and dtype of one of them."""

    def __init__(self, values: Array) -> None:
        self.values, self.shape, self.dtype = values, values.shape[1:], values.dtype
