"""`make`, which every `env` argument goes through, and the ids that it knows."""

import contextlib
import dataclasses
import importlib
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rlkit.envs import suites
from rlkit.envs.boundary import OLD_GYM
from rlkit.envs.compiled import (
    PROTOCOL,
    CompiledEnv,
    SuiteEnv,
    as_compiled,
    is_compiled,
    missing_parts,
    unadapted,
)
from rlkit.envs.games.probing import is_game, refuse_other_games
from rlkit.envs.host import HostEnv
from rlkit.envs.layers import is_a
from rlkit.envs.named import NamedEnv, find_code
from rlkit.envs.options import EnvOptions
from rlkit.envs.probing import from_vector_probe
from rlkit.envs.redaction import hidden_in_errors, refuse_digests, secrets_in, without_secrets
from rlkit.envs.suites import gymnasium as gymnasium_suite
from rlkit.envs.tasks import classic, costs, probes
from rlkit.errors import InputError, InputTypeError, MissingExtraError, import_extra, suggest
from rlkit.hyperparameters import check_flag

# No bare id is ever added here, so that a bare id keeps its meaning.
BUILT_IN: dict[str, type[CompiledEnv]] = {
    "CartPole-v1": classic.CartPole,
    "Pendulum-v1": classic.Pendulum,
    "Acrobot-v1": classic.Acrobot,
    "MountainCar-v0": classic.MountainCar,
    "MountainCarContinuous-v0": classic.MountainCarContinuous,
    "rlkit:CartPoleNoVelocity": classic.CartPoleNoVelocity,
    "rlkit:Recall": probes.Recall,
    "rlkit:Catch": probes.Catch,
    "rlkit:Thrust": costs.Thrust,
}
_OURS = [*BUILT_IN, *costs.SPEED_LIMITS]

# Each prefix is also the name of its extra. The value is the package that the extra installs.
SUITES = {"envpool": "envpool", "gymnax": "gymnax", "playground": "mujoco_playground"}


def make(env: Any, /, **options: Any) -> Any:
    """An environment in the form that rlkit trains on.

    Args:
        env: An id, `module:Class` or `module:function`, a compiled environment, a function that
            returns a `gymnasium.Env` or a PettingZoo `ParallelEnv`, a Gymnasium vector
            environment, or an earlier result of `make`.
        **options: Fields of a compiled environment, or arguments for the id's constructor or the
            function. On an earlier result they change it and keep its other options. `wrappers` is
            a list of Gymnasium wrappers, or of their names as `module:Class`, the innermost first.

    Returns:
        A compiled environment that `jit` takes as an argument, or a `HostEnv`. Either has the
        `observation_space` and `action_space` of one instance.

    Example:
        >>> make(make("CartPole-v1"), gravity=9).gravity
        9.0
    """
    refuse_digests(options)
    secrets = secrets_in(options) | _secrets_of(env)
    with hidden_in_errors(secrets):
        made = _made(env, options)
    if secrets and isinstance(made, HostEnv) and made is not env:
        return dataclasses.replace(made, secrets=secrets.union(made.secrets))
    return made


def hide_secrets(text: str, *environments: Any) -> str:
    """`text` with a digest in place of each secret option of `environments`, which may be None.

    Example:
        >>> import functools
        >>> hide_secrets("sesame is wrong", functools.partial(dict, api_key="sesame"), None)
        '<secret 9476daec7ae559e8> is wrong'
    """
    return without_secrets(text, set().union(*map(_secrets_of, environments)))


def _secrets_of(env: Any) -> set[str]:
    """The text of the secrets that `env` was given, in any form that `make` takes."""
    if isinstance(env, HostEnv):
        return set(env.secrets)
    env = unadapted(env)
    if isinstance(env, SuiteEnv):
        return secrets_in(env.options)
    return secrets_in(getattr(env, "__dict__", env) if is_compiled(env) else env)


def _made(env: Any, options: EnvOptions) -> Any:
    if isinstance(env, str):
        return _from_id(env, options)
    if isinstance(env, HostEnv):
        if options and env.source is None:
            raise InputTypeError(f"{env} takes no options, got {', '.join(options)}")
        return _from_source(env.source, env.id, {**env.options, **options}) if options else env
    refuse_other_games(env)
    if is_game(env):
        raise InputTypeError(
            "got one game, but rlkit builds several: pass a function that returns a new "
            "ParallelEnv, such as its module's parallel_env"
        )
    if isinstance(env, EnvSpec | VectorEnv) or (callable(env) and not is_compiled(env)):
        return _from_source(env, None, options)
    if isinstance(env, gymnasium.Env):
        raise InputTypeError(
            "got one gymnasium.Env, but rlkit builds several instances: pass a function that "
            "returns a new one, such as lambda: gymnasium.make(...)"
        )
    return _compiled(
        env,
        options,
        "env must be an id, a compiled environment, a function that returns a gymnasium.Env, or "
        "a Gymnasium vector environment",
    )


