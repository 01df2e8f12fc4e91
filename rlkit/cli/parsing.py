"""Flags from a table of options, and a parser whose errors are short."""

import argparse
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from rlkit.cli.values import convert, option_table, split
from rlkit.errors import InputError, suggest
from rlkit.hyperparameters import Setting

_PLACEHOLDERS = {
    "float": "X",
    "path": "PATH",
    **dict.fromkeys(("int", "ints", "seeds", "devices"), "N"),
}


def flag(name: str) -> str:
    """The flag of a setting."""
    return "--signal" if name == "signals" else "--" + name.replace("_", "-")


def env_options(given: dict[str, Any]) -> dict[str, Any]:
    """Take `--env-option` and `--wrapper` out of what a parser has read."""
    wrappers = [name for text in given.pop("wrapper") for name in split(text)]
    return option_table("--env-option", given.pop("env_option")) | (
        {"wrappers": wrappers} if wrappers else {}
    )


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
        self.options: dict[str, Setting] = {}
        self._negative_number_matcher = re.compile(r"-\.?\d")  # or -1e-3 would pass for a flag

    def add_options(self, title: str, options: Mapping[str, Setting]) -> None:
        """Add a flag for each option that has none yet."""
        group = self.add_argument_group(title)
        for name, option in options.items():
            if name in self.options:
                continue
            self.options[name] = option
            form: dict[str, Any] = {"metavar": _PLACEHOLDERS.get(option.kind, "NAME")}
            if option.kind == "bool":
                form = {"action": argparse.BooleanOptionalAction}
            elif option.kind in ("ints", "seeds"):
                form["nargs"] = "+"
            elif option.kind == "names":
                form["action"] = "append"
            group.add_argument(flag(name), dest=name, help=_help(option), **form)

    def add_table(self, name: str, text: str, metavar: str = "NAME=VALUE") -> None:
        """Add a flag that can be repeated."""
        self.add_argument(flag(name), action="append", default=[], metavar=metavar, help=text)

    def add_env_tables(self) -> None:
        """Add the flags that `env_options` reads."""
        self.add_table("env_option", "an argument of the environment")
        self.add_table("wrapper", "a Gymnasium wrapper, the innermost first", "MODULE:CLASS")

    def read(self, arguments: Sequence[str], defaults: bool = False) -> dict[str, Any]:
        """The converted arguments by name, with the options' defaults if asked."""
        arguments = [re.sub(r"^--[^=]+", lambda m: m[0].replace("_", "-"), a) for a in arguments]
        known = self._option_string_actions
        # First, since the value of an unknown flag would be taken for a positional argument.
        for word in arguments[: arguments.index("--") if "--" in arguments else None]:
            if re.match(r"--?[A-Za-z]", word) and (name := word.partition("=")[0]) not in known:
                near = suggest(flag(name.lstrip("-")), known)
                self.error(f"unknown flag {name}{near if near.endswith('?') else ''}")
        given = vars(self.parse_intermixed_args(arguments))
        for name, option in self.options.items():
            if name in given:
                gap = "," if option.kind == "names" else " "
                text = gap.join(given[name]) if isinstance(given[name], list) else given[name]
                called = f"{name} ({flag(name)})" if "_" in name else name
                given[name] = convert(called, text, option)
            elif defaults:
                given[name] = option.default
        return given

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")
