"""Reading a TOML config as people and their editors save it."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from rlkit.cli.values import key_name, restored, shown
from rlkit.errors import InputError

MAX_BYTES = 2**20
MAX_KEY_PARTS = 32
TABLES = ("env_options", "network_options")

_PART = r"""(?:(?<![\w-])[\w-]++|"(?:[^"\\\n]|\\.){0,999}+"|'[^'\n]{0,999}+')"""
_DEEP_KEY = re.compile(rf"(?:{_PART}\s*+\.\s*+){{{MAX_KEY_PARTS}}}")


def read_config(path: str) -> dict[str, Any]:
    """A config's content, with its keys as Python spells them. Values are not converted yet."""
    with open(os.path.expanduser(path), "rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise InputError(f"it has more than {MAX_BYTES:,} bytes, which no config needs")
        return _tidied(_parsed(_decoded(content)))
    except RecursionError:
        raise InputError(f"in {path}: its values are nested too deeply") from None
    except ValueError as error:
        raise InputError(f"in {path}: {error}") from None


def _decoded(content: bytes) -> str:
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not {error.encoding.upper()}; save it as UTF-8") from None
    text = text.replace("\xa0", " ")  # a no-break space, as a paste from a web page brings
    return re.sub(r"\r\n?", "\n", text)


def _parsed(text: str) -> dict[str, Any]:
    if _DEEP_KEY.search(text):  # tomllib's time and RAM grow with the square of its parts
        raise InputError(f"a dotted key has more than {MAX_KEY_PARTS} parts, which is the limit")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise InputError(
            f"not valid TOML: {error}: {shown(line.strip())}. Settings look like steps = 1e6, "
            'max_kl = 0.01, network = "lstm" and tensorboard = true'
        ) from None


def _tidied(content: dict[str, Any]) -> dict[str, Any]:
    config = _renamed(content.items())
    for name in config.keys() & TABLES:
        config[name] = restored(_renamed(_table(name, config[name]).items()))
    if isinstance(grid := config.get("grid"), list):
        config["grid"] = [_dotted(_table("each entry of grid", entry)) for entry in grid]
    elif grid is not None:
        config["grid"] = _dotted(_table("grid", grid))
    if "space" in config:
        config["space"] = _dotted(_table("space", config["space"]))
    return config


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table, got {shown(value)}")
    return value


def _dotted(grid: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads the key `model.hidden` as a table in a table."""
    pairs: list[tuple[str, Any]] = []
    for key, value in grid.items():
        nested = key in ("model", "env") and isinstance(value, dict)
        pairs += [(f"{key}.{name}", x) for name, x in value.items()] if nested else [(key, value)]
    return _renamed(pairs)


def _renamed(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    renamed = {}
    for key, value in pairs:
        if key_name(key) in renamed:
            raise InputError(f"{key_name(key)} is set twice")
        renamed[key_name(key)] = value
    return renamed
