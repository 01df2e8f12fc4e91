"""The manual's commands and configs, each page in order and with few steps."""

import re
import shlex
from pathlib import Path

import pytest

from rlkit.cli import main
from tests.test_docs import GUIDE, PAGES, save_files, short_runs  # noqa: F401 (a fixture)

pytestmark = pytest.mark.suite

BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
STEPS = {"train": "4096", "sweep": "4096", "tune": "4096", "resume": "8192"}


def has_commands(page):
    found = BLOCK.findall(page.read_text())
    return any(language == "sh" and re.search("(?m)^rlkit ", code) for language, code in found)


def commands(language, text):
    """The arguments of each `rlkit` command in a block. A config stands for one that reads it."""
    if language == "toml":
        Path("config.toml").write_text(text)
        return [["sweep" if "[grid]" in text else "train", "--config", "config.toml"]]
    lines = text.replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("rlkit ")]


def shortened(words):
    if "--steps" in words:
        place = words.index("--steps")
        words = words[:place] + words[place + 2 :]
    return [*words, "--steps", STEPS[words[0]]] if words[0] in STEPS else words


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if has_commands(page) and page != GUIDE],
    ids=lambda page: page.name,
)
def test_a_pages_commands_succeed(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    save_files(GUIDE)
    save_files(page)

    namespace = {"__name__": "__main__"}
    statuses = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, namespace)
            continue
        for words in commands(language, code):
            statuses[shlex.join(words)] = main(shortened(words))
    assert statuses and statuses == dict.fromkeys(statuses, 0)
