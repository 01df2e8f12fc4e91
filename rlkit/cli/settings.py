"""The settings of `train`, `sweep` and `tune`: flags over a config file over the task's preset."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rlkit.algorithms import ALGORITHMS, registered_name
from rlkit.cli import options
from rlkit.cli.axes import PAIR, configs_of, read_axes
from rlkit.cli.config import TABLES, read_config
from rlkit.cli.parsing import Parser, env_options, flag
from rlkit.cli.values import assignments, convert, option_table, shown, split
from rlkit.envs import decoded, names_module
from rlkit.errors import InputError, suggest
from rlkit.hyperparameters import CUSTOM, Setting
from rlkit.training import read_source

_DESCRIPTIONS = {
    "train": "Train, save, evaluate and draw the learning curve.",
    "sweep": "Train every combination in a grid with several seeds, and compare them.",
    "tune": "Search a space by successive halving, and train the winner on fresh seeds.",
}
_OWN = {"train": options.RUN | options.FINAL, "sweep": options.SWEEP, "tune": options.TUNE}
_AXES = {"sweep": "grid", "tune": "space"}  # the flag, and the config's table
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
        chosen: What the user set, by a flag or in the file, with the tables "env_options" and
            "network_options".
        values: The same over every option's default. The preset comes between the two later.
        is_whole: The file is a saved run's `settings.toml`.
        grid: For `rlkit.sweep`, or the space for `rlkit.tune`.
    """

    algorithm: str
    env: str
    chosen: dict[str, Any]
    values: dict[str, Any]
    is_whole: bool
    grid: Any


def read_settings(command: str, arguments: Sequence[str]) -> Settings:
    """The settings that a command's arguments and their config give."""
    flags = _parser(command, arguments).read(arguments)
    path = flags.pop("config", None)
    file = {} if path is None else read_config(path)
    _check_source(file, path, is_replaced="start_from" in flags)
    word = _AXES.get(command, "grid")
    typed_axes = assignments(f"--{word}", flags.pop(word, []))
    if command in _AXES:
        for name in PAIR:
            typed_axes = _with_axis_of(name, flags, typed_axes)
            _name_from_axis(name, flags, file, typed_axes, word)
    algorithm = registered_name(_take_name("algorithm", flags, file, command, path))
    env = _take_name("env", flags, file, command, path)
    tables = {
        "env_options": env_options(flags),
        "network_options": option_table("--network-option", flags.pop("network_option")),
    }
    known = _options(command, algorithm)
    unknown = sorted(flags.keys() - known.keys())
    if unknown:
        raise InputError(f"{flag(unknown[0])} {_belongs(unknown[0], command, algorithm)}")
    try:
        grid = read_axes(file.pop(word, {}), algorithm, word) if command in _AXES else {}
        from_file = _file_values(file, command, algorithm)
    except ValueError as error:
        raise InputError(f"in {path}: {error}") from None
    _check_wrappers_trusted(from_file, grid, tables["env_options"], typed_axes, path)
    if typed_axes:
        grid = _with_typed_axes(grid, read_axes(typed_axes, algorithm, word, text=True), path)

    chosen = _chosen(from_file, flags, tables)
    values = {name: option.default for name, option in known.items()}
    if command in _AXES and "seed" in chosen:
        chosen |= _seeds_from(chosen.pop("seed"), (values | chosen)["seeds"], "seeds" in flags)
    is_whole = from_file.keys() >= _ALWAYS_SAVED
    return Settings(algorithm, env, chosen, values | chosen, is_whole, grid)


def _with_axis_of(name: str, flags: dict[str, Any], axes: dict[str, str]) -> dict[str, str]:
    """Several algorithms or environments in place of one are an axis."""
    if "," not in (flags[name] or ""):
        return axes
    axes = {name: flags[name]} | axes
    flags[name] = None
    return axes


def _name_from_axis(
    name: str, flags: dict[str, Any], file: dict[str, Any], axes: dict[str, str], word: str
) -> None:
    """Where no algorithm or environment is named, the first on its axis stands for it."""
    if name in axes:
        flags[name] = flags[name] or next(iter(split(axes[name])), None)
        return
    listed = file[word].get(name) if isinstance(file.get(word), dict) else None
    if not (isinstance(listed, list) and listed):
        return
    file.setdefault(name, listed[0])
    if flags[name] is not None and flags[name] not in listed:
        raise InputError(
            f"the config has an axis {name}, which {flags[name]} is not on: leave that out, or "
            f"replace the axis with --{word} {name}={flags[name]}"
        )


def _with_typed_axes(grid: Any, typed: dict[str, Any], path: str) -> dict[str, Any]:
    """A config's grid with the flags' axes. Algorithms and environments vary slowest."""
    if isinstance(grid, list):
        raise InputError(f"--grid cannot change the list of configurations in {path}")
    return {name: typed[name] for name in PAIR if name in typed} | grid | typed


def _check_wrappers_trusted(
    from_file: dict[str, Any], grid: Any, typed_options: Any, typed_axes: Any, path: str
) -> None:
    """A config's wrappers are code, so the command line must name them again."""
    saved = from_file.get("env_options", {}).get("wrappers")
    in_options = saved and "wrappers" not in typed_options
    on_an_axis = any("env.wrappers" in config for config in configs_of(grid))
    if in_options or (on_an_axis and "env.wrappers" not in typed_axes):
        raise InputError(
            f"{path} names wrappers, and rlkit imports nothing that a file names unless "
            "you trust it",
            "wrapper",
            ",".join(map(str, saved)) if isinstance(saved, list) else "",
        )


