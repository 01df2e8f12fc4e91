"""From a sweep's grid to its configurations, each built and checked."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import jax
import numpy as np

from rlkit import envs
from rlkit.algorithms import Algorithm
from rlkit.descriptions.limits import LIMITS
from rlkit.descriptions.values import fingerprint, unboxed
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.hyperparameters import Configurable, check_count, settings_of
from rlkit.networks import Model
from rlkit.networks.builder import MODEL_SETTINGS, check_all_read
from rlkit.training.keys import check_seed
from rlkit.training.options import Options

_SHAPE_KEYS = ("num_envs", "rollout_length", "stagger")
PAIR = ("algorithm", "env")  # the keys that replace the first two arguments

Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Variant(NamedTuple):
    """One configuration, ready to train. Its options are `fitted`."""

    algo: Algorithm
    env: Any
    options: Options

    @property
    def kind(self) -> Hashable:
        """What is equal for configurations that differ only in floats, and so share programs."""
        return _kind(self.algo), _kind(self.env), self.options


def expand_grid(grid: Grid, seeds: int | Sequence[int]) -> tuple[list[dict[str, Any]], list[int]]:
    """The configurations of a grid (its last key varies fastest) or of a list, and the seeds."""
    listed = _as_sequence(seeds)
    seed_count = check_count("seeds", seeds) if listed is None else len(listed)
    if isinstance(grid, Mapping):
        axes = {name: axis_values(name, values) for name, values in grid.items()}
        count = math.prod(map(len, axes.values()))
    elif isinstance(grid, Sequence) and all(isinstance(config, Mapping) for config in grid):
        count = len(grid)
    else:
        raise InputTypeError(f"grid must be a dict of lists or a list of dicts, got {grid!r}")
    if not count or not seed_count:
        raise InputError(f"{'seeds' if count else 'grid'} is empty")
    if count * seed_count > LIMITS["runs"]:
        raise InputError(
            f"the sweep has {count * seed_count:,} runs, and the limit is "
            f"{LIMITS['runs']:,}: shrink the grid or seeds"
        )
    seeds = list(range(seed_count) if listed is None else map(check_seed, listed))
    if len(set(seeds)) < len(seeds):
        raise InputError(f"seeds must differ, or the intervals would be too narrow: {seeds}")
    if isinstance(grid, Mapping):
        grid = [dict(zip(axes, c, strict=True)) for c in itertools.product(*axes.values())]
    return [{name: unboxed(value) for name, value in config.items()} for config in grid], seeds


def _as_sequence(values: Any) -> Sequence[Any] | None:
    """Values that have an order, or None. A range stays one, since it may be too long to hold."""
    if isinstance(values, np.ndarray | jax.Array):
        values = values.tolist()
    if isinstance(values, str | Mapping | Set) or not isinstance(values, Iterable):
        return None
    return values if isinstance(values, Sequence) else list(values)


def axis_values(name: str, values: Any, owner: str = "grid") -> Sequence[Any]:
    """The values of one key, of which there must be some."""
    if (listed := _as_sequence(values)) is None:
        raise InputTypeError(f"the {owner}'s {name} must be a list of values, got {values!r}")
    if not listed:
        raise InputError(f"the {owner}'s {name} is empty")
    return listed


def build_variants(
    algo: Algorithm, env: Any, configs: list[dict[str, Any]], options: Options
) -> list[Variant]:
    """Apply each configuration."""
    fields = settings_of(algo)
    known = [*fields, *_SHAPE_KEYS, *(f"model.{name}" for name in MODEL_SETTINGS)]
    known += [f"env.{name}" for name in settings_of(env)] if isinstance(env, Configurable) else []
    # Building a model and fitting the options both trace, so each is done once for all floats.
    models: dict[Hashable, Any] = {}
    fitted: dict[Hashable, Options] = {}

    def variant(config: dict[str, Any]) -> Variant:
        for name in config:
            if name not in known and not str(name).startswith(("model.", "env.")):
                raise InputError(f"unknown grid key {name!r}{suggest(name, [*known, *PAIR])}")
        own_env = envs.make(env, **settings_under("env.", config))
        env_kind = _kind(own_env)
        changes = {name: value for name, value in config.items() if name in fields}
        base, recipe = changes.get("model", algo.model), settings_under("model.", config)
        if (wanted := (id(base), env_kind, fingerprint(recipe))) not in models:
            refit = getattr(base, "recipe", None) and spaces_of(own_env) != spaces_of(env)
            models[wanted] = rebuilt(algo, base, own_env, recipe) if recipe or refit else base
        own_algo = algo.replace(**changes | {"model": models[wanted]})
        shape = {name: config[name] for name in _SHAPE_KEYS if name in config}
        if (kind := (_kind(own_algo), env_kind, repr(shape))) not in fitted:
            fitted[kind] = options.replace(**shape).fitted(own_algo, own_env)
        return Variant(own_algo, own_env, fitted[kind])

    variants = []
    for config in configs:
        try:
            variants.append(variant(config))
        except (ValueError, TypeError) as error:
            raise InputError(f"in the configuration {envs.redacted(config)}: {error}") from error
    return variants


def _kind(tree: Any) -> Hashable:
    """What is equal for pytrees that share a compilation."""
    if isinstance(tree, envs.HostEnv):
        return tree
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(getattr(leaf, "shape", ()) for leaf in leaves)


def rebuilt(algo: Algorithm, model: Model, env: Any, changes: Mapping[str, Any]) -> Model:
    """`model` for the spaces of `env`, with some arguments of `actor_critic` changed."""
    if model.recipe is None:
        raise InputError(
            f"model.{next(iter(changes))} cannot be changed on a model of your own networks; "
            'sweep over whole models with the key "model"'
        )
    built = algo.build_model(env.observation_space, env.action_space, **{**model.recipe, **changes})
    check_all_read(built, changes)
    return built


def spaces_of(env: Any) -> tuple[Any, Any]:
    """Of an environment or a model."""
    return env.observation_space, env.action_space


def settings_under(prefix: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a configuration whose keys begin with `prefix`, by the rest."""
    return {k.removeprefix(prefix): v for k, v in config.items() if k.startswith(prefix)}
