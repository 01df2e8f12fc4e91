"""What tells a user's environments apart, and is the same in every process and after any use.

A trait is text under a name. The traits are the class, the wrappers, the factory with its
arguments, and the attributes that are settings. An attribute is a setting if it is named after a
parameter of the constructor or is a constant of the class, and no other method assigns it.
"""

import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import os
import re
import types
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from rlkit.descriptions.values import is_key, is_record, unboxed
from rlkit.envs.flags import parameters_of
from rlkit.envs.layers import layers_of
from rlkit.envs.redaction import positional_names, redacted

Traits = dict[str, str]

# Settings that say where or how a task runs, and often change from one process to the next.
_INCIDENTAL = re.compile(
    r"(^|[_.])(port|pid|host|dir|directory|folder|device|verbose|render_\w+|worker_id|seed"
    r"|(log|out|output|save|cache|tmp|temp|video)_?(path|file)"
    r"|num_envs|num_threads|copy|autoreset_mode|vectorization_mode|vector_kwargs\..*)$"
)
_LONGEST = 24  # longer text is hashed, so that a record stays short and quotes no unknown token
_DEEPEST = 6
# A callback or a wrapper may change the settings of the instances as training goes on.
_AS_FIRST_SEEN: weakref.WeakKeyDictionary[Any, Traits] = weakref.WeakKeyDictionary()


def env_traits(env: Any, is_fresh: bool) -> Traits:
    """Of one Gymnasium environment and its wrappers, or of a vector one without its instances.

    Args:
        is_fresh: It has not been reset yet, so its lists and arrays are still as they were given.
    """
    *wrappers, core = [
        layer for layer in layers_of(env) if type(layer) not in (OrderEnforcing, PassiveEnvChecker)
    ]
    traits = {"class": type(core).__name__}
    traits["wrappers"] = ", ".join(type(wrapper).__name__ for wrapper in wrappers)
    traits |= object_traits(core, is_fresh)
    spec = vars(core).get("spec")
    if isinstance(spec, EnvSpec):  # EnvPool has a kind of its own
        traits["id"] = spec.id
        traits |= factory_traits(type(core), spec.kwargs)
    for wrapper in wrappers:
        own = object_traits(wrapper, is_fresh)
        traits |= {f"{type(wrapper).__name__}.{name}": text for name, text in own.items()}
    return traits


def vector_traits(env: Any, instances: Sequence[Any], are_fresh: bool) -> Traits:
    """Of a vector environment, as they were when it was first seen."""
    traits = _present_traits(env, instances, are_fresh)
    return _AS_FIRST_SEEN.setdefault(env, traits) if isinstance(env, Hashable) else traits


def _present_traits(env: Any, instances: Sequence[Any], are_fresh: bool) -> Traits:
    """Those of a vector environment's first instance, and a hash of how the others differ."""
    own = env_traits(env, is_fresh=False)
    if not instances:
        return own
    first, *others = [
        env_traits(instance, are_fresh) | factory_traits(factory, {})
        for instance, factory in zip(instances, env.unwrapped.env_fns, strict=False)
    ]
    traits = first | {f"vector.{name}": text for name, text in own.items() if name != "class"}
    differences = [
        (index, name, text)
        for index, other in enumerate(others)
        for name, text in sorted(other.items())
        if first.get(name, text) != text
    ]
    traits["vector.instances"] = hashed(repr(differences).encode()) if differences else "alike"
    return traits


def factory_traits(factory: Any, options: Mapping[str, Any]) -> Traits:
    """The name of a function or a class, and the arguments that it gets through any `partial`."""
    given = dict(options)
    while isinstance(factory, functools.partial):
        names = positional_names(factory.func)
        names += map(str, range(len(names), len(factory.args)))
        given = dict(zip(names, factory.args, strict=False)) | factory.keywords | given
        factory = factory.func
    parameters = parameters_of(factory)
    # A default of None or of a list is often replaced, or filled, by the constructor.
    defaults = {name: x.default for name, x in parameters.items() if _is_constant(x.default)}
    # An argument stays apart from the attribute of its name, which may have been converted.
    owner = _text(factory) or "factory"
    traits = _traits_of(defaults | given, f"{owner}.")
    unnamed = {name: value for name, value in given.items() if name not in parameters}
    if unnamed or _takes_any_keyword(factory):
        traits[f"{owner}.keywords"] = ", ".join(sorted(_traits_of(unnamed)))
    if not isinstance(factory, type) and _text(factory):
        traits["factory"] = owner
    return traits


