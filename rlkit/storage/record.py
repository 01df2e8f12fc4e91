"""What a run is, as plain data: `run.json` for loading, and `settings.toml` as a config."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import math
import platform
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from rlkit import envs, storage
from rlkit.algorithms import ALGORITHMS, Algorithm
from rlkit.algorithms.base import OPTIMIZERS
from rlkit.algorithms.registry import name_of
from rlkit.descriptions.limits import LIMITS
from rlkit.descriptions.spaces import build_space
from rlkit.descriptions.values import CUSTOM, plain
from rlkit.envs.descriptions import aligned, outline, without_clear_secrets
from rlkit.errors import CheckpointError, InputError
from rlkit.hyperparameters import describe_settings, settings_of
from rlkit.networks.builder import MODEL_SETTINGS
from rlkit.networks.description import describe_model
from rlkit.networks.layers import ACTIVATIONS
from rlkit.runtime.ram import state_shapes
from rlkit.storage.migrations import migrate_record
from rlkit.training.options import Options, Plan, check_algorithm

Record = dict[str, Any]

_ENVIRONMENTS = ("env", "evaluate_env")
_SHAPING = ("seed", *Plan._fields)
# These follow a run's length, so they may change when it goes further.
BY_LENGTH = ("schedule_updates", "learning_starts")
# Format 1 lacked two marks of a space.
_MAY_DIFFER = re.compile(
    rf"hyperparameters\.({'|'.join(BY_LENGTH)})|.*_space.*\.(integer_keys|listed)"
)
# Tracing a model takes time for each layer and part, and building a space takes RAM.
_LIMITS = {"layers": 2 * LIMITS["layers"], "parts": 1_000, "numbers": 2**24}


def plain_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as JSON holds them, with the built-in optimisers and activations by name."""
    return {name: plain(value, OPTIMIZERS | ACTIVATIONS) for name, value in settings.items()}


def describe_env(env: Any) -> dict[str, Any]:
    """An environment's id and options; for the user's own, what can be compared of it."""
    description = envs.describe(env)
    # Format 1 kept only the outline if an option was a tuple or the like.
    is_plain = description["id"] and '"__' not in json.dumps(description["options"])
    return description if is_plain else {**description, "outline": outline(env)}


def describe_run(algo: Algorithm, env: Any, options: Options, evaluate_env: Any = None) -> Record:
    """The content of `run.json`."""
    settings = {name: value for name, value in settings_of(algo).items() if name != "model"}
    record: Record = {
        "algorithm": name_of(algo, options.asynchronous),
        "hyperparameters": plain_settings(settings),
        **describe_model(algo.model),
        "env": describe_env(env),
        "training": plain_settings(settings_of(options)),
    }
    if options.evaluate_every:  # None stands for the environment that is trained on
        record["evaluate_env"] = None if evaluate_env is None else describe_env(evaluate_env)
    return record


@functools.cache
def versions() -> dict[str, str]:
    """Of everything that decides a run's numbers."""
    libraries = ("rlkit-jax", "jax", "jaxlib", "flax", "optax", "numpy", "gymnasium")
    suites = ("mujoco", "ale-py", "envpool", "box2d", "gymnax", "playground")
    found = {"python": platform.python_version()}
    for name in libraries + suites:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name.removesuffix("-jax")] = importlib.metadata.version(name)
    return found


def flat_settings(record: Mapping[str, Any]) -> Record:
    """A record by the names of the command line's flags. TOML has no None, so that is "none"."""
    model = {} if record["model"] == CUSTOM else record["model"]
    flat = {
        "algorithm": record["algorithm"],
        "env": record["env"]["id"] or CUSTOM,
        **record["training"],
        **record["hyperparameters"],
        **{k: v for k, v in (model or {"network": CUSTOM}).items() if k in MODEL_SETTINGS},
    }
    if source := record.get("started_from"):
        flat["start_from"] = source["directory"] or CUSTOM
        flat["start_weights"] = source["weights"]
    for name in ("features", "networks"):  # code, which a config cannot hold
        if flat.get(name) is None:
            flat.pop(name, None)
    tables = {
        "network_options": {k: v for k, v in model.items() if k not in MODEL_SETTINGS},
        "env_options": record["env"]["options"],
    }
    return _without_none(flat | {name: t for name, t in tables.items() if t})


