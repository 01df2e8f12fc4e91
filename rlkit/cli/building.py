"""From a command's settings to the arguments of `train`, `sweep` and `tune`."""

import contextlib
from collections.abc import Iterator
from typing import Any

from rlkit import envs, presets
from rlkit.cli.axes import Grid
from rlkit.cli.logs import read_table, take_columns
from rlkit.cli.settings import Settings
from rlkit.cli.trust import find_local_code
from rlkit.cli.values import Values, shown
from rlkit.errors import InputError
from rlkit.logs import is_table
from rlkit.training import expand_grid, read_source

# Few of Gymnasium's tasks check their arguments, so a wrong one may raise any of these.
_BAD_OPTION = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


@contextlib.contextmanager
def blaming(env_options: Values) -> Iterator[None]:
    """Take an error in building an environment for a mistake in the options that were given."""
    try:
        yield
    except _BAD_OPTION as error:
        if not env_options or isinstance(error, InputError):
            raise
        message = f"cannot build the environment with {shown(env_options)}: {error!r}"
        raise InputError(message) from error


def build(settings: Settings) -> tuple[Any, Values]:
    """The environment, and the keyword arguments for what the user has set."""
    find_local_code(settings.values | {"env": settings.env})
    arguments = library_arguments(settings.values)
    env_options = arguments.pop("env_options")
    columns = take_columns(arguments)
    table = None
    if is_table(settings.env) or (columns and "demonstrations" not in arguments):
        table = read_table(settings.env, columns, _action_space(arguments))
    with blaming(env_options):
        env = envs.make(table or settings.env, **env_options)
    if "demonstrations" in arguments:
        path = arguments["demonstrations"]
        arguments["demonstrations"] = read_table(path, columns, env.action_space)
    if arguments.get("rollout_length", 0) is None:  # the algorithm's, and not the preset's
        axes = [*arguments.get("grid", ()), *arguments.get("space", ())]
        if any("algorithm" in names or "env" in names for names in axes):
            raise InputError("with several algorithms or tasks, rollout_length must be a number")
        preset = presets.preset(settings.algorithm, settings.env, env)
        arguments.setdefault("preset", preset).pop("rollout_length", None)
    if "grid" in arguments:
        grids = [_with_env_options(grid, env_options) for grid in arguments["grid"]]
        arguments["grid"] = [config for grid in grids for config in expand_grid(grid, 1)[0]]
    if "space" in arguments:
        arguments["space"] = _with_env_options(arguments["space"][0], env_options) or None
    network_options = arguments.pop("network_options")
    return env, arguments | network_options


def _action_space(arguments: Values) -> Any:
    """The space that a table's actions must be read in, to suit the command's other arguments."""
    source = read_source(arguments.get("start_from"))
    if source:
        return source.action_space
    judge = arguments.get("evaluate_env")
    return judge and envs.make(judge).action_space


def library_arguments(values: Values) -> Values:
    """Flags by the library's names, less those that only the command reads."""
    arguments = {name: x for name, x in values.items() if name not in ("plot", "episodes")}
    if "scheduler" in arguments:
        arguments["executor"] = arguments.pop("scheduler")
    return arguments


def _with_env_options(grid: Grid, env_options: Values) -> Grid:
    """`--env-option` applies to every environment on an axis."""
    if "env" not in grid:
        return grid
    return grid | {f"env.{key}": grid.get(f"env.{key}", [x]) for key, x in env_options.items()}
