"""What a run is, as plain data: `run.json` for loading, and `settings.toml` as a config."""

import contextlib
import importlib.metadata
import math
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tomli_w

from rlkit import envs
from rlkit.algorithms import A3C, PPO, TRPO, Algorithm, ReplayA3C
from rlkit.algorithms.base import OPTIMIZERS
from rlkit.envs.descriptions import outline
from rlkit.errors import CheckpointError
from rlkit.hyperparameters import check_count, settings_of
from rlkit.networks import ActorCritic, actor_critic
from rlkit.networks.builder import MODEL_SETTINGS
from rlkit.networks.torsos import ACTIVATIONS
from rlkit.spaces import build_space, describe_space
from rlkit.storage import RunFolder
from rlkit.training.memory import state_shapes
from rlkit.training.plan import check_algorithm

ALGORITHMS: dict[str, type[Algorithm]] = {
    "trpo": TRPO,
    "a3c": A3C,
    "a2c": A3C,
    "ppo": PPO,
    "replay-a3c": ReplayA3C,
}
CUSTOM = "<custom>"  # stands for the user's own code, which no file can hold
SHAPING = ("seed", "num_envs", "rollout_length", "workers", "asynchronous")
# Tracing a model takes time for each layer and part, and building a space takes memory.
_LIMITS = {"layers": 100, "parts": 1_000, "numbers": 2**24}


def plain(value: Any) -> Any:
    """`value` as JSON can hold it, with `CUSTOM` for code."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    names = [name for name, known in (OPTIMIZERS | ACTIVATIONS).items() if known is value]
    return names[0] if names else CUSTOM


def describe_run(algo: Algorithm, env: Any, training: Mapping[str, Any]) -> dict[str, Any]:
    """The content of `run.json`. `training` holds the options of `train` that are plain data."""
    names = [name for name, kind in ALGORITHMS.items() if kind is type(algo)] or [CUSTOM]
    model, settings = algo.model, settings_of(algo)
    del settings["model"]
    description = envs.describe(env)
    if description["id"] is None:
        description["outline"] = outline(env)
    return {
        "algorithm": names[0 if training["asynchronous"] else -1],
        "hyperparameters": {name: plain(value) for name, value in settings.items()},
        "model": {k: plain(v) for k, v in model.recipe.items()} if model.recipe else CUSTOM,
        "observation_space": describe_space(model.observation_space),
        "action_space": describe_space(model.action_space),
        "env": description,
        "training": dict(training),
    }


def versions() -> dict[str, str]:
    """Of everything that decides a run's numbers."""
    libraries = ("rlkit-jax", "jax", "jaxlib", "flax", "optax", "numpy", "gymnasium")
    found = {"python": platform.python_version()}
    for name in libraries:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name.removesuffix("-jax")] = importlib.metadata.version(name)
    return found


def settings_toml(record: Mapping[str, Any]) -> str:
    """A config that trains the same run again. TOML has no None, so that is "none"."""
    model = {} if record["model"] == CUSTOM else record["model"]
    flat = {
        "algorithm": record["algorithm"],
        "env": record["env"]["id"] or CUSTOM,
        **record["training"],
        **record["hyperparameters"],
        **{k: v for k, v in (model or {"network": CUSTOM}).items() if k in MODEL_SETTINGS},
    }
    if flat.get("features") is None:
        flat.pop("features", None)
    tables = {
        "network_options": {k: v for k, v in model.items() if k not in MODEL_SETTINGS},
        "env_options": record["env"]["options"],
    }
    return tomli_w.dumps(_without_none(flat | {name: t for name, t in tables.items() if t}))


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_none(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(_without_none, value))
    return "none" if value is None else value


def read_record(folder: RunFolder) -> dict[str, Any]:
    """A folder's `run.json`, with every part that a run needs."""
    record = folder.read_record()
    try:
        list(_leaves(identity(record)))
        env = record["env"]
        if not (isinstance(env["id"], str | None) and isinstance(env["options"], dict)):
            raise TypeError("env must hold an id and options")
        check_count("steps", record["training"]["steps"])
        settings_toml(record)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise CheckpointError(f"{folder.record_path} is damaged: {error!r}") from error
    return record


