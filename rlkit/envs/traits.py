"""What tells a user's environments apart, and is the same in every process and after any use.

A trait is text under a name. The traits are the class, the wrappers, the factory with its
arguments, and the attributes that are settings.
"""

import enum
import functools
import hashlib
import inspect
import os
import re
import types
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from rlkit.descriptions.values import is_key, unboxed
from rlkit.envs.attributes import is_constant, setting_names
from rlkit.envs.layers import layers_of
from rlkit.envs.options import EnvOptions, parameters_of
from rlkit.envs.redaction import fields_of, is_secret, positional_arguments, secrets_in

Traits = dict[str, str]

# Settings that say where or how a task runs, and often change from one process to the next.
_INCIDENTAL = re.compile(
    r"((server|base|remote|tcp|udp|http|grpc|rpc|sim)_)?(port|host)|(random_|rng_|env_)?seed"
    r"|(\w+_)?(logs?|out|output|save|cache|tmp|temp|work|videos?|record|results?|checkpoint)"
    r"_?(path|file|dir|directory|folder)"
    r"|pid|(sim_|rl_)?device|verbose|render_\w+|worker_id"
    r"|num_envs|num_threads|copy|autoreset_mode|vectorization_mode|vector_kwargs"
)
_LONGEST = 24  # longer text is hashed, so that a record stays short and quotes no unknown token
_DEEPEST = 6
# A callback or a wrapper may change the settings of the instances as training goes on.
_AS_FIRST_SEEN: weakref.WeakKeyDictionary[Any, Traits] = weakref.WeakKeyDictionary()


def env_traits(env: Any, is_fresh: bool) -> Traits:
    """The traits of one Gymnasium environment, or of a vector one without its instances.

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
        traits |= object_traits(wrapper, is_fresh, f"{type(wrapper).__name__}.")
    return traits


def vector_traits(env: Any, instances: Sequence[gymnasium.Env], are_fresh: bool) -> Traits:
    """The traits that a vector environment had when it was first seen.

    They are those of its first instance, and a hash of how the others differ from that one.
    """
    traits = env_traits(env, is_fresh=False)
    if instances:
        first, *others = [
            env_traits(instance, are_fresh) | factory_traits(factory, {})
            for instance, factory in zip(instances, env.unwrapped.env_fns, strict=False)
        ]
        differences = [
            (index, name, text)
            for index, other in enumerate(others)
            for name, text in sorted(other.items())
            if first.get(name, text) != text
        ]
        traits["instances"] = hashed(repr(differences).encode()) if differences else "alike"
        del traits["class"]
        traits = first | {f"vector.{name}": text for name, text in traits.items()}
    return _AS_FIRST_SEEN.setdefault(env, traits) if isinstance(env, Hashable) else traits


def factory_traits(factory: Any, options: EnvOptions) -> Traits:
    """The name of a function or a class, and the arguments that it gets through any `partial`."""
    given = dict(options)
    while isinstance(factory, functools.partial):
        given = positional_arguments(factory) | factory.keywords | given
        factory = factory.func
    parameters = parameters_of(factory)
    defaults = {name: x.default for name, x in parameters.items() if x.default is not x.empty}
    owner = getattr(factory, "__name__", "<lambda>").replace("<lambda>", "factory")
    # An argument stays apart from the attribute of its name, which may have been converted.
    traits = _traits_of(defaults | given, f"{owner}.")
    extra = {name: value for name, value in given.items() if name not in parameters}
    traits[f"{owner}.keywords"] = ", ".join(sorted(_traits_of(extra)))
    if not isinstance(factory, type) and owner != "factory":
        traits["factory"] = owner
    return traits


def object_traits(owner: Any, is_fresh: bool, prefix: str = "") -> Traits:
    """The attributes of any object that are settings."""
    attributes = getattr(owner, "__dict__", {})
    kind: type = type(owner)
    settings = {}
    for name in setting_names(kind):
        value = attributes.get(name, inspect.getattr_static(kind, name, ...))
        if isinstance(value, list | dict | set) and not value:
            continue  # it may be a log that is yet to be filled
        if value is None or is_constant(value) or (is_fresh and name in attributes):
            settings[name.lstrip("_")] = value
    return _traits_of(settings, prefix)


def _traits_of(values: Mapping[Any, Any], prefix: str = "") -> Traits:
    """Text for each value. A secret is left out, since a new token is no new task."""
    traits: Traits = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        if not isinstance(key, str | int) or _INCIDENTAL.fullmatch(str(key)):
            continue
        fields = fields_of(value)
        if is_secret(key, value) or (fields is None and secrets_in({key: value})):
            continue
        if fields is not None and name.count(".") < _DEEPEST:
            parts = _traits_of(fields, f"{name}.")
            traits |= parts
            text = "{" + ", ".join(sorted(part.removeprefix(name) for part in parts)) + "}"
        elif isinstance(value, str | os.PathLike) and os.path.isabs(value):
            # Another machine keeps the file elsewhere.
            text = repr(os.path.basename(os.path.normpath(value)))
        else:
            text = _text(value)
        traits[name] = text if len(text) <= _LONGEST else hashed(text.encode())
    return traits


def _text(value: Any, depth: int = 0) -> str:
    """Text for `value` that is the same in every process. For most objects, that is their class."""
    if isinstance(value, jax.core.Tracer) or (isinstance(value, jax.Array) and is_key(value)):
        return "<array>"
    value = unboxed(value)
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, float) and value.is_integer():  # a wage of 5.0 is one of 5
        value = int(value)
    if isinstance(value, int | float | str | bytes | range | None):
        return repr(value)
    if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
        return hashed(np.asarray(value).tobytes())
    if isinstance(value, list | tuple | set | frozenset) and depth < _DEEPEST:
        parts = [_text(part, depth + 1) for part in value]
        return f"[{', '.join(parts if isinstance(value, Sequence) else sorted(parts))}]"
    if isinstance(value, type | types.FunctionType):
        return value.__name__
    return f"<{type(value).__name__}>"


def hashed(content: bytes) -> str:
    """A short stand-in for content that is too long to keep."""
    return hashlib.sha256(content).hexdigest()[:16]