def _chosen(from_file: dict[str, Any], flags: dict[str, Any], tables: Any) -> dict[str, Any]:
    """The flags over the config, entry by entry in the two tables."""
    chosen = from_file | flags
    for table in TABLES:
        entries = from_file.get(table, {}) | tables[table]
        chosen[table] = {name: decoded(value) for name, value in entries.items()}
    return chosen


def _check_source(file: dict[str, Any], path: str, is_replaced: bool) -> None:
    """Raise unless a config's `start_from` has the weights whose digest it holds, and drop that."""
    digest = file.pop("start_weights", None)
    if is_replaced:
        file.pop("start_from", None)
    folder = file.get("start_from")
    if folder == CUSTOM:
        raise InputError(f"the run of {path} began with weights that had no folder", "start_from")
    names_folder = isinstance(folder, str) and folder != "none"
    source = read_source(folder) if digest and names_folder else None
    if source and source.describe()["weights"] != digest:
        raise InputError(
            f"{folder} no longer holds the weights that the run of {path} began with. To start "
            "from its present ones, name it with --start-from"
        )


def _seeds_from(first: int, seeds: Any, is_flag: bool) -> dict[str, Any]:
    """A sweep's `seeds`, where its config has a run's `seed`: a count begins at that one."""
    if not first or (is_flag and not isinstance(seeds, int)):
        return {}
    if not isinstance(seeds, int):
        raise InputError("the config has both a seed and a list of seeds: remove one")
    return {"seeds": range(first, first + seeds)}


def _options(command: str, algorithm: str) -> dict[str, Setting]:
    general = options.SHARED | _OWN[command] | options.OUTPUT | options.MODEL
    return general | options.hyperparameters(algorithm)


def _parser(command: str, arguments: Sequence[str]) -> Parser:
    order = "Flags override the config, which overrides the task's preset and then these defaults."
    parser = Parser(command, "ALGORITHM ENV", f"{_DESCRIPTIONS[command]} {order}")
    for name, text in (
        ("algorithm", ", ".join(ALGORITHMS)),
        ("env", "an id from `rlkit envs`, module:Id, module:Class or module:function"),
    ):
        parser.add_argument(name, nargs="?", default=None, metavar=name.upper(), help=text)
    parser.add_argument("--config", metavar="FILE", help="settings in TOML, ALGORITHM and ENV too")
    parser.add_env_tables()
    parser.add_table("network_option", "an argument of the network, such as depth=2")
    if command == "sweep":
        parser.add_table("grid", "an axis, such as max_kl=0.003,0.01", "NAME=A,B")
    if command == "tune":
        text = "a range, such as max_kl=0.001:0.1:log or lam=0.8:1, or a choice, such as epochs=2,4"
        parser.add_table("space", text, "NAME=LOW:HIGH")
    parser.add_options("training", options.SHARED | _OWN[command] | options.OUTPUT)
    parser.add_options("model", options.MODEL)
    # Every algorithm's flags parse, since a config may be what names the algorithm.
    named = [word.lower() for word in arguments if word.lower() in ALGORITHMS][:1]
    if named and not {"-h", "--help"}.isdisjoint(arguments):
        parser.add_options(named[0], options.hyperparameters(named[0]))
        return parser
    for index, algorithm in enumerate(dict.fromkeys([*named, *ALGORITHMS])):
        title = f"{algorithm}, beyond those above" if index else algorithm
        parser.add_options(title, options.hyperparameters(algorithm))
    parser.epilog = f"`rlkit {command} ALGORITHM --help` has that algorithm's flags and defaults."
    return parser


def _take_name(name: str, flags: dict, file: dict, command: str, path: str | None) -> str:
    """Take the "algorithm" or the "env" out of the flags and the file."""
    given = flags.pop(name)
    saved = file.pop(name, None)
    if given is None and saved is None:
        message = f"{name.upper()} is missing, as in `rlkit {command} trpo CartPole-v1`"
        near = [key for key in file if suggest(key, [name]).endswith("?")]
        if near:
            message += f"; in {path}, is {shown(near[0])} meant as {name!r}?"
        raise InputError(message)
    value = convert(name, saved if given is None else given, Setting("name"))
    if value == CUSTOM:
        raise InputError(f"the {name} of {path} was your own code, which no config can hold")
    if name == "env" and given is None and names_module(value):
        raise InputError(
            f"the environment {shown(value)} in {path} names a module, and rlkit imports "
            "nothing that a file names; if you trust it, give it as ENV on the command line"
        )
    return value


def _file_values(file: Mapping[str, Any], command: str, algorithm: str) -> dict[str, Any]:
    known = _options(command, algorithm)
    values = {}
    for name, value in file.items():
        if value == CUSTOM:
            raise InputError(f"{name} was your own code, which no config can hold")
        if name in TABLES:
            values[name] = value
        elif name in known:
            values[name] = convert(name, value, known[name])
        elif name == "seed":  # a run's saved settings are a good start for a sweep
            values[name] = convert(name, value, options.RUN[name])
        else:
            raise InputError(f"{shown(name)} {_belongs(name, command, algorithm)}")
    return values


def _belongs(name: str, command: str, algorithm: str) -> str:
    """The end of a message about a setting that is not one here."""
    if owners := [other for other in ALGORITHMS if name in options.hyperparameters(other)]:
        return f"is a setting of {' and '.join(owners)}, not of {algorithm}"
    if name in options.FINAL:
        return "is a setting of `rlkit train`"
    if name == "grid" or name in options.SWEEP:
        return "is a setting of `rlkit sweep`"
    if name == "space" or name in options.TUNE:
        return "is a setting of `rlkit tune`"
    known = [*_options(command, algorithm), *TABLES, "algorithm", "env"]
    return f"is an unknown setting{suggest(name, known)}"
