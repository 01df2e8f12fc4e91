"""Gymnasium ids, functions that build an environment, and vector environments, as `HostEnv`."""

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

from rlkit.envs.compiled import as_compiled, is_compiled
from rlkit.envs.host import HostEnv, Pool
from rlkit.envs.single_pool import SinglePool
from rlkit.envs.suites import atari
from rlkit.envs.vector_pool import VectorPool
from rlkit.errors import InputError, InputTypeError, import_extra, missing_extra, suggest
from rlkit.hyperparameters import check_count

_EXTRAS = {"mujoco": "MuJoCo", "box2d": "Box2D"}


class MaskInObservation(gymnasium.Wrapper):
    """Moves `info["action_mask"]` into a `Dict` observation, where a policy can read it."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        mask = spaces.MultiBinary(int(env.action_space.n))
        self.observation_space = spaces.Dict(observation=env.observation_space, action_mask=mask)
        self._everything = np.ones(mask.shape, np.int8)

    def _joined(self, observation: Any, info: Mapping[str, Any]) -> dict[str, Any]:
        mask = np.array(info.get("action_mask", self._everything), np.int8)
        return {"observation": observation, "action_mask": mask}

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        return self._joined(observation, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        joined = self._joined(observation, info)
        if (terminated or truncated) and not joined["action_mask"].any():
            # The policy reads a final observation too, and no choice at all would make it NaN.
            joined["action_mask"] = self._everything.copy()
        return joined, reward, terminated, truncated, info


def _offers_mask(env: Any) -> bool:
    space = env.observation_space
    if isinstance(space, spaces.Dict) and "action_mask" in space.spaces:
        return False
    if not isinstance(env.action_space, spaces.Discrete):
        return False
    result = env.reset(seed=0)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError(f"reset must return (observation, info), got {result!r}")
    return "action_mask" in result[1]


def _take_mask_option(options: Mapping[str, Any]) -> tuple[bool, dict[str, Any]]:
    rest = dict(options)
    wanted = rest.pop("action_mask", True)
    if not isinstance(wanted, bool | np.bool_):
        raise InputTypeError(f"action_mask must be True or False, got {wanted!r}")
    return bool(wanted), rest


def _from_probe(
    probe: Any, build: Callable[[bool], Any], wants_mask: bool, restorable: bool, **fields: Any
) -> HostEnv:
    """The `HostEnv` whose instances come from `build`, as `probe` did."""
    try:
        masked = wants_mask and _offers_mask(probe)
        seen = MaskInObservation(probe) if masked else probe
        builder = (lambda render: MaskInObservation(build(render))) if masked else build
        opener = functools.partial(SinglePool, builder, restorable=restorable)
        return HostEnv(seen.observation_space, seen.action_space, opener, **fields)
    finally:
        probe.close()


def _check_options(owner: str, creator: Any, options: Mapping[str, Any], *ours: str) -> None:
    """Refuse an option that `creator` does not take, if its signature tells."""
    try:
        parameters = inspect.signature(creator).parameters
    except (TypeError, ValueError):
        return
    if all(p.kind is not p.VAR_KEYWORD for p in parameters.values()):
        known = {*parameters, *ours}
        for name in options.keys() - known:
            raise InputTypeError(f"{owner} has no option {name!r}{suggest(name, known)}")


def find_spec(name: str, others: list[str]) -> EnvSpec:
    """The registered spec for `Id` or `module:Id`. `others` are more ids to suggest."""
    module, _, task = name.rpartition(":")
    if module == "ale_py" or (task not in gymnasium.registry and atari.looks_like_id(task)):
        import_extra("ale_py", "atari")
    elif module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            suites = ["rlkit", "gymnasium", "envpool", "gymnax", "playground"]
            raise InputError(
                f"unknown environment {name!r}: {module!r} is no suite and cannot be imported "
                f"({error}){suggest(module, suites)}"
            ) from error
    if task not in gymnasium.registry:
        known = [*gymnasium.registry, *others]
        prefixed = [other for other in others if other.endswith(f":{task}")]
        hint = f"; did you mean {prefixed[0]!r}?" if prefixed else suggest(task, known)
        raise InputError(f"unknown environment {name!r}{hint}")
    return gymnasium.registry[task]


def _build_from_spec(spec: EnvSpec, options: Mapping[str, Any], render: bool) -> gymnasium.Env:
    options = {**options, "render_mode": "rgb_array"} if render else options
    return atari.build(spec, options) if atari.is_game(spec) else gymnasium.make(spec, **options)


def from_spec(spec: EnvSpec, name: str | None, /, **options: Any) -> HostEnv:
    """A registered task. The spec travels with it, so a worker needs no registration."""
    wants_mask, arguments = _take_mask_option(options)
    if arguments.get("max_episode_steps") not in (None, -1):
        limit = check_count("max_episode_steps", arguments["max_episode_steps"])
        arguments["max_episode_steps"] = limit
    # The pool keeps the order of calls itself, and `check` does the checker's work.
    lean = dataclasses.replace(spec, order_enforce=False, disable_env_checker=True)
    build = functools.partial(_build_from_spec, lean, arguments)
    ours = ["action_mask", "max_episode_steps", "disable_env_checker"]
    ours += ["noop_max"] if atari.is_game(spec) else []
    try:
        entry = spec.entry_point
        creator = load_env_creator(entry) if isinstance(entry, str) else entry
        _check_options(spec.id, creator, arguments, *ours)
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


def from_function(function: Callable[..., Any], /, **options: Any) -> Any:
    """Whatever `function(**options)` builds: a single, a vector or a compiled environment."""
    wants_mask, arguments = _take_mask_option(options)
    _check_options(getattr(function, "__name__", "the function"), function, arguments)
    call = functools.partial(function, **arguments)
    fields: dict[str, Any] = {"remake": functools.partial(from_function, function)}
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
    if is_compiled(probe):
        return as_compiled(probe, {})
    if isinstance(probe, HostEnv):
        return probe
    raise InputTypeError(f"the function must return a gymnasium.Env, got {type(probe).__name__}")


def from_vector(env: VectorEnv, /, **options: Any) -> HostEnv:
    """A user's vector environment, which stays theirs to close."""
    if options:
        raise InputTypeError(
            f"cannot set {', '.join(options)} on a vector environment that is already built; "
            "pass an id or a function instead"
        )

    def opener(num_envs: int, seed: int, render: bool) -> Pool:
        return VectorPool(env, seed, owned=False)

    single = env.single_observation_space, env.single_action_space
    return HostEnv(*single, opener, functools.partial(from_vector, env), num_envs=env.num_envs)
