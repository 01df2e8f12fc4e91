"""A released name, argument, default or flag never changes.

`public_api.txt` has one signature a line. At a release, add the new ones by running this file as
a script. The saved runs pin the history's columns and the checkpoints' names.
"""

import ast
import contextlib
import dataclasses
import enum
import functools
import inspect
import io
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import rlkit
from rlkit.algorithms import ALGORITHMS
from rlkit.cli import main

ROOT = Path(__file__).parents[1]
LISTED = Path(__file__).with_name("public_api.txt")
COMMANDS = ["evaluate", "resume", "plot", "record", "export", "envs"]
COMMANDS += [f"{c} {a}" for c in ("train", "sweep", "tune") for a in ALGORITHMS]
CORRECTED = {"--fps=30"}  # a video plays at the task's own speed, and at 30 if it names none
# These default to None, which stands for a name's preset, and else for the released default.
BY_PRESET = {
    f"rlkit.training.{name}": {"num_envs", "workers", "asynchronous"}
    for name in ("train", "sweep", "train_scan")
}
FLAX = ("name", "parent", "scope")


def resolve(path):
    return functools.reduce(getattr, path.split(".")[1:], rlkit)


def public_names(root):
    """What `docs/api.md` makes public: the `__all__` of its modules, and its lone names."""
    paths = re.findall(r"^::: (\S+)$", (root / "docs/api.md").read_text(), re.MULTILINE)
    for path in [*paths, "rlkit"]:
        names = resolve(path).__all__ if inspect.ismodule(resolve(path)) else [""]
        yield from (f"{path}.{name}".rstrip(".") for name in names)


class Shown(str):
    __repr__ = str.__str__


def signature(value):
    """As source code, with defaults and without annotations; empty for what is not called."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, enum.Enum)):
        return ""
    with contextlib.suppress(ValueError):
        parameters = []
        for p in inspect.signature(value).parameters.values():
            default = p.default
            if default is not p.empty and (callable(default) or repr(default).startswith("<")):
                default = Shown(getattr(default, "__name__", "..."))
            if p.name != "self" and not (p.name in FLAX and hasattr(value, "scope")):
                parameters.append(p.replace(annotation=p.empty, default=default))
        return str(inspect.Signature(parameters))
    return ""


def flags(command):
    with (
        contextlib.redirect_stdout(io.StringIO()) as text,
        mock.patch.dict(os.environ, COLUMNS="999"),
    ):
        main([*command.split(), "--help"])
    for entry in re.split(r"\n(?=  -)", text.getvalue())[1:]:
        default = re.search(r"\(default: (\S+)\)", entry)
        for flag in re.findall(r"(?:^  |, )(--[a-z-]+)", entry.splitlines()[0]):
            yield f"{flag}={default[1]}" if default and not flag.startswith("--no-") else flag


def lines(root):
    values = {path: resolve(path) for path in public_names(root)}
    homes = {id(value): path for path, value in reversed(values.items())}
    for path, value in values.items():
        yield path + signature(value) if homes[id(value)] == path else path
        if not inspect.isclass(value) or homes[id(value)] != path:
            continue
        fields = (
            [x.name for x in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        owners = [x for x in value.__mro__ if x.__module__.startswith("rlkit")]
        names = {name for x in owners if x is value or id(x) not in homes for name in vars(x)}
        for name in sorted(names - {*FLAX, *fields, *getattr(value, "_fields", ())}):
            if isinstance(member := getattr(value, name), enum.Enum):
                yield f"{path}.{name} = {member.value}"
            elif not name.startswith("_"):
                yield f"{path}.{name}{signature(member)}"
    yield from (" ".join(["rlkit", command, *flags(command)]) for command in COMMANDS)


def parameters(text):
    """Name -> its position or None, and its default's source or None."""
    found = ast.parse(f"def f{text}: ...").body[0].args
    placed = [*found.posonlyargs, *found.args]
    defaults = [None] * (len(placed) - len(found.defaults)) + found.defaults + found.kw_defaults
    return {
        p.arg: (index if index < len(placed) else None, default and ast.unparse(default))
        for index, (p, default) in enumerate(zip(placed + found.kwonlyargs, defaults, strict=True))
    } | {mark: (None, "") for mark, p in (("*", found.vararg), ("**", found.kwarg)) if p}


def breaks(released, now):
    """The arguments by which a call that suits the one signature may not suit the other."""
    old, new = parameters(released), parameters(now)
    changed = [
        name
        for name, (place, default) in old.items()
        if name not in new
        or place not in (None, new[name][0])
        or default not in (None, new[name][1])
    ]
    return changed + [name for name in new if name not in old and new[name][1] is None]


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ("(a, b=1, d=3, *, c=2, **more)", []),
        ("(a, b=2, *, c=2)", ["b"]),
        ("(a, *, b=1, c=2)", ["b"]),
        ("(a, b=1)", ["c"]),
        ("(a, b=1, *, c=2, d)", ["d"]),
    ],
)
def test_the_check_tells_an_addition_from_a_break(now, expected):
    assert breaks("(a, b=1, *, c=2)", now) == expected


def test_everything_released_is_called_as_it_was():
    listed, public = LISTED.read_text().splitlines(), set(public_names(ROOT))
    assert any(
        line.startswith("rlkit.training.train(algo, env, *, steps, seed=0") for line in listed
    )
    for line in listed:
        if line.startswith("rlkit "):
            command, *released = line.removeprefix("rlkit ").split(" --")
            assert {f"--{flag}" for flag in released} - CORRECTED <= set(flags(command)), command
            continue
        path, rest = re.fullmatch(r"([\w.]+)(.*)", line).groups()
        assert {path, path.rpartition(".")[0]} & public, path
        if rest.startswith(" = "):
            assert resolve(path) == int(rest[3:]), path
        elif rest:
            assert set(breaks(rest, signature(resolve(path)))) <= BY_PRESET.get(path, set()), path
        else:
            resolve(path)


def test_the_command_uses_public_names_alone():
    public = {*public_names(ROOT), "rlkit.__version__"}
    for file in (ROOT / "rlkit/cli").glob("*.py"):
        nodes, used = list(ast.walk(ast.parse(file.read_text()))), {}
        for node in (x for x in nodes if isinstance(x, ast.ImportFrom)):
            if re.match(r"rlkit(?!\.cli)", node.module):
                used |= {x.name: f"{node.module}.{x.name}" for x in node.names}
        for node in (x for x in nodes if isinstance(x, ast.Attribute)):
            path = used.get(getattr(node.value, "id", None))
            if path and inspect.ismodule(resolve(path)):
                used[node] = f"{path}.{node.attr}"
        assert set(used.values()) <= public, file.name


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
    root = Path(rlkit.__file__).parents[1]
    every = dict.fromkeys([*LISTED.read_text().splitlines(), *lines(root)])
    LISTED.write_text("".join(f"{line}\n" for line in every))
