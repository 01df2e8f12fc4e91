"""gymnax's tasks as compiled environments, with their parameters as leaves."""

import dataclasses
import functools
import inspect
import operator
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnax.environments import spaces as gymnax_spaces
from jax import Array

from rlkit.envs.compiled import SuiteEnv, as_compiled, strongly_typed
from rlkit.envs.options import EnvOptions, cast_options
from rlkit.errors import InputError, suggest
from rlkit.hyperparameters import settings_of

Arguments = tuple[tuple[str, Any], ...]  # of a task's constructor, in a form that can be hashed

_DOWNLOADS = {"MNISTBandit-bsuite"}
# Parameters that gymnax keeps apart from those that they follow from: a function, and of what.
_DERIVED = {
    "CartPole-v1": {
        "total_mass": (operator.add, ("masscart", "masspole")),
        "polemass_length": (operator.mul, ("masspole", "length")),
    }
}


def _derived_from(task: str, names: Any) -> list[str]:
    """The parameters that follow from any of `names`."""
    derived = _DERIVED.get(task, {})
    return [name for name, (_, sources) in derived.items() if not set(sources).isdisjoint(names)]


def tasks() -> list[str]:
    """Every task's name."""
    return [task for task in gymnax.registered_envs if task not in _DOWNLOADS]


@functools.lru_cache(maxsize=64)
def _load(task: str, arguments: Arguments) -> tuple[Any, Any]:
    """The task and its default parameters. They outlive any trace that asks for them first."""
    with jax.ensure_compile_time_eval():
        return gymnax.make(task, **dict(arguments))


def _convert(space: Any, example: Any = None) -> spaces.Space:
    """A gymnax space as Gymnasium's. `example` wins, since some tasks declare a wrong shape."""
    if isinstance(space, gymnax_spaces.Discrete):
        return spaces.Discrete(int(space.n))
    like = space if example is None else example
    shape = tuple(np.atleast_1d(like.shape).astype(int).tolist())
    dtype = np.dtype(like.dtype)
    low = np.asarray(space.low).astype(dtype)
    high = np.asarray(space.high).astype(dtype)
    if not {low.size, high.size} <= {1, np.prod(shape)}:
        low = low.min()
        high = high.max()
    return spaces.Box(np.resize(low, shape), np.resize(high, shape), shape, dtype.type)


@jax.tree_util.register_pytree_node_class
class GymnaxEnv(SuiteEnv):
    """Calls `reset_env` and `step_env`, which neither reset by themselves nor hide an ending."""

    def __init__(self, task: str, arguments: Arguments, params: Any) -> None:
        self.task = task
        self.id = f"gymnax:{task}"
        self.arguments = arguments
        self.params = params
        self._env, self._defaults = _load(task, arguments)

    def tree_flatten(self) -> tuple[tuple[Any], tuple[Any, ...]]:
        return (self.params,), (self.task, self.arguments)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], children: Any) -> "GymnaxEnv":
        task, arguments = static
        return cls(task, arguments, *children)

    @functools.cached_property
    def options(self) -> EnvOptions:  # type: ignore[override]
        """The constructor's arguments, and the parameters that differ from their defaults."""
        defaults = settings_of(self._defaults)
        changed = {
            name: value
            for name, value in settings_of(self.params).items()
            if value is not defaults[name]
            and (isinstance(value, jax.core.Tracer) or not np.array_equal(value, defaults[name]))
        }
        derived = {name: getattr(self.params, name) for name in _derived_from(self.task, changed)}
        return {**dict(self.arguments), **changed, **derived}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "params":  # Copying asks before `params` is set.
            raise AttributeError(name)
        return getattr(self.params, name)

    def replace(self, **changes: Any) -> "GymnaxEnv":
        stale = _derived_from(self.task, changes)
        kept = {name: value for name, value in self.options.items() if name not in stale}
        return _build(self.task, kept | changes)

    def _concrete_params(self) -> Any:
        """A space cannot depend on a traced parameter, so the default stands in for one."""
        fields = settings_of(self.params).items()
        known = {name: value for name, value in fields if not isinstance(value, jax.core.Tracer)}
        return dataclasses.replace(self._defaults, **known)

    @property
    def observation_space(self) -> spaces.Space:
        example = jax.eval_shape(lambda: self.reset(jax.random.key(0))[1])
        with jax.ensure_compile_time_eval():
            return _convert(self._env.observation_space(self._concrete_params()), example)

    @property
    def action_space(self) -> spaces.Space:
        with jax.ensure_compile_time_eval():
            return _convert(self._env.action_space(self._concrete_params()))

    def reset(self, key: Array) -> tuple[Any, Any]:
        observation, state = self._env.reset_env(key, self.params)
        return strongly_typed((state, observation))

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, ...]:
        observation, state, reward, terminated, info = self._env.step_env(
            key, state, action, self.params
        )
        reward = jnp.asarray(reward, jnp.float32).reshape(())
        truncated = self._env.is_truncated(state, self.params)
        logged = {name: jnp.asarray(x) for name, x in info.items() if jnp.isscalar(x)}
        state, observation = strongly_typed((state, observation))
        terminated = jnp.asarray(terminated, bool).reshape(())
        truncated = jnp.asarray(truncated, bool).reshape(())
        return state, observation, reward, terminated, truncated, logged


def _build(task: str, options: dict[str, Any]) -> GymnaxEnv:
    """The task with `options`, each of which is a parameter or an argument of its constructor."""
    plain, defaults = _load(task, ())
    parameters = settings_of(defaults)
    constructor = {name: x.default for name, x in inspect.signature(type(plain)).parameters.items()}
    options = cast_options(f"gymnax:{task}", {**constructor, **parameters}, options)
    changes = {name: options.pop(name) for name in parameters if name in options}
    arguments = tuple(sorted(options.items()))
    for name in changes:
        if not _derived_from(task, [name]) and not _is_read(task, arguments, name):
            raise InputError(f"gymnax:{task} never reads its parameter {name}: leave it out")
    for name in _derived_from(task, changes):
        function, sources = _DERIVED[task][name]
        values = parameters | changes
        changes.setdefault(name, function(*map(values.get, sources)))
    _, defaults = _load(task, arguments)
    return GymnaxEnv(task, arguments, dataclasses.replace(defaults, **changes))


@functools.cache
def _is_read(task: str, arguments: Arguments, name: str) -> bool:
    """Whether `reset`, `step` or the action space looks at a parameter."""
    original, defaults = _load(task, arguments)
    read = set()

    class Watched(type(defaults)):  # type: ignore[misc]
        def __getattribute__(self, attribute: str) -> Any:
            read.add(attribute)
            return super().__getattribute__(attribute)

    env = GymnaxEnv(task, arguments, defaults)
    key = jax.random.key(0)
    action = env.action_space.sample()
    env.params = Watched(**settings_of(defaults))
    jax.eval_shape(lambda: env.step(env.reset(key)[0], jnp.asarray(action), key))
    with jax.ensure_compile_time_eval():
        original.action_space(env.params)
    return name in read


def make(task: str, /, **options: Any) -> Any:
    """The task `gymnax:task`. `options` are fields of its parameters or constructor arguments."""
    if task in _DOWNLOADS:
        raise InputError(f"gymnax:{task} downloads a data set, and rlkit downloads nothing")
    if task not in tasks():
        raise InputError(f"unknown gymnax environment {task!r}{suggest(task, tasks())}")
    return as_compiled(_build(task, options), {})
