"""The shape of a run, checked before anything compiles, and the random keys that it draws."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from rlkit import envs
from rlkit.algorithms import Algorithm
from rlkit.hyperparameters import check_count, check_flag, settings_of
from rlkit.spaces import describe_space


class Plan(NamedTuple):
    """What is static about a run."""

    num_envs: int
    rollout_length: int
    workers: int
    asynchronous: bool

    @property
    def steps_per_update(self) -> int:
        return self.num_envs * self.rollout_length

    def updates_for(self, steps: int) -> int:
        return -(-steps // self.steps_per_update)


def make_plan(
    algo: Algorithm,
    env: Any,
    num_envs: int,
    rollout_length: int | None,
    workers: int,
    asynchronous: bool,
) -> Plan:
    """Check that the algorithm, the environment and the options fit together."""
    check_fit(algo, env)
    num_envs, workers = check_count("num_envs", num_envs), check_count("workers", workers)
    if rollout_length is None:
        rollout_length = algo.default_rollout_length(num_envs)
    asynchronous = check_flag("asynchronous", asynchronous)
    if asynchronous and not (hasattr(algo, "gradient") and hasattr(algo, "apply")):
        raise ValueError(
            f"{type(algo).__name__} cannot run asynchronously: its update is not one gradient that "
            "can be applied to newer weights. Use A3C, or workers without asynchronous"
        )
    if workers > num_envs:
        raise ValueError(
            f"workers is {workers}, but each needs an environment and num_envs is {num_envs}"
        )
    if envs.is_compiled(env):
        envs.check_structure(env)
        workers = workers if asynchronous else 1  # one program already steps every environment
        check_divides(num_envs, workers, "asynchronous workers")
    elif env.num_envs is not None:
        if env.num_envs != num_envs:
            raise ValueError(
                f"num_envs is {num_envs}, but the vector environment has {env.num_envs} instances "
                f"and cannot be resized; pass num_envs={env.num_envs}"
            )
        if workers > 1 or asynchronous:
            raise ValueError(
                "workers build environments of their own, so they cannot share a vector "
                "environment; pass an id, or a function that returns one gymnasium.Env"
            )
    return Plan(num_envs, check_count("rollout_length", rollout_length), workers, asynchronous)


def check_divides(num_envs: int, count: int, what: str) -> None:
    """Raise, with the nearest numbers that work, unless `count` divides `num_envs`."""
    if rest := num_envs % count:
        nearest = [n for n in (num_envs - rest, num_envs - rest + count) if n]
        raise ValueError(
            f"num_envs is {num_envs}, which {count} {what} do not divide; "
            f"the nearest that works is {' or '.join(map(str, nearest))}"
        )


def check_algorithm(algo: Algorithm) -> None:
    """Raise unless `algo` is one algorithm, not a batch of them."""
    if not isinstance(algo, Algorithm):
        raise TypeError(f"algo must be an algorithm such as rlkit.TRPO(model), got {algo!r}")
    for name, value in settings_of(algo).items():
        if isinstance(value, np.ndarray | jax.Array) and value.ndim:
            raise ValueError(
                f"{name} must be one number, got shape {value.shape}; for several, use "
                "rlkit.sweep or vmap train_scan"
            )


def check_fit(algo: Algorithm, env: Any) -> None:
    """Raise unless `algo` is one algorithm whose model fits the environment's spaces."""
    check_algorithm(algo)
    for name in ("observation_space", "action_space"):
        ours, theirs = getattr(algo.model, name), getattr(env, name)
        outline = _without_bounds if name == "observation_space" else dict
        if outline(describe_space(ours)) != outline(describe_space(theirs)):
            raise ValueError(f"the model's {name} is {ours}, but the environment's is {theirs}")


def _without_bounds(description: Any) -> Any:
    """A policy can read observations with other bounds, or of another float type."""
    if isinstance(description, list):
        return list(map(_without_bounds, description))
    if not isinstance(description, dict):
        return description
    if description.get("kind") == "Box":
        return description["shape"], description["dtype"] == "uint8"
    return {name: _without_bounds(part) for name, part in description.items()}


def check_seed(seed: Any) -> int:
    """`seed` as an int that a key holds whole."""
    if (seed := check_count("seed", seed, at_least=0)) >= 2**32:
        raise ValueError(f"seed must be below 2^32, got {seed}")
    return seed


def seed_key(seed: Any) -> Array:
    """`jax.random.key(seed)`, or one key per seed of a list, with an explicit transfer."""
    return _keys(jax.device_put(np.asarray(seed, np.uint32)))


@jax.jit
def _keys(seeds: Array) -> Array:
    return (jax.vmap(jax.random.key) if seeds.ndim else jax.random.key)(seeds)


def start_keys(key: Array) -> tuple[Array, Array]:
    """The keys for the weights and for the first episodes."""
    keys = jax.random.split(jax.random.fold_in(key, 0))
    return keys[0], keys[1]


def update_keys(key: Array, index: Any, workers: int) -> tuple[Array, Array]:
    """The key of update `index`, and one for each worker's rollout. A resumed run needs no more."""
    keys = jax.random.split(jax.random.fold_in(key, index + 1), 1 + workers)
    return keys[0], keys[1:]


def host_seed(*parts: int) -> int:
    """A first seed for a pool, such that neighbouring `parts` share no episodes."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0] >> 2)
