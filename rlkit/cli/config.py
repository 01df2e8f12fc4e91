"""Reading a TOML config as people and their editors save it."""

import json
import os
import re
import tomllib

from rlkit.cli.axes import read_grids
from rlkit.cli.options import AXES, TABLES
from rlkit.cli.values import Values, by_name, entries, restored
from rlkit.errors import InputError

MAX_BYTES = 2**20
MAX_KEY_PARTS = 32

_PART = r"""(?:(?<![\w-])[\w-]++|"(?:[^"\\\n]|\\.){0,999}+"|'[^'\n]{0,999}+')"""
_DEEP_KEY = re.compile(rf"(?:{_PART}\s*+\.\s*+){{{MAX_KEY_PARTS}}}")


def read_config(path: str) -> Values:
    """A config's content, with its keys as Python spells them. Only its axes are converted yet."""
    try:
        config = by_name(tomllib.loads(_read_text(path)).items())
        for name in config.keys() & TABLES:
            config[name] = restored(by_name(entries(name, config[name])))
        for name in config.keys() & AXES.values():
            config[name] = read_grids(name, config[name])
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Settings look like steps = 1e6, "
            'max_kl = 0.01, network = "lstm" and tensorboard = true'
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"in {path}: {error}") from None
    return config


def _read_text(path: str) -> str:
    """The file's text, unless parsing it could take long."""
    with open(os.path.expanduser(path), "rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"it has more than {MAX_BYTES:,} bytes, which no config needs")
    text = content.decode(json.detect_encoding(content))
    text = text.replace("\xa0", " ")  # a no-break space, as a paste from a web page brings
    if _DEEP_KEY.search(text):  # tomllib's time and RAM grow with the square of its parts
        raise InputError(f"a dotted key has more than {MAX_KEY_PARTS} parts, which is the limit")
    return re.sub(r"\r\n?", "\n", text)
