"""What a run is, as plain data: `run.json` for loading, and `settings.toml` as a config."""

import contextlib
import functools
import importlib.metadata
import json
import platform
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tomli_w

from rlkit import envs
from rlkit.algorithms.base import OPTIMIZERS
from rlkit.descriptions.values import CUSTOM, plain
from rlkit.envs.descriptions import outline
from rlkit.envs.host import agents_of
from rlkit.errors import CheckpointError, InputError
from rlkit.logs import Dataset
from rlkit.networks.builder import MODEL_SETTINGS
from rlkit.networks.layers import ACTIVATIONS
from rlkit.storage.archive import FORMAT, check_format, damage_named
from rlkit.storage.files import write_text
from rlkit.storage.folder import RunFolder

Record = dict[str, Any]

# Every record has these, and its options under "training".
PARTS = ("algorithm", "hyperparameters", "model", "observation_space", "action_space", "env")
ENVIRONMENTS = ("env", "evaluate_env")
MAX_JSON_BYTES = 2**26


def plain_settings(settings: Mapping[str, Any]) -> Record:
    """Settings as JSON holds them, with the built-in optimisers and activations by name."""
    return {name: plain(value, OPTIMIZERS | ACTIVATIONS) for name, value in settings.items()}


def describe_env(env: Any) -> Record:
    """An environment's id and options; for the user's own, what can be compared of it."""
    description = envs.describe(env)
    if agents_of(env):
        description["agents"] = list(agents_of(env))
    if isinstance(env, Dataset):
        return description | {"logs": env.description}
    # Format 1 kept only the outline if an option was a tuple or the like.
    is_plain = description["id"] and '"__' not in json.dumps(description["options"])
    return description if is_plain else {**description, "outline": outline(env)}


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


def flat_settings(record: Record) -> Record:
    """A record by the names of the command line's flags. TOML has no None, so that is "none"."""
    model = {} if record["model"] == CUSTOM else record["model"]
    flat = {
        "algorithm": record["algorithm"],
        "env": record["env"]["id"] or CUSTOM,
        **record["training"],
        **record["hyperparameters"],
        **{name: x for name, x in model.items() if name in MODEL_SETTINGS},
    }
    flat.setdefault("network", CUSTOM)
    if source := record.get("started_from"):
        flat["start_from"] = source["directory"] or CUSTOM
        flat["start_weights"] = source["weights"]
    if record.get("demonstrations"):
        flat["demonstrations"] = CUSTOM
    for name in ("features", "networks"):  # code, which a config cannot hold
        if flat.get(name) is None:
            flat.pop(name, None)
    if options := {name: x for name, x in model.items() if name not in MODEL_SETTINGS}:
        flat["network_options"] = options
    if options := record["env"]["options"]:
        flat["env_options"] = options
    return _without_none(flat)


def settings_toml(record: Record) -> str:
    """A config that trains the same run again."""
    return tomli_w.dumps(flat_settings(record))


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_none(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(_without_none, value))
    return "none" if value is None else value


def write_json(folder: RunFolder, content: Record) -> None:
    """Write the record of a run, a sweep or a search: the file that says what its folder holds."""
    folder.writer.check()
    text = json.dumps({"format": FORMAT, **content}, indent=1) + "\n"
    if len(text) > MAX_JSON_BYTES:
        raise InputError(
            f"{folder.record_path} would have {len(text):,} bytes, and the limit is "
            f"{MAX_JSON_BYTES:,}: use fewer configurations, or smaller options"
        )
    write_text(folder.record_path, text)


@contextlib.contextmanager
def reading_json(folder: RunFolder, migrate: Callable[[Record, int], Record]) -> Iterator[Record]:
    """Give what `write_json` wrote, in today's format. An error in the block calls it damaged."""
    path = folder.record_path
    if not path.is_file():
        raise CheckpointError(f"{folder.path} holds no run: it has no {path.name}")
    if path.stat().st_size > MAX_JSON_BYTES:
        raise CheckpointError(f"{path} has more than the limit of {MAX_JSON_BYTES:,} bytes")
    text = path.read_bytes()
    with damage_named(path):
        content = json.loads(text)
        check_format(content, path)
        yield migrate(content, content.pop("format"))


def write_record(folder: RunFolder, record: Record) -> None:
    """Write `run.json` and `settings.toml`."""
    write_json(folder, {**record, "versions": versions()})
    write_text(folder.path / "settings.toml", settings_toml(record))


def check_record(record: Record) -> None:
    """Raise if a part of `record` is missing or of the wrong kind."""
    leaves_by_path({name: record[name] for name in PARTS})
    for env in filter(None, map(record.get, ENVIRONMENTS)):
        if not (isinstance(env["id"], str | None) and isinstance(env["options"], dict)):
            raise TypeError("an environment must have an id and options")
    settings_toml(record)


def nested_spaces(*descriptions: Record) -> list[Record]:
    """Described spaces, and all their parts at any depth."""
    found = list(descriptions)
    for space in found:  # which grows meanwhile
        parts = space.get("spaces", ())
        found += parts.values() if isinstance(parts, dict) else parts
    return found


def leaves_by_path(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values of nested dicts, by names such as "model.hidden"."""
    leaves: dict[str, Any] = {}
    for name, part in tree.items():
        path = f"{prefix}{name}"
        leaves |= leaves_by_path(part, f"{path}.") if isinstance(part, Mapping) else {path: part}
    return leaves
