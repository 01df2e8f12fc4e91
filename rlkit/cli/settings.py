"""The settings of `train`, `sweep` and `tune`: flags over a config file over the task's preset."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rlkit.algorithms import ALGORITHMS, registered_name
from rlkit.cli import options
from rlkit.cli.axes import PAIR, Grid, read_grids, with_axes
from rlkit.cli.config import read_config
from rlkit.cli.parsing import Parser, flag
from rlkit.cli.trust import modules_named
from rlkit.cli.values import Values, convert, shown
from rlkit.errors import InputError, suggest
from rlkit.hyperparameters import CUSTOM, Setting
from rlkit.training import read_source

_DESCRIPTIONS = {
    "train": "Train, save, evaluate and draw the learning curve.",
    "sweep": "Train every combination in a grid with several seeds, and compare them.",
    "tune": "Search a space by successive halving, and train the winner on fresh seeds.",
}
# A config with all of these is a saved run's `settings.toml`.
_ALWAYS_SAVED = {
    *("steps", "num_envs", "rollout_length", "workers", "asynchronous", "gamma", "schedule"),
    *("network", "hidden", "head_scale", "initial_log_std", "estimate_q", "block_size"),
}


class Settings(NamedTuple):
    """What to train.

    Attributes:
        algorithm: A key of `ALGORITHMS`.
        env: An id.
        values: What the user set, by a flag or in the file, over the command's own defaults. It
            has both of `options.TABLES`, and any "grid" or "space" as a list of grids.
    """

    algorithm: str
    env: str
    values: Values


def read_settings(command: str, arguments: Sequence[str]) -> Settings:
    """The settings that a command's arguments and their config give."""
    flags = _parser(command, arguments).read(arguments)
    path = flags.pop("config", None)
    file = {} if path is None else read_config(path)
    given = _merged(command, flags, file)
    for name in PAIR:
        if name not in given:
            raise InputError(f"{name.upper()} is missing, as in `rlkit {command} trpo CartPole-v1`")
        given[name] = convert(name, given[name], Setting("name"))
    _check_file_suffices(given, flags, path)
    algorithm = registered_name(given.pop("algorithm"))
    env = given.pop("env")
    digest = given.pop("start_weights", None)
    values = options.defaults(options.OUTPUT | options.FINAL)
    values |= _converted(given, flags, path, command, algorithm)
    if digest and "start_from" not in flags:
        _check_source(values.get("start_from"), digest, path)
    if command in options.AXES:
        _choose_seeds(values, options.OWN[command]["seeds"].default, "seeds" in flags)
    if file.keys() >= _ALWAYS_SAVED:  # a key that it lacks is newer, and takes its default
        values["preset"] = {}
    return Settings(algorithm, env, values)


def _parser(command: str, arguments: Sequence[str]) -> Parser:
    order = "Flags override the config, which overrides the task's preset and then these defaults."
    parser = Parser(f"{command} ALGORITHM ENV", f"{_DESCRIPTIONS[command]} {order}")
    parser.add_options("configuration", options.CONFIG | options.TABLES | options.WRAPPERS)
    parser.add_options("training", options.SHARED | options.OWN[command] | options.OUTPUT)
    parser.add_options("logs", options.LOGS)
    parser.add_options("model", options.MODEL)
    # Every algorithm's flags parse, since a config may be what names the algorithm.
    algorithms = [word.lower() for word in arguments if word.lower() in ALGORITHMS]
    if not algorithms or {"-h", "--help"}.isdisjoint(arguments):
        algorithms = list(ALGORITHMS)
        parser.epilog = (
            f"A shared flag is listed once. `rlkit {command} ALGORITHM --help` has all of that "
            "algorithm's flags, with its own defaults."
        )
    for algorithm in algorithms:
        parser.add_options(algorithm, options.hyperparameters(algorithm))
    return parser


