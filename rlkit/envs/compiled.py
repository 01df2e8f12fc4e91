"""The compiled protocol, and the adapter that lets any such object be an argument of `jit`."""

import copy
import dataclasses
import inspect
from collections.abc import Hashable
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.descriptions.values import fingerprint, is_record
from rlkit.envs.options import EnvOptions, cast_options, check_flags
from rlkit.envs.redaction import secrets_in, without_secrets
from rlkit.errors import InputTypeError
from rlkit.hyperparameters import Configurable

PROTOCOL = ("observation_space", "action_space", "reset", "step")


class CompiledEnv(Configurable):
    """An optional base class for one instance of a task written in JAX.

    Fields annotated `float` are traced, so a sweep varies them in one compilation; other fields
    are static. The task never resets itself: rlkit batches and resets it.
    """

    @property
    def observation_space(self) -> spaces.Space:
        """The space of one observation."""
        raise NotImplementedError(f"{type(self).__name__} must define observation_space")

    @property
    def action_space(self) -> spaces.Space:
        """The space of one action."""
        raise NotImplementedError(f"{type(self).__name__} must define action_space")

    def reset(self, key: Array) -> tuple[Any, Any]:
        """Start an episode: `(state, observation)`."""
        raise NotImplementedError(f"{type(self).__name__} must define reset(key)")

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, ...]:
        """Take a step: `(state, observation, reward, terminated, truncated)`.

        A dict of scalars may follow as a sixth value. Each is logged, and can be a signal.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step(state, action, key)")


def is_compiled(env: Any) -> bool:
    """Whether `env` is an object of the compiled protocol, not one that runs on the host."""
    if isinstance(env, type | gymnasium.Env | gymnasium.vector.VectorEnv):
        return False
    return not missing_parts(env)


def missing_parts(env: Any) -> list[str]:
    """The names of the protocol that `env` lacks. A property is not run: `env` may be traced."""
    return [name for name in PROTOCOL if not (hasattr(type(env), name) or hasattr(env, name))]


def strongly_typed(tree: Any) -> Any:
    """`tree` with arrays for its numbers and no weak types, so that a scan traces once."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), tree)


class Fixed:
    """A static value that is hashed and compared by its content, as `jit` needs."""

    def __init__(self, value: Any, content: Hashable) -> None:
        self.value = value
        self.content = content
        self._hash = hash(content)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Fixed) and self.content == other.content)

    def __reduce__(self) -> tuple[Any, ...]:
        # Hashes and identities mean nothing in another process.
        return fixed, (self.value,)


def fixed(value: Any) -> Fixed:
    """`value`, with its content as it is now."""
    return Fixed(value, fingerprint(value, lambda x: is_record(x) or is_compiled(x)))


class SuiteEnv:
    """The base of a suite's compiled tasks: `make(env.id, **env.options)` builds one again."""

    id: str
    options: EnvOptions


class _Layout(NamedTuple):
    """The static part of a user's environment. `static_leaves` has None for each traced leaf."""

    structure: Any
    static_leaves: list[Any]
    observation_space: spaces.Space
    action_space: spaces.Space


@jax.tree_util.register_pytree_node_class
class Adapted:
    """A user's environment as a pytree: its float and array leaves are traced, the rest static.

    Other attributes, such as `render`, are those of the user's object.
    """

    def __init__(self, layout: Fixed, traced: tuple[Any, ...]) -> None:
        self._layout = layout
        self._traced = traced

    def tree_flatten(self) -> tuple[tuple[Any, ...], Fixed]:
        return self._traced, self._layout

    @classmethod
    def tree_unflatten(cls, layout: Fixed, traced: Any) -> "Adapted":
        return cls(layout, tuple(traced))

    @property
    def wrapped(self) -> Any:
        """The user's object, holding the present leaves."""
        layout = self._layout.value
        traced = iter(self._traced)
        leaves = [next(traced) if leaf is None else leaf for leaf in layout.static_leaves]
        return layout.structure.unflatten(leaves)

    @property
    def observation_space(self) -> spaces.Space:
        return self._layout.value.observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self._layout.value.action_space

    def reset(self, key: Array) -> tuple[Any, Any]:
        return self.wrapped.reset(key)

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, ...]:
        return self.wrapped.step(state, action, key)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    def __repr__(self) -> str:
        env = self.wrapped
        return without_secrets(repr(env), secrets_in(getattr(env, "__dict__", env)))


def unadapted(env: Any) -> Any:
    """The user's own object, if `env` adapts one; else `env`."""
    return env.wrapped if isinstance(env, Adapted) else env


def as_compiled(env: Any, options: EnvOptions) -> Any:
    """`env` with `options` changed, adapted if `jit` could not take it as it is."""
    if isinstance(env, Adapted) and not options:
        return env
    env = unadapted(env)
    for name in ("observation_space", "action_space"):
        if inspect.isfunction(getattr(type(env), name, None)):
            raise InputTypeError(
                f"{type(env).__name__}.{name} is a method, but must be a Gymnasium space or a "
                "property that returns one. For a gymnax task, pass its id as 'gymnax:Name'"
            )
    if options:
        env = _changed(env, options)
    leaves, structure = jax.tree.flatten(env)
    if all(map(_is_traced, leaves)) and _is_hashable(structure):
        return env
    if jax.tree_util.all_leaves([env]):
        # A copy, so that a later assignment to the user's object cannot leave stale compiled code.
        leaves = [copy.copy(env)]
    static = [None if _is_traced(leaf) else leaf for leaf in leaves]
    layout = fixed(_Layout(structure, static, env.observation_space, env.action_space))
    return Adapted(layout, tuple(filter(_is_traced, leaves)))


def _is_traced(leaf: Any) -> bool:
    # A Python int stays static, since it may be a shape or the size of a space.
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind in "biuf"
    return isinstance(leaf, float | np.floating | Array)


def _is_hashable(structure: Any) -> bool:
    """Whether `jit` can hash the static data at every node of a pytree's structure."""
    node = structure.node_data()
    try:
        if node is not None and node[0] is not dict:  # a dict's keys come as a list
            hash(node)
    except TypeError:
        return False
    return all(map(_is_hashable, structure.children()))


def _changed(env: Any, options: EnvOptions) -> Any:
    """A copy of `env` with other values for some of its fields."""
    owner = type(env).__name__
    if isinstance(env, Configurable):
        return env.replace(**options)
    if is_record(env):
        present = {x.name: getattr(env, x.name) for x in dataclasses.fields(env) if x.init}
        return dataclasses.replace(env, **cast_options(owner, present, options))
    if hasattr(env, "_fields"):
        return env._replace(**cast_options(owner, env._asdict(), options))
    if hasattr(env, "replace"):
        check_flags({name: getattr(env, name, None) for name in options}, options)
        return env.replace(**options)
    # Assigning the attribute would skip whatever the constructor derives from it.
    raise InputTypeError(
        f"cannot set {', '.join(options)} on {owner}: make it a dataclass or a "
        "rlkit.envs.CompiledEnv, or give it a method replace(**changes)"
    )
