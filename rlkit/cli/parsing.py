"""Flags from a table of options, and a parser whose errors are short."""

import argparse
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from rlkit.cli.values import convert
from rlkit.errors import suggest

_PLACEHOLDERS = {"float": "X", "name": "NAME", "path": "PATH"}


class Option(NamedTuple):
    """One setting: its kind for `convert`, its help, its default, and whether it may be None."""

    kind: str
    help: str
    default: Any = None
    optional: bool = False

    def read(self, name: str, value: Any) -> Any:
        return convert(name, value, self.kind, self.optional)


def flag(name: str) -> str:
    """The flag of a setting."""
    return "--" + name.replace("_", "-")


class Parser(argparse.ArgumentParser):
    """One command's parser. It raises ValueError, and leaves out the flags that were not given."""

    def __init__(self, command: str, usage: str, description: str) -> None:
        super().__init__(
            prog=f"rlkit {command}",
            usage=f"rlkit {command} {usage} [options]",
            description=description,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        self.options: dict[str, Option] = {}
        self._negative_number_matcher = re.compile(r"-\.?\d")  # or -1e-3 would pass for a flag

    def add_options(self, title: str, options: Mapping[str, Option]) -> None:
        """Add a flag for each option that has none yet."""
        group = self.add_argument_group(title)
        for name, option in options.items():
            if name in self.options:
                continue
            self.options[name], default = option, option.default
            default = ",".join(map(str, default)) if isinstance(default, tuple) else default
            text = option.help + ("" if default is None else f" (default: {str(default).lower()})")
            form: dict[str, Any] = {"metavar": _PLACEHOLDERS.get(option.kind, "N")}
            if option.kind == "bool":
                form = {"action": argparse.BooleanOptionalAction}
            elif option.kind in ("ints", "seeds"):
                form["nargs"] = "+"
            group.add_argument(flag(name), help=text.replace("%", "%%"), **form)

    def add_table(self, name: str, text: str, metavar: str = "NAME=VALUE") -> None:
        """Add a flag that can be repeated."""
        self.add_argument(flag(name), action="append", default=[], metavar=metavar, help=text)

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
                value = " ".join(given[name]) if isinstance(given[name], list) else given[name]
                given[name] = option.read(f"{name} ({flag(name)})" if "_" in name else name, value)
            elif defaults:
                given[name] = option.default
        return given

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")
