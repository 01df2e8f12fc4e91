"""An environment as JSON, for a saved run, and back without running anything that it names."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rlkit.envs.compiled import Adapted, SuiteEnv
from rlkit.envs.host import HostEnv
from rlkit.envs.registry import BUILT_IN, make, names_module
from rlkit.errors import InputError
from rlkit.hyperparameters import settings_of
from rlkit.values import decoded, encoded, unboxed


def describe(env: Any) -> dict[str, Any]:
    """`{"id": ..., "options": {...}}`, as `make` takes them.

    The id is None for a user's own code, and where an option is code. Tuples and the like, which
    JSON would change, are marked for `decoded`.
    """
    name, options = _source(make(env))
    with contextlib.suppress(TypeError, RecursionError):
        if name is not None:
            return {"id": name, "options": {key: encoded(value) for key, value in options.items()}}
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
        name, value = jax.tree_util.keystr(path, simple=True, separator="."), unboxed(leaf)
        if isinstance(value, np.ndarray | jax.Array):
            found[name] = hashlib.sha256(np.asarray(value).tobytes()).hexdigest()[:16]
        elif isinstance(value, int | float | str):
            found[name] = repr(value)
    return found


def _source(env: Any) -> tuple[str | None, Mapping[str, Any]]:
    env = env.wrapped if isinstance(env, Adapted) else env
    if isinstance(env, HostEnv | SuiteEnv):
        return env.id, env.options
    for name, task in BUILT_IN.items():
        if type(env) is task:
            defaults = settings_of(task())
            settings = settings_of(env).items()
            return name, {k: v for k, v in settings if not np.array_equal(v, defaults[k])}
    return None, {}


def from_description(
    description: Mapping[str, Any], env: Any = None, options: Mapping[str, Any] | None = None
) -> Any:
    """The environment that `describe` described.

    Args:
        description: What `describe` gave.
        env: The described id, to trust the module that it names; the described options stay.
            Any other environment takes the place of both.
        options: Options to change.

    Raises:
        InputError: If it is the user's own code, or the description names a module or a file.
    """
    name, saved, options = description.get("id"), description.get("options", {}), options or {}
    if env is not None and not (isinstance(env, str) and env == name):
        return make(env, **options)
    if name is None:
        raise InputError("this run's environment came from your own code or objects", "env")
    if not isinstance(name, str) or not isinstance(saved, Mapping):
        raise InputError(f"not a description of an environment: {description!r}", "env")
    if names_module(name) and env is None:
        raise InputError(
            f"the saved environment {name!r} names a module, and loading imports nothing that a "
            "file names unless you trust it",
            "env",
            name,
        )
    saved = {key: decoded(value) for key, value in saved.items()}
    check_options(name, {key: value for key, value in saved.items() if key not in options})
    return make(name, **{**saved, **options})


def check_options(name: Any, options: Mapping[str, Any]) -> None:
    """Raise if options that a file holds may name a module or another file."""
    for key, value in options.items():
        if may_name_code(value):
            raise InputError(
                f"the saved option {key}={value!r} of {name!r} may name a module or a file, which "
                "loading never opens unless you trust it",
                "wrapper" if key == "wrappers" else "env_option",
                ",".join(map(str, np.ravel(value))) if key == "wrappers" else f"{key}={value!r}",
            )


def may_name_code(value: Any) -> bool:
    """Whether any text in `value` has the punctuation of a path or an import.

    Loading passes no such option to an environment.
    """
    if isinstance(value, Mapping):
        return any(map(may_name_code, [*value, *value.values()]))
    value = (
        value.astype(str).tolist() if getattr(value, "dtype", np.dtype(int)).kind in "SU" else value
    )
    if isinstance(value, list | tuple):
        return any(map(may_name_code, value))
    return isinstance(value, str) and any(mark in value for mark in ":/\\.")
