"""From settings to the arguments of `train` and `sweep`."""

import contextlib
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rlkit import envs, presets
from rlkit.cli.axes import PAIR
from rlkit.cli.settings import Settings
from rlkit.cli.values import shown
from rlkit.errors import InputError


def find_local_code(name: str | None, given: Collection[str]) -> None:
    """A module that the environment's name or its options name may be in the current folder."""
    names_code = "wrappers" in given or (name and envs.names_module(name))
    if names_code and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


@contextlib.contextmanager
def building_env(name: str | None, given: Mapping[str, Any]) -> Iterator[None]:
    """Around making the environment that a user named."""
    find_local_code(name, given)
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


def build(settings: Settings) -> tuple[Any, dict[str, Any]]:
    """The environment, and the arguments of `train` or `sweep` for what the user has set."""
    chosen = dict(settings.chosen)
    env_options, network_options = chosen.pop("env_options"), chosen.pop("network_options")
    with building_env(settings.env, env_options):
        env = envs.make(settings.env, **env_options)
    for name in network_options.keys() & settings.values.keys():
        raise InputError(f"{name} is a setting of its own, not one of the network's options")
    preset = presets.preset(settings.algorithm, envs.describe(env)["id"] or settings.env, env)
    # A saved run's settings are whole: a key that they lack is newer, and takes its default.
    kept = (
        {}
        if settings.is_whole
        else {k: x for k, x in preset.items() if chosen.get(k, x) is not None}
    )
    arguments = {name: x for name, x in chosen.items() if name not in ("plot", "episodes")}
    if "scheduler" in arguments:
        arguments["executor"] = arguments.pop("scheduler")
    # With several algorithms or tasks, each pair has a preset of its own.
    varies = any(name in config for config in configs_of(settings.grid) for name in PAIR)
    preset_argument = None if varies and not settings.is_whole else kept
    return env, arguments | network_options | {"preset": preset_argument}


def configs_of(grid: Any) -> list[dict[str, Any]]:
    """A list of configurations as it is, and a grid as a list of one."""
    return grid if isinstance(grid, list) else [grid]


def build_grid(settings: Settings) -> Any:
    """The grid or the space. `--env-option` applies to every environment on its axis."""
    configs, is_list = configs_of(settings.grid), isinstance(settings.grid, list)
    fixed = {f"env.{k}": x if is_list else [x] for k, x in settings.chosen["env_options"].items()}
    for config in configs:
        for name in [config.get("env")] if is_list else config.get("env", [None]):
            find_local_code(name, ["wrappers"] * ("env.wrappers" in config))
    configs = [config | (fixed | config) if "env" in config else config for config in configs]
    return configs if is_list else configs[0]
