"""From settings to the arguments of `train` and `sweep`."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from rlkit import actor_critic, envs, presets
from rlkit.algorithms import ALGORITHMS, Algorithm
from rlkit.cli import options
from rlkit.cli.settings import Settings
from rlkit.cli.values import shown
from rlkit.errors import InputError
from rlkit.training import expand_grid


@contextlib.contextmanager
def building_env(name: str | None, given: Mapping[str, Any]) -> Iterator[None]:
    """Around making the environment that a user named.

    A `module:Id` may be in the current folder.
    """
    if name and envs.names_module(name) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        yield
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        if not given or isinstance(error, InputError):
            raise
        # Few of Gymnasium's tasks check their arguments.
        raise InputError(f"cannot build the environment with {shown(given)}: {error!r}") from error


def build(settings: Settings) -> tuple[Algorithm, Any, Any, dict[str, Any]]:
    """The algorithm, the environment, the grid, and the options with what follows from others."""
    values, grid = dict(settings.values), settings.grid
    with building_env(settings.env, values["env_options"]):
        env = envs.make(settings.env, **values["env_options"])
    for name in values["network_options"].keys() & options.MODEL.keys():
        raise InputError(f"{name} is a setting of its own, not one of the network's options")
    is_flat = len(env.observation_space.shape or ()) == 1  # as a game's RAM is
    if is_flat and values["network"] == "cnn" and "network" not in settings.chosen:
        values["network"] = "mlp"
    recipe = {name: values[name] for name in options.MODEL} | values["network_options"]
    model = actor_critic(env.observation_space, env.action_space, **recipe)
    fields = {name: values[name] for name in options.hyperparameters(settings.algorithm)}
    schedule = {name: fields.pop(name) for name in ("schedule", "schedule_updates")}
    algo = ALGORITHMS[settings.algorithm](model, **fields)

    configs = expand_grid(grid, 1)[0]
    runs = [values | config for config in configs]
    sizes = {run["num_envs"] for run in runs}
    if "workers" not in settings.chosen:
        even = envs.is_compiled(env) and values["asynchronous"]
        fitting = range(min(values["workers"], *sizes), 0, -1)
        values["workers"] = next(n for n in fitting if not (even and any(x % n for x in sizes)))

    scheduled = any(run["schedule"] != "constant" for run in runs)
    if schedule["schedule_updates"] is None and (scheduled or schedule["schedule"] != "constant"):
        steps = values["steps"]
        if "schedule" not in settings.chosen:  # so that a short run can be resumed to full length
            steps = max(steps, presets.preset(settings.algorithm, settings.env)["steps"])
        horizons = [
            _applied_updates(algo, values | config | {"steps": steps}) for config in configs
        ]
        schedule["schedule_updates"] = horizons[0]
        if len(set(horizons)) > 1:
            pairs = zip(configs, horizons, strict=True)
            grid = [config | {"schedule_updates": _horizon(config, n)} for config, n in pairs]
    return algo.replace(**schedule), env, grid, values


def _horizon(config: Mapping[str, Any], updates: int) -> float:
    return config.get("schedule_updates") or updates


def _applied_updates(algo: Algorithm, values: Mapping[str, Any]) -> int:
    num_envs, length = values["num_envs"], values["rollout_length"]
    length = algo.default_rollout_length(num_envs) if length is None else length
    rounds = -(-values["steps"] // (num_envs * length))
    return rounds * (values["workers"] if values["asynchronous"] else 1)
