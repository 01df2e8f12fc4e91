"""Gymnasium ids, functions that build an environment, and vector environments, as `HostEnv`."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from rlkit.envs import masks
from rlkit.envs.boundary import OLD_GYM, reset_env
from rlkit.envs.compiled import as_compiled, is_compiled
from rlkit.envs.flags import check_flag_arguments
from rlkit.envs.gymnasium_vectors import autoreset_mode, check_keeps_final_step, instances_of
from rlkit.envs.host import NO_PICTURE, HostEnv, Pool
from rlkit.envs.layers import (
    check_layers,
    find_recorder,
    has_running_statistics,
    layers_of,
    options_of,
)
from rlkit.envs.named import NamedEnv, find_wrappers, import_module, wrapped
from rlkit.envs.single_pool import SinglePool
from rlkit.envs.suites import atari
from rlkit.envs.traits import Traits, env_traits, factory_traits, vector_traits
from rlkit.envs.vector_pool import VectorPool
from rlkit.errors import InputError, InputTypeError, import_extra, missing_extra, suggest
from rlkit.hyperparameters import check_count, check_flag

_EXTRAS = {"mujoco": "MuJoCo", "box2d": "Box2D"}


def _take_own_options(
    options: Mapping[str, Any], creator: Any
) -> tuple[bool, list[Any], dict[str, Any]]:
    """`action_mask`, `wrappers` unless `creator` has such an argument itself, and the rest."""
    rest, wrappers = dict(options), []
    wanted = check_flag("action_mask", rest.pop("action_mask", True))
    if "wrappers" in rest and "wrappers" not in inspect.signature(creator).parameters:
        wrappers = find_wrappers(rest.pop("wrappers"))
    return wanted, wrappers, rest


def _from_probe(
    probe: Any,
    build: Callable[[bool], Any],
    wants_mask: bool,
    restorable: bool,
    given: Traits,
    **fields: Any,
) -> HostEnv:
    """The `HostEnv` whose instances come from `build`, as `probe` did with the `given` traits."""
    with contextlib.closing(probe):
        layers = layers_of(probe)
        check_layers(layers)
        fields["traits"] = given | env_traits(probe, is_fresh=True)
        fields["render_fps"] = probe.metadata.get("render_fps")
        restorable = restorable and not has_running_statistics(layers)
        looks_for_mask = wants_mask and masks.may_be_masked(
            probe.observation_space, probe.action_space
        )
        opener = functools.partial(
            SinglePool, build, restorable=restorable, refuses_masks=looks_for_mask
        )
        plain = HostEnv(probe.observation_space, probe.action_space, opener, **fields)
        has_mask = looks_for_mask and (
            masks.mask_method(layers) or masks.MASK in reset_env(probe, seed=0)[1]
        )
    if not has_mask:
        return plain

    def build_masked(render: bool) -> gymnasium.Env:
        return masks.MaskInObservation(build(render))

    return _with_mask(plain, functools.partial(SinglePool, build_masked, restorable=restorable))


def _with_mask(plain: HostEnv, opener: Callable[[int, int, bool], Pool]) -> HostEnv:
    """`plain` with its action mask in the observations, which the pools of `opener` put there."""
    return dataclasses.replace(
        plain,
        observation_space=masks.masked_space(plain.observation_space, plain.action_space),
        opener=opener,
        unmasked=dataclasses.replace(plain, opener=_refuse_to_ignore_mask),
    )


def _refuse_to_ignore_mask(num_envs: int, seed: int, render: bool) -> Pool:
    raise InputError(masks.MODEL_WITHOUT_MASK)


def _takes(creator: Any, name: str) -> bool:
    """False if the signature of `creator` says that it has no such argument."""
    try:
        parameters = inspect.signature(creator).parameters
    except (TypeError, ValueError):
        return True
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _check_options(owner: str, creator: Any, options: Mapping[str, Any], *ours: str) -> None:
    for name in (name for name in options if name not in ours and not _takes(creator, name)):
        known = {*inspect.signature(creator).parameters, *ours}
        raise InputTypeError(f"{owner} has no option {name!r}{suggest(name, known)}")


def full_id(name: str, others: list[str]) -> str:
    """`Id` or `module:Id` with its version, which is the latest if it names none."""
    module, colon, task = name.rpartition(":")
    if module == "ale_py" or (task not in gymnasium.registry and atari.looks_like_id(task)):
        import_extra("ale_py", "atari")
    elif module:
        import_module(module, name)
    elif not registered(task):
        with contextlib.suppress(ImportError):  # it also registers ids such as Pong-v4
            importlib.import_module("ale_py")
    if found := registered(task):
        return module + colon + found
    prefixed = [other for other in others if other.endswith(f":{task}")]
    hint = (
        f"; did you mean {prefixed[0]!r}?"
        if prefixed
        else suggest(task, [*gymnasium.registry, *others])
    )
    raise InputError(
        f"unknown environment {name!r}{hint or '.'}"
        + " If another package registers it, name that too, as module:Id" * (not module)
    )


def registered(task: str) -> str | None:
    """The id under which Gymnasium has `task`, or its latest version; None if it has none."""
    if task in gymnasium.registry:
        return task
    versions = {
        x.version: x.id for x in gymnasium.registry.values() if x.id == f"{task}-v{x.version}"
    }
    return versions[max(versions)] if versions else None  # type: ignore[type-var]


def _build_from_spec(
    spec: EnvSpec, options: Mapping[str, Any], wrappers: list[Any], render: bool
) -> gymnasium.Env:
    if render:
        creator = _creator(spec)
        modes = getattr(creator, "metadata", {"render_modes": ["rgb_array"]}).get(
            "render_modes", ()
        )
        if "rgb_array" not in modes or not _takes(creator, "render_mode"):
            raise InputError(NO_PICTURE)
        options = {**options, "render_mode": "rgb_array"}
    env = atari.build(spec, options) if atari.is_game(spec) else gymnasium.make(spec, **options)
    return wrapped(env, wrappers)


def _creator(spec: EnvSpec) -> Any:
    entry = spec.entry_point
    return load_env_creator(entry) if isinstance(entry, str) else entry


def from_spec(spec: EnvSpec, name: str | None, /, **options: Any) -> HostEnv:
    """A registered task. The spec travels with it, so a worker needs no registration."""
    wants_mask, wrappers, arguments = _take_own_options(
        options, _creator(spec) if "wrappers" in options else None
    )
    if arguments.get("max_episode_steps") not in (None, -1):
        limit = check_count("max_episode_steps", arguments["max_episode_steps"])
        arguments["max_episode_steps"] = limit
    # The pool keeps the order of calls itself, and `check` does the checker's work.
    lean = dataclasses.replace(spec, order_enforce=False, disable_env_checker=True)
    build = functools.partial(_build_from_spec, lean, arguments, wrappers)
    ours = ["action_mask", "max_episode_steps", "disable_env_checker"]
    ours += ["noop_max"] if atari.is_game(spec) else []
    try:
        _check_options(spec.id, _creator(spec), arguments, *ours)
        check_flag_arguments(_creator(spec), arguments, spec.kwargs)
        probe = build(False)
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        for extra, title in _EXTRAS.items():
            if f"envs.{extra}" in str(spec.entry_point):
                raise missing_extra(title, extra) from error
        raise
    remake = functools.partial(from_spec, spec, name)
    plain = not atari.is_game(spec)  # The emulator has a generator of its own, and no masks.
    fields = {"remake": remake, "id": name, "options": options}
    return _from_probe(probe, build, wants_mask and plain, plain, {}, **fields)


def _build_from_function(function: Callable[[], Any], render: bool) -> gymnasium.Env:
    env = function()
    while type(env) in (OrderEnforcing, PassiveEnvChecker):
        env = env.env
    core = env.unwrapped
    if render and core.render_mode is None and "rgb_array" in core.metadata.get("render_modes", ()):
        core.render_mode = "rgb_array"
    return env


def from_function(function: Callable[..., Any], name: str | None, /, **options: Any) -> Any:
    """Whatever `function(**options)` builds: a single, a vector or a compiled environment."""
    wants_mask, wrappers, arguments = _take_own_options(options, function)
    _check_options(owner := getattr(function, "__name__", "the function"), function, arguments)
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        raise InputTypeError(
            f"cannot call {owner}, {error}: give it to envs.make, or as --env-option NAME=VALUE"
        ) from None
    fields: dict[str, Any] = {
        "remake": functools.partial(from_function, function, name),
        "id": name,
        "options": options,
    }
    check_flag_arguments(function, arguments)
    given = factory_traits(function, arguments)

    def call() -> Any:
        return wrapped(function(**arguments), wrappers)

    probe = call()
    if isinstance(probe, gymnasium.Env) and not isinstance(probe, VectorEnv):
        build = functools.partial(_build_from_function, call)
        restorable = not type(probe.unwrapped).__module__.startswith("ale_py")
        return _from_probe(probe, build, wants_mask, restorable, given, **fields)
    if isinstance(probe, VectorEnv):
        try:
            return _from_vector_probe(probe, call, True, wants_mask, given, **fields)
        finally:
            probe.close()
    refuse_old_gym(probe)
    if is_compiled(probe):
        compiled = as_compiled(probe, {})
        return compiled if name is None else NamedEnv.create(name, options, compiled)
    if isinstance(probe, HostEnv):
        return probe if name is None else dataclasses.replace(probe, **fields)
    raise InputTypeError(f"the function must return a gymnasium.Env, got {type(probe).__name__}")


def refuse_old_gym(env: Any) -> None:
    """An environment of the package `gym` has the names of a compiled one, and is none."""
    if any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__):
        raise InputTypeError(f"{type(env).__name__} is a gym.Env. {OLD_GYM}")


def from_vector(env: VectorEnv, /, **options: Any) -> HostEnv:
    """A user's vector environment, which stays theirs to close."""
    others = [name for name in options if name != "action_mask"]
    if others:
        raise InputTypeError(
            f"cannot set {', '.join(others)} on a vector environment that is already built; "
            "pass an id or a function instead"
        )
    wants_mask = check_flag("action_mask", options.get("action_mask", True))
    remake = functools.partial(from_vector, env)
    return _from_vector_probe(
        env, lambda: env, False, wants_mask, {}, remake=remake, options=options
    )


