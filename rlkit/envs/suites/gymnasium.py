"""Gymnasium's ids, and functions that build an environment."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, load_env_creator
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from rlkit.envs.games.probing import from_game_probe, is_game, refuse_other_games
from rlkit.envs.host import NO_PICTURE, HostEnv
from rlkit.envs.named import Wrapper, find_wrappers, import_module, wrapped
from rlkit.envs.options import EnvOptions, check_arguments, takes
from rlkit.envs.probing import from_single_probe, from_vector_probe
from rlkit.envs.suites import atari
from rlkit.envs.traits import factory_traits
from rlkit.errors import InputError, InputTypeError, import_extra, missing_extra, suggest
from rlkit.hyperparameters import check_count, check_flag

_EXTRAS = {"mujoco": "MuJoCo", "box2d": "Box2D"}


def full_id(name: str, others: list[str]) -> str:
    """`Id` or `module:Id` with its version, which is the latest if it names none.

    Args:
        others: Ids outside Gymnasium, which the error for an unknown one may suggest.
    """
    module, colon, task = name.rpartition(":")
    if module == "ale_py" or (task not in gymnasium.registry and atari.looks_like_id(task)):
        import_extra("ale_py", "atari")
    elif module:
        import_module(module, name)
    elif not _registered_id(task):
        with contextlib.suppress(ImportError):  # it also registers ids such as Pong-v4
            importlib.import_module("ale_py")
    found = _registered_id(task)
    if found:
        return module + colon + found
    hint = suggest(task, [*gymnasium.registry, *others]) or "."
    if f"rlkit:{task}" in others:
        hint = f"; did you mean 'rlkit:{task}'?"
    if not module:
        hint += " If another package registers it, name that too, as module:Id"
    raise InputError(f"unknown environment {name!r}{hint}")


def _registered_id(task: str) -> str | None:
    """The id under which Gymnasium has `task`, or its latest version; None if it has none."""
    if task in gymnasium.registry:
        return task
    namespace, _, name = task.rpartition("/")
    version = find_highest_version(namespace or None, name)
    return None if version is None else f"{task}-v{version}"


def _take(options: dict[str, Any], name: str, default: Any, creator: Any) -> Any:
    """Take an option of rlkit's out of `options`, unless `creator` has that parameter itself."""
    is_ours = name in options and name not in inspect.signature(creator).parameters
    return options.pop(name) if is_ours else default


def from_spec(spec: EnvSpec, options: EnvOptions, wants_mask: bool) -> HostEnv:
    """A registered task. The spec travels with it, so a worker needs no registration."""
    # The pool keeps the order of calls itself, and `check` does the checker's work.
    lean = dataclasses.replace(spec, order_enforce=False, disable_env_checker=True)
    added = ["action_mask", "max_episode_steps", "disable_env_checker"]
    if atari.is_game(spec):
        added.append("noop_max")
    try:
        creator = _creator(spec)
        arguments = dict(options)
        wrappers = find_wrappers(_take(arguments, "wrappers", [], creator))
        limit = arguments.get("max_episode_steps")
        if limit not in (None, -1):
            arguments["max_episode_steps"] = check_count("max_episode_steps", limit)
        check_arguments(spec.id, creator, arguments, spec.kwargs, added)
        build = functools.partial(_build_from_spec, lean, arguments, wrappers)
        return from_single_probe(build(False), build, wants_mask)
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        for extra, title in _EXTRAS.items():
            if f"envs.{extra}" in str(spec.entry_point):
                raise missing_extra(title, extra) from error
        raise


def _creator(spec: EnvSpec) -> Any:
    """The class or the function that builds a registered task."""
    entry = spec.entry_point
    return load_env_creator(entry) if isinstance(entry, str) else entry


def _build_from_spec(
    spec: EnvSpec, options: EnvOptions, wrappers: list[Wrapper], render: bool
) -> gymnasium.Env:
    if render:
        creator = _creator(spec)
        # A function has no metadata, so it gets the benefit of the doubt.
        metadata = getattr(creator, "metadata", {"render_modes": ["rgb_array"]})
        if "rgb_array" not in metadata.get("render_modes", ()) or not takes(creator, "render_mode"):
            raise InputError(NO_PICTURE)
        options = {**options, "render_mode": "rgb_array"}
    env = atari.build(spec, options) if atari.is_game(spec) else gymnasium.make(spec, **options)
    return wrapped(env, wrappers)


def from_function(function: Callable[..., Any], options: EnvOptions, wants_mask: bool) -> Any:
    """Whatever `function(**options)` builds: a game, or any kind of environment."""
    arguments = dict(options)
    wrappers = find_wrappers(_take(arguments, "wrappers", [], function))
    wants_state = check_flag("game_state", _take(arguments, "game_state", True, function))
    owner = getattr(function, "__name__", "the function")
    check_arguments(owner, function, arguments, {})
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        raise InputTypeError(
            f"cannot call {owner}, {error}: give it to envs.make, or as --env-option NAME=VALUE"
        ) from None
    traits = factory_traits(function, arguments)

    def build(render: bool = False) -> Any:
        env = wrapped(function(**arguments), wrappers)
        while type(env) in (OrderEnforcing, PassiveEnvChecker):
            env = env.env
        if render:
            _ask_for_pictures(env.unwrapped)
        return env

    probe = build()
    refuse_other_games(probe)
    if is_game(probe):
        made = from_game_probe(probe, build, wants_mask, wants_state)
    elif not wants_state:
        raise InputError("game_state has no effect, since this is no PettingZoo game: omit it")
    elif isinstance(probe, VectorEnv):
        with contextlib.closing(probe):
            made = from_vector_probe(probe, build, wants_mask, is_owned=True)
    elif isinstance(probe, gymnasium.Env):
        made = from_single_probe(probe, build, wants_mask)
    else:
        return probe
    return dataclasses.replace(made, traits={**traits, **made.traits})


def _ask_for_pictures(core: Any) -> None:
    """Set the mode of an environment or a game that can draw, and was built without a mode."""
    can_draw = "rgb_array" in getattr(core, "metadata", {}).get("render_modes", ())
    if can_draw and getattr(core, "render_mode", None) is None:
        core.render_mode = "rgb_array"
