"""An environment as JSON, for a saved run, and back without running anything that it names."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rlkit.envs.compiled import Adapted
from rlkit.envs.host import HostEnv
from rlkit.envs.registry import BUILT_IN, SUITES, make, names_module
from rlkit.hyperparameters import settings_of

_SUITE_MODULES = {f"rlkit.envs.{prefix}_suite" for prefix in SUITES}


def describe(env: Any) -> dict[str, Any]:
    """`{"id": ..., "options": {...}}`, as `make` takes them.

    The id is None for a user's own code, and where an option cannot be written as JSON.
    """
    name, options = _source(make(env))
    try:
        plain = {key: _plain(value) for key, value in options.items()}
        # A tuple or an int key would come back as something else.
        if name is not None and json.loads(json.dumps(plain, allow_nan=False)) == plain:
            return {"id": name, "options": plain}
    except (TypeError, ValueError):
        pass
    return {"id": None, "options": {}}


def outline(env: Any) -> dict[str, Any]:
    """What can be compared of a user's own environment: its class, numbers and text, not code."""
    env = env.wrapped if isinstance(env, Adapted) else env
    if isinstance(env, HostEnv):
        values = dict(env.options)
    elif dataclasses.is_dataclass(env):
        values = settings_of(env)
    else:
        values = {"leaves": env}
    found: dict[str, Any] = {"class": type(env).__name__}
    for path, leaf in jax.tree.leaves_with_path(values):
        name, value = jax.tree_util.keystr(path, simple=True, separator="."), _plain(leaf)
        if isinstance(value, np.ndarray | jax.Array):
            found[name] = hashlib.sha256(np.asarray(value).tobytes()).hexdigest()[:16]
        elif isinstance(value, int | float | str):
            found[name] = repr(value)
    return found


def _source(env: Any) -> tuple[str | None, Mapping[str, Any]]:
    env = env.wrapped if isinstance(env, Adapted) else env
    if isinstance(env, HostEnv) or type(env).__module__ in _SUITE_MODULES:
        return env.id, env.options
    for name, task in BUILT_IN.items():
        if type(env) is task:
            defaults = settings_of(task())
            settings = settings_of(env).items()
            return name, {k: v for k, v in settings if not np.array_equal(v, defaults[k])}
    return None, {}


def _plain(value: Any) -> Any:
    is_scalar = isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0
    return value.item() if is_scalar else value


def from_description(description: Mapping[str, Any]) -> Any:
    """The environment that `describe` described.

    Raises:
        ValueError: If it is the user's own code, or the description names a module or a file.
    """
    name, options = description.get("id"), description.get("options", {})
    if name is None:
        raise ValueError("this run's environment came from your own code or objects: pass env=")
    if not isinstance(name, str) or not isinstance(options, Mapping):
        raise ValueError(f"not a description of an environment: {description!r}; pass env=")
    if names_module(name):
        raise ValueError(
            f"the saved environment {name!r} names a module, and loading imports nothing that a "
            f"file names; if you trust it, pass env={name!r}"
        )
    for key, value in options.items():
        if _may_name_code(value):
            raise ValueError(
                f"the saved option {key}={value!r} of {name!r} may name a module or a file, which "
                "loading never opens; if you trust it, pass env=rlkit.envs.make(...) with it"
            )
    return make(name, **options)


def _may_name_code(value: Any) -> bool:
    """Whether any text in `value` has the punctuation of a path or an import."""
    if isinstance(value, Mapping):
        return any(map(_may_name_code, [*value, *value.values()]))
    if isinstance(value, list | tuple):
        return any(map(_may_name_code, value))
    return isinstance(value, str) and any(mark in value for mark in ":/\\.")