def _takes_any_keyword(code: Any) -> bool:
    with contextlib.suppress(TypeError):  # it has no signature
        return inspect.getfullargspec(code).varkw is not None
    return False


def object_traits(owner: Any, is_fresh: bool) -> Traits:
    """The attributes of any object that are settings."""
    attributes = getattr(owner, "__dict__", {})
    kind: Any = type(owner)
    settings = {}
    for name in _setting_names(kind):
        value = attributes.get(name, inspect.getattr_static(kind, name, ...))
        if _is_constant(value) or (is_fresh and name in attributes):
            settings[name.lstrip("_")] = value
    return _traits_of(settings)


@functools.lru_cache(maxsize=256)
def _setting_names(kind: type) -> list[str]:
    parameters = {spelling for name in parameters_of(kind) for spelling in (name, f"_{name}")}
    constants = set()
    assigned_at_first: set[str] = set()
    assigned_later: set[str] = set()
    for base in kind.__mro__:
        for name, member in vars(base).items():
            if _is_constant(member) and not name.startswith("_"):
                constants.add(name)
            elif name in ("__init__", "__post_init__"):
                assigned_at_first.update(_assigned_by(member))
            else:
                assigned_later.update(_assigned_by(member))
    # A constant that the constructor assigns may count the instances.
    return sorted((parameters | (constants - assigned_at_first)) - assigned_later)


def _assigned_by(member: Any) -> Iterator[str]:
    """The attributes that a method assigns, of whatever object."""
    function = member.fset if isinstance(member, property) else getattr(member, "__func__", member)
    if isinstance(function, types.FunctionType):
        waiting = [getattr(inspect.unwrap(function), "__code__", function.__code__)]
        while waiting:
            code = waiting.pop()
            waiting += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
            yield from (x.argval for x in dis.get_instructions(code) if x.opname == "STORE_ATTR")


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | str | np.number | np.bool_ | enum.Enum)


def _traits_of(values: Mapping[Any, Any], prefix: str = "") -> Traits:
    """Text for each value that has any. A secret is left out: a new token is no new task."""
    traits: Traits = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        if not isinstance(key, str | int) or _INCIDENTAL.search(name):
            continue
        if is_record(value):
            value = {
                field.name: getattr(value, field.name, ...) for field in dataclasses.fields(value)
            }
        if isinstance(value, Mapping):
            traits |= _traits_of(value, f"{name}.") if name.count(".") < _DEEPEST else {}
        elif (text := _text(value)) is not None and not _holds_secret(name, value):
            if isinstance(value, str | os.PathLike) and os.path.isabs(value):
                text = repr(os.path.basename(value))  # another machine keeps the file elsewhere
            traits[name] = text if len(text) <= _LONGEST else hashed(text.encode())
    return traits


def _holds_secret(name: str, value: Any) -> bool:
    with contextlib.suppress(ValueError):  # arrays do not compare, and hold no secret
        return bool(redacted({name: value}) != {name: value})
    return False


def _text(value: Any, depth: int = 0) -> str | None:
    """None for what has no stable text. An empty list may be a log that is yet to be filled."""
    if isinstance(value, jax.core.Tracer) or (isinstance(value, jax.Array) and is_key(value)):
        return None
    value = unboxed(value)
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if isinstance(value, float) and value.is_integer():  # a wage of 5.0 is one of 5
        return repr(int(value))
    if isinstance(value, int | float | str):
        return repr(value)
    if isinstance(value, np.ndarray | jax.Array):
        return None if value.dtype == object else hashed(np.asarray(value).tobytes())
    if isinstance(value, list | tuple) and value and depth < _DEEPEST:
        parts = [_text(part, depth + 1) for part in value]
        return None if None in parts else f"[{', '.join(map(str, parts))}]"
    is_named = isinstance(value, type | types.FunctionType) and value.__name__ != "<lambda>"
    return value.__name__ if is_named else None


def hashed(content: bytes) -> str:
    """A short stand-in for content that is too long to keep."""
    return hashlib.sha256(content).hexdigest()[:16]
