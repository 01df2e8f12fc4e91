"""An environment as JSON, for a saved run, and back without running anything that it names."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rlkit.descriptions.values import decoded, encoded, unboxed
from rlkit.envs.compiled import SuiteEnv, unadapted
from rlkit.envs.host import HostEnv
from rlkit.envs.options import EnvOptions
from rlkit.envs.redaction import digest, redacted, refuse_digests, secrets_in
from rlkit.envs.registry import BUILT_IN, make, names_module
from rlkit.envs.traits import hashed, object_traits
from rlkit.errors import InputError
from rlkit.hyperparameters import settings_of

Description = Mapping[str, Any]  # what `describe` gives, perhaps with an "outline"

_TRAIT = "built."  # sets a trait apart from an option in an outline


def describe(env: Any) -> dict[str, Any]:
    """`{"id": ..., "options": {...}}`, as `make` takes them.

    The id is None for a user's own code, and where an option is code. Tuples and the like, which
    JSON would change, are marked for `decoded`. A secret is replaced by its digest.
    """
    name, options = _source(make(env))
    with contextlib.suppress(TypeError, RecursionError):
        if name is not None:
            data = {key: encoded(value) for key, value in options.items()}
            return {"id": name, "options": redacted(data)}
    return {"id": None, "options": {}}


def outline(env: Any) -> dict[str, str]:
    """What can be compared of a user's own environment: its class, options and traits."""
    env = unadapted(env)
    traits: dict[str, str] = {}
    if isinstance(env, HostEnv):
        values = dict(env.options)
        traits |= env.traits
    elif dataclasses.is_dataclass(env):
        values = settings_of(env)
    else:
        values = {"leaves": env}
        if jax.tree_util.all_leaves([env]):
            traits |= object_traits(env, is_fresh=True)
    found = {"class": traits.pop("class", type(env).__name__)}
    secrets = secrets_in(values)
    for path, leaf in jax.tree.leaves_with_path(values):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        value = unboxed(leaf)
        if isinstance(value, np.ndarray | jax.Array):
            found[name] = hashed(np.asarray(value).tobytes())
        elif isinstance(value, int | float | str):
            found[name] = digest(repr(value)) if str(value) in secrets else repr(value)
    return redacted(found) | {_TRAIT + name: text for name, text in traits.items()}


def without_clear_secrets(description: Description) -> dict[str, Any]:
    """A description with digests for the secrets that an earlier release wrote into it."""
    parts = {
        name: redacted(part)
        for name, part in description.items()
        if name in ("options", "outline") and isinstance(part, Mapping)
    }
    return {**description, **parts}


def aligned(saved: Description, given: Description) -> dict[str, Any]:
    """The `saved` description, completed from the `given` one where that is no other task.

    The two are then equal, unless they describe different environments. A trait that only one of
    them has is no difference, since a release, a library or a lambda may not have shown it. Nor is
    `action_mask`, whose effect the observation space shows.
    """
    saved = without_clear_secrets(saved)
    result = {**saved, "options": _with_mask_option(saved["options"], given["options"])}
    if "outline" not in saved or "outline" not in given:
        return result
    was = saved["outline"]
    now = given["outline"]
    kept = {name: text for name, text in was.items() if name in now or not name.startswith(_TRAIT)}
    added = {name: text for name, text in now.items() if name.startswith(_TRAIT)}
    result["outline"] = _with_mask_option(added | kept, now)
    if was.get("class") == "HostEnv":  # formats 1 and 2 called every host environment that
        result["outline"]["class"] = now["class"]
    # Format 1 kept only the outline if an option was a tuple or the like.
    return dict(given) if saved["id"] is None and result["outline"] == now else result


def _with_mask_option(saved: EnvOptions, given: EnvOptions) -> dict[str, Any]:
    """The `saved` options, with `action_mask` as the `given` ones have it."""
    options = {name: value for name, value in saved.items() if name != "action_mask"}
    if "action_mask" in given:
        options["action_mask"] = given["action_mask"]
    return options


def _source(env: Any) -> tuple[str | None, EnvOptions]:
    """The id and the options from which `make` builds `env`. The user's own code has no id."""
    env = unadapted(env)
    if isinstance(env, HostEnv | SuiteEnv):
        return env.id, env.options
    for name, task in BUILT_IN.items():
        if type(env) is task:
            defaults = settings_of(task())
            return name, {
                option: value
                for option, value in settings_of(env).items()
                if not np.array_equal(value, defaults[option])
            }
    return None, {}


def from_description(
    description: Description, env: Any = None, options: EnvOptions | None = None
) -> Any:
    """The environment that `describe` described.

    Args:
        description: What `describe` gave.
        env: The described id, to trust the module that it names; the described options stay.
            Any other environment takes the place of both.
        options: Options to change.

    Raises:
        InputError: If it is the user's own code, or the description names a module or a file, or
            holds the digest of a secret that `options` does not give.
    """
    name = description.get("id")
    saved = description.get("options", {})
    options = options or {}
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
    saved = {key: decoded(value) for key, value in saved.items() if key not in options}
    check_options(name, saved)
    return make(name, **{**saved, **options})


def check_options(name: Any, options: EnvOptions) -> None:
    """Raise if options that a file holds may name a module or another file, or lack a secret."""
    refuse_digests(options)
    for key, value in options.items():
        if not may_name_code(value):
            continue
        refuse_digests(redacted({key: value}))  # the message below would quote it
        reason = (
            f"the saved option {key}={value!r} of {name!r} may name a module or a file, which "
            "loading never opens unless you trust it"
        )
        if key == "wrappers":
            raise InputError(reason, "wrapper", ",".join(map(str, np.ravel(value))))
        raise InputError(reason, "env_option", f"{key}={value!r}")


def may_name_code(value: Any) -> bool:
    """Whether any text in `value` has the punctuation of a path or an import.

    Loading passes no such option to an environment.
    """
    if isinstance(value, Mapping):
        return any(map(may_name_code, [*value, *value.values()]))
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "SU":
        value = value.astype(str).tolist()
    if isinstance(value, list | tuple):
        return any(map(may_name_code, value))
    return isinstance(value, str) and any(mark in value for mark in ":/\\.")
