"""Flags from a table of options, and a parser whose errors are short."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from rlkit.cli.options import Table, defaults
from rlkit.cli.values import Values, assignments, convert, option_table, split
from rlkit.errors import InputError, suggest
from rlkit.hyperparameters import Setting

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
    """One command's parser. It raises InputError, and leaves out the flags that were not given."""

    def __init__(self, command: str, usage: str, description: str) -> None:
        super().__init__(
            prog=f"rlkit {command}",
            usage=f"rlkit {command} {usage} [options]",
            description=description,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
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

    def read_converted(self, arguments: Sequence[str]) -> Values:
        """Like `read`, with each flag's value converted."""
        given = self.read(arguments)
        for name in given.keys() & self.options.keys():
            given[name] = convert(flag(name), given[name], self.options[name])
        return given

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def read_folder_command(
    command: str, description: str, options: Table, arguments: Sequence[str], several: bool = False
) -> Values:
    """Read a command on saved work: its "directory", and its converted flags over the defaults."""
    parser = Parser(command, "DIR..." if several else "DIR", description)
    parser.add_argument(
        "directory", nargs="+" if several else None, metavar="DIR", help="a folder of saved work"
    )
    parser.add_options(command, options)
    return defaults(options) | parser.read_converted(arguments)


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
