"""A sweep's grid and a search's space, from flags or from a config.

Only the values' text is read here. The library checks the names and the bounds.
"""

import re
from typing import Any

from rlkit.algorithms import registered_name
from rlkit.cli import options
from rlkit.cli.values import (
    Values,
    by_name,
    convert,
    entries,
    key_name,
    literal,
    restored,
    shown,
    split,
)
from rlkit.errors import InputError
from rlkit.hyperparameters import Setting

PAIR = ("algorithm", "env")

Grid = dict[str, Any]  # by a setting's name, a list of values, or in a space a range as a tuple


def read_grids(word: str, given: Any) -> list[Grid]:
    """Read the "grid" or the "space". Each of a list of configurations is a grid of one cell."""
    if isinstance(given, list) and word == "grid":
        cells = [_flat("each entry of grid", entry) for entry in given]
        tables = [{name: [value] for name, value in cell.items()} for cell in cells]
    else:
        tables = [_flat(word, given)]
    kinds = options.axis_kinds()
    grids = [
        {name: _axis(word, name, kinds.get(name), x) for name, x in table.items()}
        for table in tables
    ]
    return [with_axes({}, grid) for grid in grids]


def with_axes(grid: Grid, new: Grid) -> Grid:
    """A grid with more axes, which replace those of their names. A new `PAIR` varies slowest."""
    return {name: new[name] for name in PAIR if name in new} | grid | new


def _flat(what: str, table: Any) -> Values:
    """A table by the library's names. TOML reads the key `model.hidden` as a table in a table."""
    pairs = []
    for key, value in entries(what, table):
        if key in ("model", "env") and isinstance(value, dict):
            pairs += [(f"{key}.{name}", x) for name, x in value.items()]
        else:
            pairs.append((f"model.{key}" if key_name(key) in options.MODEL else key, value))
    return by_name(pairs)


def _axis(word: str, name: str, kind: str | None, given: Any) -> Any:
    """One axis, from a list, from text with commas, or in a space from "LOW:HIGH:log"."""
    what = f"the {word}'s {name}"
    if name in ("seed", "seeds"):
        raise InputError(f"seeds are no axis of the {word}; give them as --seeds")
    if isinstance(given, str):
        if word == "space" and name not in PAIR and re.match(r"\s*[-+.\d][^,]*:", given):
            return tuple(literal(part.strip()) for part in given.split(":"))
        given = list(map(literal, split(given)))
    if not isinstance(given, list):
        raise InputError(f"{what} must be a list of values, got {shown(given)}")
    if word == "space" and given[2:] == ["log"]:
        raise InputError(f"write {what} as {given[0]}:{given[1]}:log; a list is a choice")
    if kind is None:
        return restored(given)
    setting = Setting(kind, optional=name not in PAIR)
    values = [convert(what, value, setting) for value in given]
    return list(map(registered_name, values)) if name == "algorithm" else values
