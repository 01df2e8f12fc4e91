"""A setting's value, from a flag's text or from TOML. Both go through the same conversions."""

import ast
import contextlib
import re
from collections.abc import Iterable
from typing import Any

from rlkit.envs import decoded, redacted
from rlkit.errors import InputError
from rlkit.hyperparameters import Setting

Values = dict[str, Any]  # by the names of their settings

_WORDS = {"true": True, "false": False, "none": None}
_FLAG_WORDS = {"yes": True, "on": True, "no": False, "off": False}
_WHOLE = Setting("int")
# No number of a list begins with 0 and a digit, as the rest of 1,024 or of 0,01 does.
_ONE_NUMBER = r"(?<![^\s,(\[x-])\d+,0\d"
_ONE_WIDTH = r"^\s*[12],\d{3}\s*$"  # such as 1,500


def convert(name: str, value: Any, setting: Setting) -> Any:
    """Read `value` as the setting's kind, and check it as the library would.

    Example:
        >>> convert("steps", "1e6", Setting("int")), convert("hidden", "64,32", Setting("ints"))
        (1000000, (64, 32))
    """
    if setting.optional and str(value).strip().lower() == "none":
        return None
    return setting.check(name, _READERS.get(setting.kind, _text)(name, value))


def shown(value: Any) -> str:
    """A value for a message, without its secrets, and cut if it is long."""
    text = repr(redacted({"": value})[""])
    return text if len(text) <= 80 else f"{text[:77]}..."


def _scalar(name: str, value: Any) -> Any:
    """A number or a boolean, or else text for a later check to judge."""
    scalar = literal(value) if isinstance(value, str) else value
    return scalar if isinstance(scalar, int | float) else shown(value).strip("'")


def _flag(name: str, value: Any) -> Any:
    return _FLAG_WORDS.get(str(value).strip().lower(), _scalar(name, value))


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{name} must be text, got {shown(value)}")
    return value


def _names(name: str, value: Any) -> tuple[str, ...]:
    parts = split(value) if isinstance(value, str) else value
    return tuple(_text(name, part) for part in (parts if isinstance(parts, list) else [parts]))


def _ints(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str):
        _check_commas(value, _ONE_NUMBER)
        value = re.findall(r"[^\s,x]+", value.strip().strip("[]()"))
    parts = value if isinstance(value, list | tuple) else [value]
    return tuple(convert(f"each of {name}", part, _WHOLE) for part in parts)


def _widths(name: str, value: Any) -> tuple[int, ...]:
    _check_commas(str(value), _ONE_WIDTH)
    return _ints(name, value)


def _check_commas(text: str, ambiguous: str) -> None:
    if re.search(ambiguous, text):
        raise InputError(
            f"{shown(text)} could be one number or several: write a number without commas, as in "
            "1024 or 0.01, and a list with spaces after them"
        )


def _seeds(name: str, value: Any) -> int | list[int]:
    seeds = _ints(name, value)
    is_list = len(seeds) != 1 or "," in str(value) or "[" in str(value)
    return list(seeds) if is_list else seeds[0]


_READERS = {
    "float": _scalar,
    "int": _scalar,
    "bool": _flag,
    "names": _names,
    "ints": _widths,
    "seeds": _seeds,
    "devices": _scalar,
    "options": lambda _, table: {name: decoded(value) for name, value in table.items()},
    "axes": lambda _, grids: grids,  # they are converted before the algorithm is known
}


def literal(text: str) -> Any:
    """The value of an option whose type is unknown: a number, a list, a word, or else the text."""
    if (word := text.strip().lower()) in _WORDS:
        return _WORDS[word]
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    if word.startswith(("[", "(", "{", "'", '"')):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return restored(ast.literal_eval(text.strip()))
        if word[0] + word[-1] in ("[]", "()"):  # a shell has taken the items' quotes
            return list(map(literal, split(text.strip()[1:-1])))
    return text


def restored(value: Any) -> Any:
    """`value` with None for "none", as a saved run writes it, and lists, which a run can save."""
    if isinstance(value, dict):
        return {name: restored(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(restored, value))
    return None if value == "none" else value


def split(text: str) -> list[str]:
    """The parts between the commas that no bracket encloses."""
    _check_commas(text, _ONE_NUMBER)
    parts = []
    depth = start = 0
    for index, mark in enumerate(f"{text},"):
        depth += (mark in "[({") - (mark in "])}")
        if (mark == "," and depth <= 0) or index == len(text):
            parts.append(text[start:index].strip())
            start = index + 1
    return [part for part in parts if part]


def key_name(key: str) -> str:
    """A key as Python spells it: `max-kl` is `max_kl`."""
    return key.strip().replace("-", "_")


def by_name(pairs: Iterable[tuple[str, Any]]) -> Values:
    """A dict of the pairs, with their keys as Python spells them. None may come twice."""
    values = {}
    for key, value in pairs:
        name = key_name(key)
        if name in values:
            raise InputError(f"{name} is set twice")
        values[name] = value
    return values


def entries(name: str, table: Any) -> Iterable[tuple[str, Any]]:
    """The keys and values of what has to be a table in a config."""
    if not isinstance(table, dict):
        raise InputError(f"{name} must be a table, got {shown(table)}")
    return table.items()


def assignments(flag: str, texts: list[str]) -> Values:
    """The text after each `NAME=` of a flag that can be repeated."""
    pairs = []
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{flag} takes NAME=VALUE, got {shown(text)}")
        pairs.append((key, value))
    return by_name(pairs)


def option_table(flag: str, texts: list[str]) -> Values:
    """The options that a repeated flag such as `--env-option` gives."""
    return {name: _option(name, text) for name, text in assignments(flag, texts).items()}


def _option(name: str, text: str) -> Any:
    """A secret stays text even if it looks like a number, since 0123 is not the password 123."""
    value = literal(text)
    is_secret_number = isinstance(value, int | float) and redacted({name: value}) != {name: value}
    return text if is_secret_number else value
