"""From a sweep's grid to its configurations, each built and checked."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rlkit import envs
from rlkit.algorithms import Algorithm
from rlkit.errors import suggest
from rlkit.hyperparameters import check_count, settings_of
from rlkit.networks.builder import MODEL_SETTINGS
from rlkit.training.plan import Plan, check_seed, make_plan
from rlkit.training.records import rebuild_model

MAX_MEMBERS = 1_000_000
_SHAPE_KEYS = ("num_envs", "rollout_length")

Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Variant(NamedTuple):
    """One configuration, ready to train."""

    algo: Algorithm
    env: Any
    plan: Plan


def expand(grid: Grid, seeds: int | Sequence[int]) -> tuple[list[dict[str, Any]], list[int]]:
    """The configurations of a grid (its last key varies fastest) or of a list, and the seeds."""
    many = isinstance(seeds, Sequence | np.ndarray | jax.Array) and np.ndim(seeds) > 0
    seed_list: Any = seeds if many else range(check_count("seeds", seeds))
    if isinstance(grid, Mapping):
        axes = {name: _axis(name, values) for name, values in grid.items()}
        count = math.prod(map(len, axes.values()))
        configs: Any = (dict(zip(axes, c, strict=True)) for c in itertools.product(*axes.values()))
    elif isinstance(grid, Sequence) and all(isinstance(config, Mapping) for config in grid):
        count, configs = len(grid), map(dict, grid)
    else:
        raise TypeError(f"grid must be a dict of lists or a list of dicts, got {grid!r}")
    if not count or not len(seed_list):
        raise ValueError(f"{'seeds' if count else 'grid'} is empty")
    if count * len(seed_list) > MAX_MEMBERS:
        raise ValueError(
            f"the sweep has {count * len(seed_list):,} members, and the limit is "
            f"{MAX_MEMBERS:,}: shrink the grid or seeds"
        )
    seed_list = list(map(check_seed, seed_list))
    if len(set(seed_list)) < len(seed_list):
        raise ValueError(f"seeds must differ, or the intervals would be too narrow: {seed_list}")
    return list(configs), seed_list


def _axis(name: str, values: Any) -> list[Any]:
    if isinstance(values, np.ndarray | jax.Array):
        values = values.tolist()
    if isinstance(values, str) or not isinstance(values, Sequence):
        raise TypeError(f"the grid's {name} must be a list of values, got {values!r}")
    if not values:
        raise ValueError(f"the grid's {name} is empty")
    return list(values)


def build_variants(
    algo: Algorithm, env: Any, configs: list[dict[str, Any]], options: dict[str, Any]
) -> list[Variant]:
    """Apply each configuration. `options` are the arguments of `make_plan`."""
    fields = settings_of(algo)
    known = [*fields, *_SHAPE_KEYS, *(f"model.{name}" for name in MODEL_SETTINGS)]
    models: list[tuple[Any, Any]] = []  # building one traces it, so equal changes share a model

    def variant(config: dict[str, Any]) -> Variant:
        for name in config:
            if name not in known and not str(name).startswith(("model.", "env.")):
                raise ValueError(f"unknown grid key {name!r}{suggest(name, known)}")
        own_env = envs.make(env, **_under("env.", config))
        changes = {name: value for name, value in config.items() if name in fields}
        if model_changes := _under("model.", config):
            base = changes.get("model", algo.model)
            wanted = base, model_changes, own_env.observation_space, own_env.action_space
            if wanted not in [key for key, _ in models]:
                models.append((wanted, rebuild_model(base, own_env, model_changes)))
            changes["model"] = next(model for key, model in models if key == wanted)
        own_algo = algo.replace(**changes)
        shape = {name: config[name] for name in _SHAPE_KEYS if name in config}
        return Variant(own_algo, own_env, make_plan(own_algo, own_env, **{**options, **shape}))

    variants = []
    for config in configs:
        try:
            variants.append(variant(config))
        except (ValueError, TypeError) as error:
            raise ValueError(f"in the configuration {config}: {error}") from error
    return variants


def _under(prefix: str, config: dict[str, Any]) -> dict[str, Any]:
    return {k.removeprefix(prefix): v for k, v in config.items() if k.startswith(prefix)}
