"""A setting's value, from a flag's text or from TOML. Both go through the same conversions."""

import ast
import contextlib
import math
import re
from typing import Any

_WORDS = {"true": True, "false": False, "none": None}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def convert(name: str, value: Any, kind: str, optional: bool = False) -> Any:
    """`value` as a `kind`, or a ValueError that names the setting.

    Example:
        >>> convert("steps", "1e6", "int"), convert("hidden", "64,32", "ints")
        (1000000, (64, 32))
    """
    if optional and (value is None or (isinstance(value, str) and literal(value) is None)):
        return None
    reader, wanted = _KINDS[kind]
    try:
        return reader(value)
    except (ValueError, TypeError, KeyError, OverflowError):
        wanted += ', or "none"' * optional
        raise ValueError(f"{name} must be {wanted}, got {shown(value)}") from None


def shown(value: Any) -> str:
    """A value for a message, cut if it is long."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _float(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError
    return number


def _int(value: Any) -> int:
    if not (number := _float(value)).is_integer() or abs(number) >= 2**53:
        raise ValueError
    return int(number)


def _bool(value: Any) -> bool:
    return _BOOLEANS[str(value).strip().lower()]


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError
    return value


def _ints(value: Any) -> tuple[int, ...]:
    if isinstance(value, str):
        value = re.findall(r"[^\s,x]+", value.strip().strip("[]()"))
    return tuple(map(_int, value if isinstance(value, list | tuple) else [value]))


def _seeds(value: Any) -> int | list[int]:
    seeds = _ints(value)
    is_list = isinstance(value, list) or len(seeds) != 1 or "," in str(value) or "[" in str(value)
    return list(seeds) if is_list else seeds[0]


_KINDS: dict[str, tuple[Any, str]] = {
    "float": (_float, "a finite number such as 0.01"),
    "int": (_int, "a whole number such as 64 or 1e6"),
    "bool": (_bool, "true or false"),
    "name": (lambda value: _text(value).strip(), "a name"),
    "path": (_text, "a path"),
    "ints": (_ints, "whole numbers such as 64,64"),
    "seeds": (_seeds, "a count, or a list such as 1,2,3"),
    "devices": (lambda value: value if value == "all" else _int(value), 'a count or "all"'),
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
    parts, depth, start = [], 0, 0
    for index, mark in enumerate(f"{text},"):
        depth += (mark in "[({") - (mark in "])}")
        if (mark == "," and depth <= 0) or index == len(text):
            parts.append(text[start:index].strip())
            start = index + 1
    return [part for part in parts if part]


def key_name(key: str) -> str:
    """A key as Python spells it: `max-kl` is `max_kl`."""
    return key.strip().replace("-", "_")


def assignments(flag: str, texts: list[str]) -> dict[str, str]:
    """The text after each `NAME=` of a flag that can be repeated."""
    found = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise ValueError(f"{flag} takes NAME=VALUE, got {shown(text)}")
        if key_name(key) in found:
            raise ValueError(f"{flag} sets {key_name(key)} twice")
        found[key_name(key)] = value
    return found


def option_table(flag: str, texts: list[str]) -> dict[str, Any]:
    """The options that a repeated flag such as `--env-option` gives."""
    return {name: literal(text) for name, text in assignments(flag, texts).items()}
