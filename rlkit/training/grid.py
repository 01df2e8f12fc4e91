"""From a sweep's grid to its configurations, each built and checked."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import jax
import numpy as np

from rlkit import envs
from rlkit.algorithms import Algorithm
from rlkit.errors import suggest
from rlkit.hyperparameters import Configurable, check_count, settings_of
from rlkit.networks.builder import MODEL_SETTINGS
from rlkit.training.plan import Plan, check_seed, make_plan
from rlkit.training.records import CUSTOM, plain, rebuild_model

MAX_MEMBERS = 1_000_000
_SHAPE_KEYS = ("num_envs", "rollout_length")

Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Variant(NamedTuple):
    """One configuration, ready to train. Those of one `group` differ only in floats."""

    algo: Algorithm
    env: Any
    plan: Plan
    group: int


def expand(grid: Grid, seeds: int | Sequence[int]) -> tuple[list[dict[str, Any]], list[int]]:
    """The configurations of a grid (its last key varies fastest) or of a list, and the seeds."""
    listed = _as_sequence(seeds)
    seed_count = check_count("seeds", seeds) if listed is None else len(listed)
    if isinstance(grid, Mapping):
        axes = {name: _axis(name, values) for name, values in grid.items()}
        count = math.prod(map(len, axes.values()))
    elif isinstance(grid, Sequence) and all(isinstance(config, Mapping) for config in grid):
        count = len(grid)
    else:
        raise TypeError(f"grid must be a dict of lists or a list of dicts, got {grid!r}")
    if not count or not seed_count:
        raise ValueError(f"{'seeds' if count else 'grid'} is empty")
    if count * seed_count > MAX_MEMBERS:
        raise ValueError(
            f"the sweep has {count * seed_count:,} members, and the limit is "
            f"{MAX_MEMBERS:,}: shrink the grid or seeds"
        )
    seeds = list(range(seed_count) if listed is None else map(check_seed, listed))
    if len(set(seeds)) < len(seeds):
        raise ValueError(f"seeds must differ, or the intervals would be too narrow: {seeds}")
    if isinstance(grid, Mapping):
        grid = [dict(zip(axes, c, strict=True)) for c in itertools.product(*axes.values())]
    return [{name: _unboxed(value) for name, value in config.items()} for config in grid], seeds


def _unboxed(value: Any) -> Any:
    is_scalar = isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0
    return value.item() if is_scalar else value


def _as_sequence(values: Any) -> Sequence[Any] | None:
    """Values that have an order, or None. A range stays one, since it may be too long to hold."""
    if isinstance(values, np.ndarray | jax.Array):
        values = values.tolist()
    if isinstance(values, str | Mapping | Set) or not isinstance(values, Iterable):
        return None
    return values if isinstance(values, Sequence) else list(values)


def _axis(name: str, values: Any) -> Sequence[Any]:
    if (listed := _as_sequence(values)) is None:
        raise TypeError(f"the grid's {name} must be a list of values, got {values!r}")
    if not listed:
        raise ValueError(f"the grid's {name} is empty")
    return listed


def build_variants(
    algo: Algorithm, env: Any, configs: list[dict[str, Any]], options: dict[str, Any]
) -> list[Variant]:
    """Apply each configuration. `options` are the arguments of `make_plan`."""
    fields = settings_of(algo)
    known = [*fields, *_SHAPE_KEYS, *(f"model.{name}" for name in MODEL_SETTINGS)]
    known += [f"env.{name}" for name in settings_of(env)] if isinstance(env, Configurable) else []
    # Building a model and checking a plan both trace, so each is done once for all floats.
    models: dict[Hashable, Any] = {}
    groups: dict[Hashable, tuple[Plan, int]] = {}

    def variant(config: dict[str, Any]) -> Variant:
        for name in config:
            if name not in known and not str(name).startswith(("model.", "env.")):
                raise ValueError(f"unknown grid key {name!r}{suggest(name, known)}")
        own_env = envs.make(env, **_under("env.", config))
        env_kind = _kind(own_env) if envs.is_compiled(own_env) else id(own_env)
        changes = {name: value for name, value in config.items() if name in fields}
        base, recipe = changes.get("model", algo.model), _under("model.", config)
        if (wanted := (id(base), env_kind, _label(recipe))) not in models:
            refit = getattr(base, "recipe", None) and _spaces(own_env) != _spaces(env)
            models[wanted] = rebuild_model(base, own_env, recipe) if recipe or refit else base
        own_algo = algo.replace(**changes | {"model": models[wanted]})
        shape = {name: config[name] for name in _SHAPE_KEYS if name in config}
        if (kind := (_kind(own_algo), env_kind, repr(shape))) not in groups:
            groups[kind] = make_plan(own_algo, own_env, **options | shape), len(groups)
        return Variant(own_algo, own_env, *groups[kind])

    variants = []
    for config in configs:
        try:
            variants.append(variant(config))
        except (ValueError, TypeError) as error:
            raise ValueError(f"in the configuration {config}: {error}") from error
    return variants


def _kind(tree: Any) -> Hashable:
    """What is equal for pytrees that share a compilation."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(getattr(leaf, "shape", ()) for leaf in leaves)


def _label(recipe: dict[str, Any]) -> Hashable:
    """Data by its value, and code by its identity."""
    texts = {name: repr(plain(value)) for name, value in recipe.items()}
    return tuple((name, id(recipe[name]) if CUSTOM in x else x) for name, x in texts.items())


def _spaces(env: Any) -> tuple[Any, Any]:
    return env.observation_space, env.action_space


def _under(prefix: str, config: dict[str, Any]) -> dict[str, Any]:
    return {k.removeprefix(prefix): v for k, v in config.items() if k.startswith(prefix)}
