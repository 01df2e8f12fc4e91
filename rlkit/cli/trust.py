"""The user's own code, which the command line may name and a file may not."""

import os
import sys
from typing import Any

from rlkit import envs
from rlkit.cli.values import Values


def modules_named(given: Values) -> list[Any]:
    """The environments and the wrappers among a command's settings that have to be imported."""
    ids = [given.get("env", ""), given.get("evaluate_env", "")]
    wrappers = [given.get("env_options", {}).get("wrappers")]
    for grid in given.get("grid", []) + given.get("space", []):
        ids += grid.get("env", [])
        wrappers += grid.get("env.wrappers", [])
    return [*filter(envs.names_module, ids), *filter(None, wrappers)]


def find_local_code(given: Values) -> None:
    """If a command's settings name a module, let it be found in the current folder too."""
    if modules_named(given) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def trusting_flags(env_options: Values) -> list[str]:
    """The flags for the environment's options that rlkit takes from no file."""
    words = []
    for name, value in env_options.items():
        if name == "wrappers":
            words += ["--wrapper", ",".join(value)]
        elif envs.redacted({name: value}) != {name: value}:
            words += ["--env-option", f"{name}=..."]
        elif envs.may_name_code(value):
            words += ["--env-option", f"{name}={value!r}"]
    return words
