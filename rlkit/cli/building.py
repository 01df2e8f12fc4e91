"""From settings, or from a saved folder, to the arguments of `train` and `sweep`."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from rlkit import envs, presets, storage
from rlkit.algorithms import Algorithm
from rlkit.cli import options
from rlkit.cli.settings import Settings
from rlkit.cli.values import option_table, shown
from rlkit.envs.registry import names_module
from rlkit.errors import CheckpointError
from rlkit.hyperparameters import check_count
from rlkit.networks import actor_critic
from rlkit.training import records
from rlkit.training.grid import expand


def make_env(name: str, env_options: Mapping[str, Any]) -> Any:
    """The environment that a user named. A `module:Id` may be in the current folder."""
    if names_module(name) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return _with_options(name, env_options)


def _with_options(env: Any, env_options: Mapping[str, Any]) -> Any:
    env_options = dict(env_options)
    if isinstance(limit := env_options.get("max_episode_steps"), float):  # such as 1e3
        env_options["max_episode_steps"] = check_count("max_episode_steps", limit)
    try:
        return envs.make(env, **env_options)
    except (LookupError, AssertionError, AttributeError, ArithmeticError) as error:
        if not env_options:
            raise
        # Few of Gymnasium's tasks check their arguments.
        raise ValueError(f"cannot build {env} with {shown(env_options)}: {error!r}") from error


def saved_env(description: Mapping[str, Any], given: Mapping[str, Any]) -> Any:
    """A saved run's environment, as `--env` replaces it and `--env-option` changes it."""
    changes = option_table("--env-option", given["env_option"])
    if given["env"] is not None:
        return make_env(given["env"], changes)
    return _with_options(envs.from_description(description), changes)


def build(settings: Settings) -> tuple[Algorithm, Any, Any, dict[str, Any]]:
    """The algorithm, the environment, the grid, and the options with what follows from others."""
    values, grid = dict(settings.values), settings.grid
    env = make_env(settings.env, values["env_options"])
    for name in values["network_options"].keys() & options.MODEL.keys():
        raise ValueError(f"{name} is a setting of its own, not one of the network's options")
    recipe = {name: values[name] for name in options.MODEL} | values["network_options"]
    model = actor_critic(env.observation_space, env.action_space, **recipe)
    fields = {name: values[name] for name in options.hyperparameters(settings.algorithm)}
    schedule = {name: fields.pop(name) for name in ("schedule", "schedule_updates")}
    algo = records.ALGORITHMS[settings.algorithm](model, **fields)

    configs = expand(grid, 1)[0]
    members = [values | config for config in configs]
    sizes = {check_count("num_envs", member["num_envs"]) for member in members}
    if "workers" not in settings.chosen:
        even = envs.is_compiled(env) and values["asynchronous"]
        fitting = range(min(values["workers"], *sizes), 0, -1)
        values["workers"] = next(n for n in fitting if not (even and any(x % n for x in sizes)))

    scheduled = any(member["schedule"] != "constant" for member in members)
    if schedule["schedule_updates"] is None and (scheduled or schedule["schedule"] != "constant"):
        steps = check_count("steps", values["steps"])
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
    size = num_envs * check_count("rollout_length", length)
    rounds = -(-check_count("steps", values["steps"]) // size)
    return rounds * (check_count("workers", values["workers"]) if values["asynchronous"] else 1)


def is_sweep(directory: str) -> bool:
    """Whether a folder holds a sweep."""
    return storage.RunFolder(directory, "sweep.json").record_path.exists()


def read_sweep(directory: str) -> dict[str, Any]:
    """A folder's `sweep.json`, with every part that a sweep needs."""
    folder = storage.RunFolder(directory, "sweep.json")
    record = folder.read_record()
    try:
        record["configs"], record["seeds"] = expand(record["configs"], list(record["seeds"]))
        check_count("steps", record["steps"])
        record["runs"] = [record["runs"][str(i)] for i in range(len(record["configs"]))]
        for run in record["runs"]:
            records.identity({**run, "training": run})
            for name in ("num_envs", "rollout_length"):
                check_count(name, run[name])
    except (KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"{folder.record_path} is damaged: {error!r}") from error
    return record
