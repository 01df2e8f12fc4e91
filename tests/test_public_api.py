"""A released name, argument or flag never disappears.

`public_api.txt` lists them. Run this file as a script to add new ones to it.
"""

import contextlib
import dataclasses
import importlib
import inspect
import io
import re
import subprocess
import sys
from pathlib import Path

from rlkit.cli import main
from rlkit.report import plot_histories

LISTED = Path(__file__).with_name("public_api.txt")
MODULES = ["", ".algorithms", ".distributions", ".envs", ".errors", ".masking", ".networks"]
MODULES += [".normalization", ".optim", ".presets", ".returns", ".training"]
COMMANDS = ["evaluate", "resume", "plot", "record", "envs"]
COMMANDS += [f"{c} {a}" for c in ("train", "sweep") for a in ("trpo", "ppo", "a3c", "replay-a3c")]


def arguments(name, function):
    """Each argument, with its position if it has one, and again if it may be left out."""
    with contextlib.suppress(ValueError, TypeError):
        for position, p in enumerate(inspect.signature(function).parameters.values()):
            yield f"{name}({p.name})"
            if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
                yield f"{name}({p.name}@{position})"
            if p.default is not p.empty:
                yield f"{name}({p.name}=)"


def members(name, value):
    yield name
    if callable(value) and not (inspect.isclass(value) and issubclass(value, int)):
        yield from arguments(name, value)
    if not inspect.isclass(value):
        return
    if dataclasses.is_dataclass(value):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
    for owner in (c for c in value.__mro__ if c.__module__.startswith("rlkit")):
        for attribute in (a for a in vars(owner) if not a.startswith("_")):
            if attribute in ("name", "parent", "scope"):  # Flax's
                continue
            yield f"{name}.{attribute}"
            if callable(method := getattr(value, attribute, None)):
                yield from arguments(f"{name}.{attribute}", method)


def present():
    found, seen = set(members("rlkit.report.plot_histories", plot_histories)), set()
    for module in (importlib.import_module(f"rlkit{suffix}") for suffix in MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found |= {path} if id(value) in seen else set(members(path, value))
            seen.add(id(value))
    for command in COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            main([*command.split(), "--help"])
        flags = re.findall(r"(?:^  |, )(--[a-z][a-z-]*[a-z])", text.getvalue(), re.MULTILINE)
        found |= {f"rlkit {command} {flag}" for flag in flags}
    return found


def test_nothing_public_has_disappeared():
    listed = set(LISTED.read_text().splitlines())
    assert {"rlkit.train(steps)", "rlkit train trpo --max-kl"} <= listed
    assert sorted(listed - present()) == []


def test_importing_changes_no_setting_starts_no_backend_and_needs_no_unix_module():
    script = """
import sys
for name in ("fcntl", "pwd", "grp", "resource", "termios", "tty", "pty"):
    sys.modules.setdefault(name, None)
import rlkit
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
for name in rlkit.__all__:
    getattr(rlkit, name)
assert {name: jax.config.values[name] for name in before} == before
assert not jax._src.xla_bridge.backends_are_initialized()
assert not {"matplotlib", "pandas", "mujoco"} & set(sys.modules)
"""
    # psutil picks its own platform's modules, which it finds on that platform.
    subprocess.run([sys.executable, "-c", f"import psutil, subprocess\n{script}"], check=True)


if __name__ == "__main__":
    earlier = set(LISTED.read_text().splitlines()) if LISTED.exists() else set()
    LISTED.write_text("".join(f"{line}\n" for line in sorted(earlier | present())))
