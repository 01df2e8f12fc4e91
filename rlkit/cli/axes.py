"""A sweep's grid and a search's space, from flags or from a config."""

import re
from typing import Any

from rlkit.algorithms import registered_name
from rlkit.cli import options
from rlkit.cli.values import convert, literal, restored, shown, split
from rlkit.envs import names_module
from rlkit.errors import InputError, suggest
from rlkit.hyperparameters import Setting

PAIR = ("algorithm", "env")


def configs_of(grid: Any) -> list[dict[str, Any]]:
    """A list of configurations as it is, and a grid as a list of one."""
    return grid if isinstance(grid, list) else [grid]


def read_axes(given: Any, algorithm: str, word: str, text: bool = False) -> Any:
    """What `rlkit.sweep` or `rlkit.tune` takes.

    Args:
        given: Lists by name, or a list of configurations. A space may hold "LOW:HIGH:log" too.
        algorithm: Says what kind each setting is, unless an axis has other algorithms.
        word: "grid" or "space".
        text: The values are a flag's, each one text.
    """
    if isinstance(given, list):
        singles = (read_axes({k: [v] for k, v in x.items()}, algorithm, word) for x in given)
        return [{name: values[0] for name, values in single.items()} for single in singles]
    lists = {name: split(x) if text else x for name, x in given.items()}
    axes = {name: _names(name, lists[name], word, text) for name in PAIR if name in lists}
    known = _axis_settings(axes.get("algorithm", [algorithm]))
    others = {key: values for key, values in lists.items() if key not in PAIR}
    for key, values in others.items():
        name = f"model.{key}" if key in options.MODEL else key
        if name in ("seed", "seeds"):
            raise InputError(f"seeds are no axis of the {word}; give them as --seeds")
        if name not in known and not name.startswith(("env.", "model.")):
            raise InputError(f"unknown {word} key {shown(name)}{suggest(name, [*known, *PAIR])}")
        if name in axes:
            raise InputError(f"the {word} has {name} twice")
        if word == "space" and (ends := _range(name, given[key])):
            axes[name] = ends
        elif name in known:
            what = f"the {word}'s {name}"
            axes[name] = [convert(what, x, known[name]) for x in _listed(name, values, word)]
        else:
            axes[name] = list(map(literal if text else restored, _listed(name, values, word)))
    return axes


def _axis_settings(algorithms: list[str]) -> dict[str, Setting]:
    """What an axis may vary, besides an option of the environment or of a network."""
    known = {f"model.{name}": setting for name, setting in options.MODEL.items()}
    known |= {name: options.SHARED[name] for name in ("num_envs", "rollout_length", "stagger")}
    for algorithm in algorithms:
        known |= options.hyperparameters(algorithm)
    return known


def _listed(name: str, values: Any, word: str) -> list[Any]:
    if not isinstance(values, list):
        raise InputError(f"the {word}'s {name} must be a list of values, got {shown(values)}")
    return values


def _names(name: str, values: Any, word: str, is_typed: bool) -> Any:
    names = [
        convert(f"the {word}'s {name}", x, Setting("name")) for x in _listed(name, values, word)
    ]
    modules = list(filter(names_module, names)) if name == "env" else []
    if modules and not is_typed:
        raise InputError(
            f"the environment {shown(modules[0])} names a module, and rlkit imports nothing that "
            f"a file names; if you trust it, give it by --{word} env=..."
        )
    return list(map(registered_name, names)) if name == "algorithm" else names


def _range(name: str, given: Any) -> tuple[Any, ...] | None:
    if isinstance(given, str) and re.match(r"\s*[-+.\d][^,]*:", given):
        return tuple(literal(part.strip()) for part in given.split(":"))
    parts = split(given.strip().strip("()")) if isinstance(given, str) else given
    if isinstance(parts, list) and parts[2:] == ["log"]:
        raise InputError(
            f"write the range of {name} as {parts[0]}:{parts[1]}:log; a list is a choice"
        )
    return None