def _compiled(env: Any, options: EnvOptions, expected: str) -> Any:
    """A compiled environment. For anything else, an error that says what was `expected`."""
    kind = type(env).__name__
    if is_a(env, package="gym."):
        raise InputTypeError(f"{kind} is a gym.Env. {OLD_GYM}")  # it has the same four names
    if is_compiled(env):
        return as_compiled(env, options)
    missing = missing_parts(env)
    if 0 < len(missing) < len(PROTOCOL):
        raise InputTypeError(f"the environment {kind} lacks {' and '.join(missing)}")
    raise InputTypeError(f"{expected}, got {kind}")


def _from_source(source: Any, name: str | None, options: EnvOptions) -> Any:
    """What a spec, a vector environment or a function gives, marked with where it came from."""
    rest = dict(options)
    wants_mask = check_flag("action_mask", rest.pop("action_mask", True))
    if isinstance(source, EnvSpec):
        made = gymnasium_suite.from_spec(source, rest, wants_mask)
    elif not isinstance(source, VectorEnv):
        made = gymnasium_suite.from_function(source, rest, wants_mask)
    elif rest:
        raise InputTypeError(
            f"cannot set {', '.join(rest)} on a vector environment that is already built; "
            "pass an id or a function instead"
        )
    else:
        made = from_vector_probe(source, lambda: source, wants_mask, is_owned=False)
    if not isinstance(made, HostEnv):
        made = _compiled(made, {}, "the function must return a gymnasium.Env")
        return made if name is None else NamedEnv(name, options, made)
    if name is None and made.source is not None:  # the function called `make` itself
        return made
    return dataclasses.replace(made, source=source, id=name, options=options)


def _from_id(name: str, options: EnvOptions) -> Any:
    if "wrappers" in options and ":" not in name:  # only Gymnasium's own task can take them
        name = f"gymnasium:{name}"
    prefix, colon, task = name.partition(":")
    if prefix == "rlkit" and task in BUILT_IN:
        name = task
    if name in BUILT_IN:
        return BUILT_IN[name](**options)
    if name in costs.SPEED_LIMITS:
        return _from_source(costs.with_speed_limit(name), name, options)
    if colon and prefix == "rlkit":
        raise InputError(f"unknown environment {name!r}{suggest(name, _OURS)}")
    if colon and prefix in SUITES:
        return _suite(prefix).make(task, **options)
    if colon and prefix not in ("gymnasium", "ale_py"):
        code = find_code(name)  # the import may register the id
        if code and task not in gymnasium.registry:
            return _from_source(code, name, options)
    return _from_gymnasium_id(name, options)


def _from_gymnasium_id(given: str, options: EnvOptions) -> Any:
    name = gymnasium_suite.full_id(given.removeprefix("gymnasium:"), _OURS)
    spec = gymnasium.registry[name.rpartition(":")[2]]
    if name in BUILT_IN:
        if ":" not in given:  # it only lacked its version
            return BUILT_IN[name](**options)
        name = f"gymnasium:{name}"
    elif name.startswith("ale_py:ALE/"):
        name = spec.id
    return _from_source(spec, name, options)


def names_module(name: str) -> bool:
    """Whether making this id imports a module that it names."""
    prefix, _, task = name.partition(":")
    return ":" in (task if prefix in ("rlkit", "gymnasium", *SUITES) else name)


def _suite(prefix: str) -> ModuleType:
    import_extra(SUITES[prefix], prefix)
    return importlib.import_module(f".{prefix}", suites.__name__)


def available() -> dict[str, list[str]]:
    """The ids that `make` takes, by suite. A suite that is not installed is left out."""
    with contextlib.suppress(ImportError):
        importlib.import_module("ale_py")
    registered = [f"gymnasium:{name}" if name in BUILT_IN else name for name in gymnasium.registry]
    ids = {"rlkit": list(_OURS), "gymnasium": sorted(registered)}
    for prefix in SUITES:
        with contextlib.suppress(MissingExtraError):
            ids[prefix] = [f"{prefix}:{task}" for task in sorted(_suite(prefix).tasks())]
    return ids