def settings_toml(record: Mapping[str, Any]) -> str:
    """A config that trains the same run again."""
    return tomli_w.dumps(flat_settings(record))


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_none(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(_without_none, value))
    return "none" if value is None else value


def write_record(folder: storage.RunFolder, record: Mapping[str, Any]) -> None:
    """Write `run.json` and `settings.toml`."""
    folder.write_record({**record, "versions": versions()})
    storage.write_text(folder.path / "settings.toml", settings_toml(record))


def read_record(folder: storage.RunFolder) -> Record:
    """A folder's `run.json` in today's format, with every part that a run needs."""
    record = folder.read_record()
    with damage_named(folder.record_path):
        record = migrate_record(record, record.pop("format"))
        check_record(record)
        return record | {
            name: without_clear_secrets(record[name]) for name in _ENVIRONMENTS if record.get(name)
        }


def record_in(directory: Any) -> Record | None:
    """The record of the run that resuming `directory` would find, if any."""
    exists = directory is not None and (folder := storage.RunFolder(directory)).record_path.exists()
    return read_record(folder) if exists else None


def check_record(record: Record) -> Options:
    """Raise if a part of `record` is missing or of the wrong kind. Returns its options."""
    list(_leaves(identity(record)))
    if not (
        isinstance(record["env"]["id"], str | None) and isinstance(record["env"]["options"], dict)
    ):
        raise TypeError("env must hold an id and options")
    settings_toml(record)
    return Options(**record["training"])


@contextlib.contextmanager
def damage_named(path: Path) -> Iterator[None]:
    """Turn whatever a file's odd content raises into a `CheckpointError` that names it."""
    try:
        yield
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} is damaged: {error!r}") from error


def build_env(description: Mapping[str, Any], env: Any = None, options: Any = None) -> Any:
    """`envs.from_description`, for a description that a file held."""
    try:
        return envs.from_description(description, env, options)
    except (ImportError, InputError):
        raise
    except Exception as error:  # a suite's constructor, given whatever options the file holds
        raise CheckpointError(
            f"cannot build the saved environment {without_clear_secrets(description)} ({error!r})",
            "env",
        ) from error


