"""What is public: the command uses nothing else, and importing it changes nothing."""

import ast
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def resolve(path):
    return pkgutil.resolve_name(path)


def public_names(root):
    """What the page of the API makes public: the `__all__` of its modules, and its lone names."""
    paths = re.findall(r"^::: (\S+)$", (root / "docs/reference/api.md").read_text(), re.MULTILINE)
    for path in [*paths, "rlkit"]:
        names = resolve(path).__all__ if inspect.ismodule(resolve(path)) else [""]
        yield from (f"{path}.{name}".rstrip(".") for name in names)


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