def build_algorithm(record: Mapping[str, Any], path: Path) -> Algorithm:
    """The algorithm that `describe_run` described, unless part of it was the user's own code."""
    parts = {name: record[name] for name in ("algorithm", "model", "hyperparameters")}
    if custom := [name for name, value in _leaves(parts) if value == CUSTOM]:
        raise ValueError(
            f"this run's {custom[0]} came from your own code, which is never saved: pass algo="
        )
    try:
        recipe: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in record["model"].items()
        }
        spaces = record["observation_space"], record["action_space"]
        _check_size(recipe, spaces)
        model = actor_critic(*map(build_space, spaces), **recipe)
        algo = ALGORITHMS[record["algorithm"]](model, **record["hyperparameters"])
        check_algorithm(algo)
        state_shapes(algo)
    except Exception as error:  # the file may hold anything
        raise CheckpointError(
            f"cannot build the algorithm in {path} ({type(error).__name__}: {error}); pass algo=, "
            "or first register any network of yours that it names"
        ) from error
    return algo


def _check_size(recipe: Mapping[str, Any], spaces: Any) -> None:
    """Refuse what would take long to build. Widths cost nothing: only their shapes are made."""
    layers = sum(np.size(recipe.get(name) or ()) for name in ("hidden", "channels"))
    sizes = {"layers": layers + int(recipe.get("depth", 0)), "parts": 0, "numbers": 0.0}
    waiting = list(spaces)
    while waiting:
        space = waiting.pop()
        inner = space.get("spaces", ())
        waiting += inner.values() if isinstance(inner, Mapping) else inner
        sizes["parts"] += np.size(space.get("n"))
        sizes["numbers"] += abs(math.prod(map(float, space.get("shape", ()))))
    for name, size in sizes.items():
        if not size <= _LIMITS[name]:
            raise ValueError(f"it claims {size:,.0f} {name}, and the limit is {_LIMITS[name]:,}")


def rebuild_model(model: ActorCritic, env: Any, changes: Mapping[str, Any]) -> ActorCritic:
    """`model` for the spaces of `env`, with some arguments of `actor_critic` changed."""
    if model.recipe is None:
        raise ValueError(
            f"model.{next(iter(changes))} cannot be changed on a model of your own networks; "
            'sweep over whole models with the key "model"'
        )
    return actor_critic(env.observation_space, env.action_space, **{**model.recipe, **changes})


def check_same(saved: Mapping[str, Any], given: Mapping[str, Any], what: str) -> None:
    """Raise, naming a setting, unless `given` goes on with the run or sweep that was `saved`."""
    old, new = dict(_leaves(saved)), dict(_leaves(given))
    for name in sorted(old.keys() | new.keys()):
        # A setting that an older release lacked changes nothing at its default, and a run that
        # goes further may stretch its schedule.
        added = name not in old and _is_default(name.split(".")[-2:], new[name])
        if added or name == "hyperparameters.schedule_updates":
            continue
        if old.get(name) != new.get(name):
            raise ValueError(
                f"cannot resume {what}: its {name} is {old.get(name)!r}, and here it is "
                f"{new.get(name)!r}. Pass the same settings, or choose another folder"
            )


def _is_default(path: list[str], value: Any) -> bool:
    if path[0] == "model":
        return value == plain(MODEL_SETTINGS.get(path[-1], CUSTOM))
    defaults = (getattr(kind, path[-1], CUSTOM) for kind in ALGORITHMS.values())
    return path[0] == "hyperparameters" and value in map(plain, defaults)


def identity(record: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a record that a resumed run must share."""
    kept = ("algorithm", "hyperparameters", "model", "observation_space", "action_space", "env")
    return {name: record[name] for name in kept} | {n: record["training"][n] for n in SHAPING}


def _leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Mapping):
        for name, part in tree.items():
            yield from _leaves(part, f"{prefix}.{name}".lstrip("."))
    else:
        yield prefix, tree
