"""The project's own lint check finds what it is there for."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts/check_plain.py"
PACKED = """\
a = [b := 1]
a, b = f(), 2
for x in xs:
    raise ValueError(x)
for x in xs if a else ():
    pass
a = "s" * (n != 1)
vars(a)["b"] = 1
vars(a).update(b=1)
a = 1 if b else 2 if c else 3
f(**locals())
"""
PLAIN = "a, b = b, a\nif found := f():\n    a = [0] * n\n"


def findings(folder, **files):
    (folder / "package").mkdir()
    for name, text in {"__init__": "", **files}.items():
        (folder / "package" / f"{name}.py").write_text(text)
    command = [sys.executable, "-c", f"exec(open({str(SCRIPT)!r}).read())", "package"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == bool(result.stdout), result.stderr
    return result.stdout.splitlines()


def test_each_packed_statement_is_named_with_its_line(tmp_path):
    lines = [int(line.split(":")[1]) for line in findings(tmp_path, a=PACKED, b=PLAIN)]
    assert sorted(lines) == [1, 2, 3, 5, 7, 8, 9, 10, 11]


@pytest.mark.parametrize(("last", "count"), [("from package import a", 1), ("", 0)])
def test_a_circle_of_imports_is_found(last, count, tmp_path):
    assert len(findings(tmp_path, a="import package.b", b="import package.c", c=last)) == count
