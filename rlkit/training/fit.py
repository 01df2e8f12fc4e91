"""Checks that an algorithm, an environment and a run's options suit each other."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, cast

import jax
import numpy as np
from gymnasium import spaces

from rlkit import envs
from rlkit.algorithms import Algorithm
from rlkit.descriptions.spaces import describe_space
from rlkit.envs.check_compiled import logged_names
from rlkit.envs.games.observations import STATE
from rlkit.envs.masks import check_mask_is_read
from rlkit.errors import InputError, InputTypeError
from rlkit.hyperparameters import settings_of
from rlkit.logs.spaces import holds
from rlkit.networks import Model
from rlkit.training.options import Rollouts


def check_algorithm(algo: Any) -> Algorithm:
    """`algo`, if it is one algorithm and not a batch of them."""
    if not isinstance(algo, Algorithm):
        raise InputTypeError(f"algo must be an algorithm such as rlkit.TRPO(model), got {algo!r}")
    for name, value in settings_of(algo).items():
        if isinstance(value, np.ndarray | jax.Array) and value.ndim:
            raise InputError(
                f"{name} must be one number, got shape {value.shape}; for several, use "
                "rlkit.sweep or vmap train_scan"
            )
    return algo


def check_fit(algo: Algorithm, env: Any, acting: bool = False) -> None:
    """Raise unless `algo` is one algorithm whose model fits the environment's spaces.

    For `acting` alone, an observation may lack the keys that the policy does not read, and the
    environment may take more actions than the policy has.
    """
    model = check_algorithm(algo).model
    check_observations(model, env.observation_space, acting)
    ours, theirs = model.action_space, env.action_space
    is_same = _outline(ours, is_read=False) == _outline(theirs, is_read=False)
    if not (is_same or (acting and holds(theirs, ours))):
        raise InputError(f"the model's action_space is {ours}, but the environment's is {theirs}")


def check_observations(model: Model, given: spaces.Space, acting: bool) -> None:
    """The part of `check_fit` that concerns the observations."""
    check_mask_is_read(model.observation_space, given)
    read = acting_space(model, given) if acting else model.observation_space
    if _outline(read, is_read=True) != _outline(given, is_read=True):
        raise InputError(
            f"the model's observation_space is {read}, but the environment's is {given}"
        )


def _outline(space: spaces.Space, is_read: bool) -> Any:
    return outline_of_space(describe_space(space), is_read)


def acting_space(model: Model, given: Any) -> spaces.Space:
    """The model's observation space, less the keys that `given` lacks and the policy can spare."""
    space: Any = model.observation_space
    needed = model.keys_read_by("policy")
    if needed is None or not isinstance(given, Mapping):
        return space
    kept = {*needed, *given}
    return spaces.Dict({key: part for key, part in space.items() if key in kept})


def outline_of_space(description: dict[str, Any], is_read: bool) -> Any:
    """What must agree. A policy can read a `Box` with other bounds, or of another float type."""
    parts = description.get("spaces")
    if isinstance(parts, list):
        return [outline_of_space(part, is_read) for part in parts]
    if parts is not None:
        return {key: outline_of_space(part, is_read) for key, part in parts.items()}
    if description["kind"] == "Box" and is_read:
        return description["shape"], description["dtype"] == "uint8"
    return description | {"listed": None}


def check_rollouts(algo: Algorithm, env: Any, rollouts: Rollouts) -> None:
    """Raise unless the algorithm and the environment can collect experience in this way."""
    check_learns_online(algo)
    if rollouts.asynchronous and not (hasattr(algo, "gradient") and hasattr(algo, "apply")):
        raise InputError(
            f"{type(algo).__name__} cannot run asynchronously: its update is not one gradient "
            "that can be applied to newer weights. Use A3C, or workers without asynchronous"
        )
    if rollouts.workers > rollouts.num_envs:
        raise InputError(
            f"workers is {rollouts.workers}, but each needs an environment and num_envs is "
            f"{rollouts.num_envs}"
        )
    if envs.is_compiled(env):
        check_compiled(env, rollouts.signals)
        if rollouts.asynchronous:
            check_divides(rollouts.num_envs, rollouts.workers, "asynchronous workers")
        return
    env.check_size(rollouts.num_envs)
    _check_state_is_hidden(algo.model, env)
    check_workers(env, rollouts.workers > 1 or rollouts.asynchronous)
    if rollouts.stagger and env.in_lockstep:
        raise InputError(
            "stagger makes some environments wait, and a vector environment steps all of "
            "them at once; set it to 0, or pass a function that returns one gymnasium.Env"
        )


def check_learns_online(algo: Algorithm) -> None:
    """Raise if the algorithm has no update for a trajectory."""
    if not algo.learns_online:
        raise InputError(f"{type(algo).__name__} learns from logs alone: train it on a Dataset")


def _check_state_is_hidden(model: Model, env: envs.HostEnv) -> None:
    """Raise if a game's policy reads the game's state, which it will not have when it plays."""
    has_state = env.agents and STATE in cast(spaces.Dict, env.observation_space).spaces
    if has_state and STATE in (model.keys_read_by("policy") or [STATE]):
        raise InputError(
            "the policy could read the game's state(), which is for the critic alone: pass "
            "policy_inputs=('observation', 'agent') and no features, or the environment's option "
            "game_state=False"
        )


def is_vector(env: Any) -> bool:
    """Whether `env` is a vector environment that the user built, whose size is fixed."""
    return isinstance(env, envs.HostEnv) and env.num_envs is not None


def check_workers(env: Any, has_workers: bool) -> None:
    """Raise if worker processes would have to share the user's vector environment."""
    if has_workers and is_vector(env):
        raise InputError(
            "workers build environments of their own, so they cannot share a vector "
            "environment; pass an id, or a function that returns one gymnasium.Env"
        )


def check_compiled(env: Any, signals: Collection[str] = ()) -> None:
    """Raise if a compiled environment is unsound or lacks a signal. A host one passes."""
    envs.check_structure(env)
    if signals and envs.is_compiled(env):
        check_signals(signals, logged_names(env))


def check_signals(signals: Iterable[str], reported: Collection[str]) -> None:
    """Raise for a signal that the environment never reported, since it may be misspelt."""
    missing = sorted(set(signals) - set(reported))
    if missing:
        raise InputError(
            f"the environment has not reported the signal {missing[0]!r}; the keys that it has "
            f"reported are {sorted(map(str, reported))}. If the signal is rare, report it as 0 at "
            "the other steps"
        )


def check_divides(num_envs: int, count: int, what: str) -> None:
    """Raise, with the nearest numbers that work, unless `count` divides `num_envs`."""
    if num_envs % count:
        lower = num_envs - num_envs % count
        nearest = f"{lower} or {lower + count}" if lower else count
        raise InputError(
            f"num_envs is {num_envs}, which {count} {what} do not divide; "
            f"the nearest that works is {nearest}"
        )