def build_algorithm(record: Mapping[str, Any], path: Path | str) -> Algorithm:
    """The algorithm that `describe_run` described, unless part of it was the user's own code."""
    parts = {name: record[name] for name in ("algorithm", "model", "hyperparameters")}
    if custom := [name for name, value in _leaves(parts) if value == CUSTOM]:
        raise InputError(
            f"this run's {custom[0]} came from your own code, which is never saved", "algo"
        )
    try:
        recipe: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in record["model"].items()
        }
        spaces = record["observation_space"], record["action_space"]
        _check_size(recipe, spaces)
        kind = ALGORITHMS[record["algorithm"]]
        model = kind.build_model(*map(build_space, spaces), **recipe)
        algo = kind(model, **record["hyperparameters"])
        check_algorithm(algo)
        state_shapes(algo)
    except Exception as error:  # the file may hold anything
        raise CheckpointError(
            f"cannot build the algorithm in {path} ({type(error).__name__}: {error}). If it "
            "names a network of yours, register that first",
            "algo",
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


def new_record(given: Record) -> Record:
    """The record of a run that begins now, with the id that its checkpoints will bear."""
    digest = hashlib.sha256(json.dumps(identity(given), sort_keys=True).encode())
    return {"id": digest.hexdigest()[:16], **given}


def resumed_record(
    saved: Record, given: Record, algo: Algorithm | None, what: str, also: Any = ()
) -> Record:
    """The record of the `saved` run once `given` has resumed it; raises if they are two runs.

    `also` is the identity that the run has by now, if a callback has changed its floats.
    """
    saved = comparable(saved, given, algo)
    check_same(identity(saved), identity(given), what, also)
    check_same(saved.get("scaling", {}), _known_scaling(saved, given), what)
    if given.get("started_from"):
        was, now = (
            {"started_from": (x.get("started_from") or {}).get("weights")} for x in (saved, given)
        )
        check_same(was, now, what)
    check_evaluated_alike(saved, given, what)
    record = saved | {
        name: x for name, x in given.items() if name == "training" or name not in saved
    }
    record = with_length_of(record, given)
    if (first := record.get("first_versions", record.pop("versions", None))) != versions():
        record["first_versions"] = first
    return record


def with_length_of(saved: Record, given: Record) -> Record:
    """`saved`, with the settings of `given` that follow a run's length."""
    changed = {name: x for name, x in given["hyperparameters"].items() if name in BY_LENGTH}
    return saved | {"hyperparameters": saved["hyperparameters"] | changed}


def _known_scaling(saved: Record, given: Record) -> Record:
    """The scaling of a `given` model of the user's networks, as far as the `saved` one has any."""
    return {name: given["scaling"][name] for name in saved.get("scaling", {})}


def check_evaluated_alike(saved: Record, given: Record, what: str) -> None:
    """Raise if one column of evaluations would hold two tasks."""
    if "evaluate_env" in saved and "evaluate_env" in given:
        if (saved["evaluate_env"] is None) != (given["evaluate_env"] is None):
            other = saved["evaluate_env"]
            was = without_clear_secrets(other) if other else "its own environment"
            raise InputError(
                f"cannot resume {what}: it was evaluated on {was}. Pass the same evaluate_env"
            )
        old, new = ({"evaluate_env": x["evaluate_env"]} for x in (saved, given))
        check_same(old, new, what)


def comparable(saved: Record, given: Record, algo: Algorithm | None) -> Record:
    """`saved`, with what the release that saved it could not say.

    A setting that it lacked had its default, in the class of `algo`. The environments of an older
    format take what the `given` descriptions add, as far as they agree.
    """
    if saved.get("migrated"):
        saved = _with_aligned_envs(saved, given)
    kind = type(algo) if algo else ALGORITHMS.get(saved["algorithm"], Algorithm)
    defaults = {name: x.default for name, x in describe_settings(kind).items() if name != "model"}
    filled = {"hyperparameters": plain_settings(defaults), "model": plain_settings(MODEL_SETTINGS)}
    return saved | {
        part: {name: x for name, x in values.items() if name in given[part]} | saved[part]
        for part, values in filled.items()
        if isinstance(saved[part], dict) and isinstance(given[part], dict)
    }


def _with_aligned_envs(saved: Any, given: Any, name: str = "") -> Any:
    """`saved`, with each environment's description in it aligned with its twin in `given`."""
    if not (isinstance(saved, Mapping) and isinstance(given, Mapping)):
        return saved
    if name in _ENVIRONMENTS and all(isinstance(x.get("options"), Mapping) for x in (saved, given)):
        return aligned(saved, given)
    return {key: _with_aligned_envs(part, given.get(key), key) for key, part in saved.items()}


def identity(record: Mapping[str, Any]) -> Record:
    """The part of a record that a resumed run must share."""
    kept = ("algorithm", "hyperparameters", "model", "observation_space", "action_space", "env")
    return {name: record[name] for name in kept} | {n: record["training"][n] for n in _SHAPING}


def check_same(
    saved: Mapping[str, Any], given: Mapping[str, Any], what: str, also: Any = ()
) -> None:
    """Raise, naming a setting, unless each one that is `given` is as `saved`, or as `also`."""
    old = dict(_leaves(_with_aligned_envs(saved, given)))
    other = dict(_leaves(_with_aligned_envs(also or saved, given)))
    new = dict(_leaves(given))
    for name in sorted(old.keys() | new.keys()):
        if new.get(name) not in (old.get(name), other.get(name)) and not _MAY_DIFFER.fullmatch(
            name
        ):
            raise InputError(
                f"cannot resume {what}: its {name} is {old.get(name)!r}, and here it is "
                f"{new.get(name)!r}. Pass the same settings, or choose another folder"
            )


def _leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Mapping):
        for name, part in tree.items():
            yield from _leaves(part, f"{prefix}.{name}".lstrip("."))
    else:
        yield prefix, tree
