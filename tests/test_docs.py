"""Every example in the README, the manual and the docstrings runs."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import rlkit

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


MANUAL = [pytest.param(page, marks=pytest.mark.integration) for page in PAGES[1:] if blocks(page)]


@pytest.mark.slow
@pytest.mark.parametrize("page", [PAGES[0], *MANUAL], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, code in enumerate(blocks(page)):
        exec(compile(code, f"{page.name}, example {number}", "exec"), namespace)
    if page.name == "README.md":
        assert namespace["run"].history["episode_return"][:2].mean() < 50
        assert namespace["run"].evaluate().mean() >= 475


def test_the_docstring_examples_give_what_they_show():
    names = [module.name for module in pkgutil.walk_packages(rlkit.__path__, "rlkit.")]
    names = [name for name in names if not name.endswith(("__main__", "_suite"))]
    outcomes = {name: doctest.testmod(importlib.import_module(name)) for name in names}
    assert sum(outcome.attempted for outcome in outcomes.values()) > 30
    assert [name for name, outcome in outcomes.items() if outcome.failed] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}
