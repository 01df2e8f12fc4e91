"""From a sweep's grid to its list of configurations."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import jax
import numpy as np

from rlkit.descriptions.values import unboxed
from rlkit.errors import InputError, InputTypeError
from rlkit.hyperparameters import LIMITS, check_count
from rlkit.training.options import check_seed

Config = dict[str, Any]
Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]


def expand_grid(grid: Grid, seeds: int | Sequence[int]) -> tuple[list[Config], list[int]]:
    """The configurations of a grid (its last key varies fastest) or of a list, and the seeds."""
    if isinstance(grid, Mapping):
        axes = {name: axis_values(name, values) for name, values in grid.items()}
        seeds = read_seeds(seeds, math.prod(map(len, axes.values())))  # refuses too many to list
        grid = [dict(zip(axes, x, strict=True)) for x in itertools.product(*axes.values())]
    elif isinstance(grid, Sequence) and all(isinstance(config, Mapping) for config in grid):
        seeds = read_seeds(seeds, len(grid))
    else:
        raise InputTypeError(f"grid must be a dict of lists or a list of dicts, got {grid!r}")
    if not grid:
        raise InputError("grid is empty")
    return [{name: unboxed(x) for name, x in config.items()} for config in grid], seeds


def read_seeds(seeds: Any, configs: int = 1) -> list[int]:
    """A count or a list of seeds as a list, for a sweep of so many configurations."""
    listed = _as_sequence(seeds)
    count = check_count("seeds", seeds) if listed is None else len(listed)
    if not count:
        raise InputError("seeds is empty")
    if configs * count > LIMITS["runs"]:
        raise InputError(
            f"the sweep has {configs * count:,} runs, and the limit is {LIMITS['runs']:,}: "
            "shrink the grid or seeds"
        )
    checked = list(range(count) if listed is None else map(check_seed, listed))
    if len(set(checked)) < count:
        raise InputError(f"seeds must differ, or the intervals would be too narrow: {checked}")
    return checked


def axis_values(name: str, values: Any, owner: str = "grid") -> Sequence[Any]:
    """The values of one key, of which there must be some."""
    listed = _as_sequence(values)
    if listed is None:
        raise InputTypeError(f"the {owner}'s {name} must be a list of values, got {values!r}")
    if not listed:
        raise InputError(f"the {owner}'s {name} is empty")
    return listed


def settings_under(prefix: str, config: Mapping[str, Any]) -> Config:
    """The settings of a configuration whose keys begin with `prefix`, by the rest of their keys."""
    return {key.removeprefix(prefix): x for key, x in config.items() if key.startswith(prefix)}


def _as_sequence(values: Any) -> Sequence[Any] | None:
    """Values that have an order, or None. A range stays one, since it may be too long to hold."""
    if isinstance(values, np.ndarray | jax.Array):
        values = values.tolist()
    if isinstance(values, str | Mapping | Set) or not isinstance(values, Iterable):
        return None
    return values if isinstance(values, Sequence) else list(values)
