"""Flags from a table of options, and a parser whose errors are short."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from rlkit.algorithms import ALGORITHMS
from rlkit.cli.options import Table, defaults
from rlkit.cli.values import Values, assignments, convert, option_table, split
from rlkit.errors import InputError, suggest
from rlkit.hyperparameters import Setting

# Each positional argument, by its word in a usage line: its name, its `nargs` and its help.
_POSITIONALS: dict[str, tuple[str, Any, str]] = {
    "ALGORITHM": ("algorithm", "?", ", ".join(ALGORITHMS)),
    "ENV": (
        "env",
        "?",
        "an id from `rlkit envs`, module:Id, module:Class, module:function, or a table",
    ),
    "DIR": ("directory", None, "a folder of saved work"),
    "DIR...": ("directories", "+", "folders of saved work"),
    "LOGS": ("table", None, "a CSV or a Parquet file"),
    "[TEXT]": ("text", "?", "only those with this"),
}
_SINGULAR = ("signals", "wrappers", "env_options", "network_options")
# By a setting's kind, what argparse is told of its flag.
_FORMS: dict[str, Any] = {
    "bool": {"action": argparse.BooleanOptionalAction},
    "float": {"metavar": "X"},
    "path": {"metavar": "PATH"},
    "names": {"metavar": "NAME", "action": "append"},
    "int": {"metavar": "N"},
    "devices": {"metavar": "N"},
    "ints": {"metavar": "N", "nargs": "+"},
    "seeds": {"metavar": "N", "nargs": "+"},
    "options": {"metavar": "NAME=VALUE", "action": "append"},
    "axes": {"metavar": "NAME=VALUES", "action": "append"},
}


def flag(name: str) -> str:
    """The flag of a setting. One that is repeated for each entry has the singular."""
    if name in _SINGULAR:
        name = name.removesuffix("s")
    return "--" + name.replace("_", "-")


class Parser(argparse.ArgumentParser):
    """One command's parser. It raises InputError, and leaves out the flags that were not given.

    Args:
        usage: The command with its positional arguments, such as "estimate DIR LOGS".
        description: For `--help`.
    """

    def __init__(self, usage: str, description: str) -> None:
        command, *positionals = usage.split()
        super().__init__(
            prog=f"rlkit {command}",
            usage=f"rlkit {usage} [options]",
            description=description,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        for word in positionals:
            name, count, text = _POSITIONALS[word]
            self.add_argument(name, nargs=count, metavar=word.strip("[.]"), help=text)
        self.options: Table = {}

    def add_options(self, title: str, options: Table) -> None:
        """Add a flag for each option that has none yet."""
        group = self.add_argument_group(title)
        for name, option in options.items():
            if name not in self.options:
                self.options[name] = option
                form = _FORMS.get(option.kind, {"metavar": "NAME"})
                group.add_argument(flag(name), dest=name, help=_help(option), **form)

    def read(self, arguments: Sequence[str]) -> Values:
        """The arguments as a config holds them: by name, in tables, and yet to be converted."""
        found, others = self.parse_known_intermixed_args(_respelled(arguments))
        if others:
            name = others[0].partition("=")[0]
            near = suggest(flag(name.lstrip("-")), map(flag, self.options))
            self.error(f"unknown argument {name}{near if near.endswith('?') else ''}")
        given = vars(found)
        for name, option in self.options.items():
            if isinstance(given.get(name), list):
                given[name] = _gathered(name, option.kind, given[name])
        if "wrappers" in given:
            given.setdefault("env_options", {})["wrappers"] = split(given.pop("wrappers"))
        return given

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def read_command(usage: str, description: str, options: Table, arguments: Sequence[str]) -> Values:
    """Read a command that takes no config: its converted flags over the defaults, and the rest."""
    parser = Parser(usage, description)
    parser.add_options("settings", options)
    given = parser.read(arguments)
    for name in given.keys() & options.keys():
        given[name] = convert(flag(name), given[name], options[name])
    return defaults(options) | given


def _help(option: Setting) -> str:
    """An option's line in `--help`, with its choices and its default."""
    text = option.help
    if option.choices:
        text += f": {', '.join(option.choices)}"
    default = option.default
    if isinstance(default, tuple):
        default = ",".join(map(str, default)) or None
    if default is not None:
        text += f" (default: {str(default).lower()})"
    return text.replace("%", "%%")  # argparse formats it


def _respelled(arguments: Sequence[str]) -> list[str]:
    """The arguments as argparse needs them. It knows no `--max_kl`, and takes -1e-3 for a flag."""
    words: list[str] = []
    for word in arguments:
        if words and re.fullmatch(r"--[\w-]+ -\.?\d.*", f"{words[-1]} {word}"):
            words[-1] += f"={word}"
        else:
            words.append(re.sub(r"^--[^=]+", lambda name: name[0].replace("_", "-"), word))
    return words


def _gathered(name: str, kind: str, words: list[str]) -> Any:
    """One value from the several words of a flag."""
    if kind == "options":
        return option_table(flag(name), words)
    if kind == "axes":
        return assignments(flag(name), words)
    return ",".join(words) if kind == "names" else " ".join(words)