def _from_vector_probe(
    probe: Any,
    build: Callable[[], Any],
    owned: bool,
    wants_mask: bool,
    given: Traits,
    **fields: Any,
) -> HostEnv:
    """The `HostEnv` that steps what `build` returns, which is like `probe`, or `probe` itself."""
    if options_of(probe.unwrapped).get("max_num_players", 1) > 1:
        raise InputError("this EnvPool task has several players, and rlkit trains one agent")
    is_remote = isinstance(probe.unwrapped, AsyncVectorEnv)
    with instances_of(probe) as instances:
        stacks = [layers_of(probe) + layers_of(x) for x in instances] or [layers_of(probe)]
        for layers in stacks:
            check_layers(layers)
        are_fresh = is_remote or owned
        fields["traits"] = given | vector_traits(probe, instances, are_fresh)
        has_method = masks.mask_method(stacks[0]) is not None
        if is_remote and autoreset_mode(probe) == AutoresetMode.SAME_STEP and not has_method:
            check_keeps_final_step(instances[0])
    recorder = find_recorder(stacks[0])
    single = probe.single_observation_space, probe.single_action_space
    looks_for_mask = wants_mask and masks.may_be_masked(*single)

    def opener(num_envs: int, seed: int, render: bool) -> Pool:
        return VectorPool(build(), seed, owned, recorder, refuses_masks=looks_for_mask)

    def masked_opener(num_envs: int, seed: int, render: bool) -> Pool:
        env = masks.VectorMaskInObservation(build(), has_method)
        return VectorPool(env, seed, owned, recorder)

    fields["render_fps"] = probe.metadata.get("render_fps")
    plain = HostEnv(*single, opener, num_envs=probe.num_envs, in_lockstep=True, **fields)
    # EnvPool and ale-py have no masks, and a reset would move EnvPool's generators on.
    if not looks_for_mask or options_of(probe.unwrapped):
        return plain
    if masks.MASK not in reset_env(probe, seed=0)[1]:
        if not has_method:
            return plain
        if autoreset_mode(probe) == AutoresetMode.SAME_STEP:
            raise InputError(masks.UNASKED_FINAL_MASK)
    return _with_mask(plain, masked_opener)
