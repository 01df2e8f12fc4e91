"""Gymnasium ids, functions that build an environment, and vector environments, as `HostEnv`."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from rlkit.envs.boundary import OLD_GYM, reset_env, single_step
from rlkit.envs.cautions import cautions_of, options_of
from rlkit.envs.compiled import as_compiled, is_compiled
from rlkit.envs.host import NO_PICTURE, HostEnv, Pool
from rlkit.envs.named import NamedEnv, find_wrappers, import_module, wrapped
from rlkit.envs.single_pool import SinglePool
from rlkit.envs.suites import atari
from rlkit.envs.vector_pool import VectorPool
from rlkit.errors import InputError, InputTypeError, import_extra, missing_extra, suggest
from rlkit.hyperparameters import check_count, check_flag

_EXTRAS = {"mujoco": "MuJoCo", "box2d": "Box2D"}


class MaskInObservation(gymnasium.Wrapper):
    """Moves `info["action_mask"]` into a `Dict` observation, where a policy can read it."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        counts = getattr(env.action_space, "nvec", getattr(env.action_space, "n", 0))
        mask = spaces.MultiBinary(int(np.sum(counts)))
        self.observation_space = spaces.Dict(observation=env.observation_space, action_mask=mask)
        self._everything = np.ones(mask.shape, np.int8)

    def _joined(self, observation: Any, info: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "observation": observation,
            "action_mask": flat_mask(info.get("action_mask", self._everything)),
        }

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = reset_env(self.env, **arguments)
        return self._joined(observation, info), dict(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = single_step(self.env.step(action))
        joined = self._joined(observation, info)
        if (terminated or truncated) and not joined["action_mask"].any():
            # The policy reads a final observation too, and no choice at all would make it NaN.
            joined["action_mask"] = self._everything.copy()
        return joined, reward, terminated, truncated, info


def flat_mask(mask: Any) -> np.ndarray:
    """A mask may come as one array for each choice of a `MultiDiscrete`, as Gymnasium's do."""
    is_nested = isinstance(mask, tuple | list) and any(np.iterable(part) for part in mask)
    return np.concatenate(list(map(flat_mask, mask))) if is_nested else np.ravel(mask)


def _offers_mask(env: Any) -> bool:
    space = env.observation_space
    if isinstance(space, spaces.Dict) and "action_mask" in space.spaces:
        return False
    has_choices = isinstance(env.action_space, spaces.Discrete | spaces.MultiDiscrete)
    return has_choices and "action_mask" in reset_env(env, seed=0)[1]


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
    probe: Any, build: Callable[[bool], Any], wants_mask: bool, restorable: bool, **fields: Any
) -> HostEnv:
    """The `HostEnv` whose instances come from `build`, as `probe` did."""
    try:
        fields |= {"cautions": cautions_of(probe), "render_fps": probe.metadata.get("render_fps")}
        opener = functools.partial(SinglePool, build, restorable=restorable)
        plain = HostEnv(probe.observation_space, probe.action_space, opener, **fields)
        if not (wants_mask and _offers_mask(probe)):
            return plain
        ignoring = (
            "this model has no action mask, so info['action_mask'] is not obeyed: build it from "
            "the spaces of rlkit.envs.make(...), or pass action_mask=False there"
        )
        unmasked = dataclasses.replace(plain, cautions=(*plain.cautions, ignoring))
        return dataclasses.replace(
            plain,
            observation_space=MaskInObservation(probe).observation_space,
            opener=functools.partial(
                SinglePool, lambda render: MaskInObservation(build(render)), restorable=restorable
            ),
            unmasked=unmasked if isinstance(probe.action_space, spaces.MultiDiscrete) else None,
        )
    finally:
        probe.close()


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
        probe = build(False)
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        for extra, title in _EXTRAS.items():
            if f"envs.{extra}" in str(spec.entry_point):
                raise missing_extra(title, extra) from error
        raise
    remake = functools.partial(from_spec, spec, name)
    plain = not atari.is_game(spec)  # The emulator has a generator of its own, and no masks.
    fields = {"remake": remake, "id": name, "options": options}
    return _from_probe(probe, build, wants_mask and plain, plain, **fields)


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
    }

    def call() -> Any:
        return wrapped(function(**arguments), wrappers)

    probe = call()
    if isinstance(probe, gymnasium.Env) and not isinstance(probe, VectorEnv):
        build = functools.partial(_build_from_function, call)
        restorable = not type(probe.unwrapped).__module__.startswith("ale_py")
        return _from_probe(probe, build, wants_mask, restorable, options=options, **fields)
    if isinstance(probe, VectorEnv):
        borrowed = from_vector(probe)
        probe.close()
        fields["opener"] = lambda num_envs, seed, render: VectorPool(call(), seed, owned=True)
        return dataclasses.replace(borrowed, options=options, **fields)
    refuse_old_gym(probe)
    if is_compiled(probe):
        compiled = as_compiled(probe, {})
        return compiled if name is None else NamedEnv.create(name, options, compiled)
    if isinstance(probe, HostEnv):
        return probe if name is None else dataclasses.replace(probe, options=options, **fields)
    raise InputTypeError(f"the function must return a gymnasium.Env, got {type(probe).__name__}")


def refuse_old_gym(env: Any) -> None:
    """An environment of the package `gym` has the names of a compiled one, and is none."""
    if any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__):
        raise InputTypeError(f"{type(env).__name__} is a gym.Env. {OLD_GYM}")


def from_vector(env: VectorEnv, /, **options: Any) -> HostEnv:
    """A user's vector environment, which stays theirs to close."""
    if options:
        raise InputTypeError(
            f"cannot set {', '.join(options)} on a vector environment that is already built; "
            "pass an id or a function instead"
        )

    if options_of(env.unwrapped).get("max_num_players", 1) > 1:
        raise InputError("this EnvPool task has several players, and rlkit trains one agent")

    def opener(num_envs: int, seed: int, render: bool) -> Pool:
        return VectorPool(env, seed, owned=False)

    single = env.single_observation_space, env.single_action_space
    return HostEnv(
        *single,
        opener,
        functools.partial(from_vector, env),
        num_envs=env.num_envs,
        cautions=cautions_of(env),
        render_fps=env.metadata.get("render_fps"),
        in_lockstep=True,
    )