def _merged(command: str, flags: Values, file: Values) -> Values:
    """The flags over the config, entry by entry in the tables."""
    tables = {name: file.get(name, {}) | flags.get(name, {}) for name in options.TABLES}
    if command not in options.AXES:
        return file | flags | tables
    word = options.AXES[command]
    typed = _typed_axes(word, flags)
    grids = [with_axes(grid, typed) for grid in file.get(word, [{}])]
    # Where no algorithm or environment is named, the first on its axis stands for it.
    axes = grids[0] if len(grids) == 1 else {}
    firsts = {name: axes[name][0] for name in PAIR if axes.get(name)}
    for name in (firsts.keys() & flags.keys()) - typed.keys():
        if flags[name] not in axes[name]:
            raise InputError(
                f"the config has an axis {name}, which {flags[name]} is not on: leave that out, "
                f"or replace the axis with --{word} {name}={flags[name]}"
            )
    return file | firsts | flags | tables | {word: grids}


def _typed_axes(word: str, flags: Values) -> Grid:
    """Read the flags' axes in place. Several algorithms or environments for one are an axis too."""
    several = {name: flags.pop(name) for name in PAIR if "," in flags.get(name, "")}
    flags[word] = read_grids(word, several | flags.get(word, {}))
    return flags[word][0]


def _check_file_suffices(given: Values, flags: Values, path: str) -> None:
    """Raise if the config has to supply code, or what a saved run could not write down."""
    if given.get("start_from") == CUSTOM:
        raise InputError(f"the run of {path} began with weights that had no folder", "start_from")
    for name, value in given.items():
        if value == CUSTOM:
            raise InputError(f"the {name} of {path} was your own code, which no config can hold")
    trusted = modules_named(flags)
    for module in modules_named(given):
        if module not in trusted:
            raise InputError(
                f"{shown(module)} in {path} names a module, and rlkit imports nothing that a file "
                "names. If you trust it, give it on the command line: as ENV, by --wrapper, or on "
                "its axis"
            )


def _converted(given: Values, flags: Values, path: str, command: str, algorithm: str) -> Values:
    """Each value as its setting's kind. A message names the flag or the file that it came from."""
    known = options.SHARED | options.OWN[command] | options.OUTPUT | options.TABLES | options.MODEL
    known |= options.LOGS | options.hyperparameters(algorithm)
    known |= options.SEED  # a saved run's settings are a good start for a sweep too
    values = {}
    for name, value in given.items():
        called = flag(name) if name in flags else f"{shown(name)} in {path}"
        if name in known:
            values[name] = convert(called, value, known[name])
        elif owners := " and ".join(_owners(name)):
            raise InputError(f"{called} is a setting of {owners}, not of `{command} {algorithm}`")
        else:
            raise InputError(f"{called} is an unknown setting{suggest(name, known)}")
    misplaced = values["network_options"].keys() & known.keys()
    if misplaced:
        raise InputError(f"{min(misplaced)} is a setting of its own, not one of the network's")
    return values


def _owners(name: str) -> list[str]:
    """The algorithms and the commands that have a setting."""
    owners = [other for other in ALGORITHMS if name in options.hyperparameters(other)]
    return owners + [f"`rlkit {command}`" for command, own in options.OWN.items() if name in own]


def _check_source(folder: str | None, digest: Any, path: str) -> None:
    """Raise unless a config's `start_from` still has the weights whose digest the config holds."""
    source = read_source(folder)
    if source and source.describe()["weights"] != digest:
        raise InputError(
            f"{folder} no longer holds the weights that the run of {path} began with. To start "
            "from its present ones, name it with --start-from"
        )


def _choose_seeds(values: Values, default: int, are_typed: bool) -> None:
    """Set a sweep's `seeds`. If its config has a run's `seed`, a count begins at that one."""
    seeds = values.setdefault("seeds", default)
    first = values.pop("seed", 0)
    if first and isinstance(seeds, int):
        values["seeds"] = range(first, first + seeds)
    elif first and not are_typed:
        raise InputError("the config has both a seed and a list of seeds: remove one")
