"""From a command's settings to the arguments of `train`, `sweep` and `tune`."""

import contextlib
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rlkit import envs, presets
from rlkit.cli.axes import configs_of
from rlkit.cli.settings import Settings
from rlkit.cli.values import shown
from rlkit.errors import InputError

# Few of Gymnasium's tasks check their arguments, so a wrong one may raise any of these.
_BAD_OPTION = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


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
    except _BAD_OPTION as error:
        if not given or isinstance(error, InputError):
            raise
        raise InputError(f"cannot build the environment with {shown(given)}: {error!r}") from error


def build(settings: Settings) -> tuple[Any, dict[str, Any]]:
    """The environment, and the keyword arguments for what the user has set."""
    arguments = dict(settings.chosen)
    env_options = arguments.pop("env_options")
    network_options = arguments.pop("network_options")
    with building_env(settings.env, env_options):
        env = envs.make(settings.env, **env_options)
    misplaced = sorted(network_options.keys() & settings.values.keys())
    if misplaced:
        raise InputError(
            f"{misplaced[0]} is a setting of its own, not one of the network's options"
        )
    if settings.is_whole:  # a key that a saved run's settings lack is newer, and takes its default
        arguments["preset"] = {}
    elif arguments.get("rollout_length", 0) is None:  # the algorithm's, and not the preset's
        preset = presets.preset(settings.algorithm, settings.env, env)
        arguments["preset"] = {name: x for name, x in preset.items() if name != "rollout_length"}
    return env, library_arguments(arguments) | network_options


def library_arguments(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Flags by the library's names, less those that only the command reads."""
    arguments = {name: x for name, x in flags.items() if name not in ("plot", "episodes")}
    if "scheduler" in arguments:
        arguments["executor"] = arguments.pop("scheduler")
    return arguments


def build_grid(settings: Settings) -> Any:
    """The grid or the space. `--env-option` applies to every environment on its axis."""
    is_list = isinstance(settings.grid, list)
    env_options = settings.chosen["env_options"]
    fixed = {f"env.{name}": x if is_list else [x] for name, x in env_options.items()}
    configs = []
    for config in configs_of(settings.grid):
        names = [config.get("env")] if is_list else config.get("env", [None])
        option_names = [key.removeprefix("env.") for key in config]
        for name in names:
            find_local_code(name, option_names)
        missing = {key: x for key, x in fixed.items() if "env" in config and key not in config}
        configs.append(config | missing)
    return configs if is_list else configs[0]
