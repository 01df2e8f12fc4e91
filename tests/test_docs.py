"""Every example in the README, the manual and the docstrings runs."""

import doctest
import functools
import importlib
import pkgutil
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import rlkit
from benchmarks import tables
from rlkit.envs.registry import SUITES
from scripts import write_reference
from tests.test_public_api import public_names

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RECIPES = ROOT / "docs/reference/recipes.md"
GUIDE = ROOT / "docs/your-own-task.md"
DEPLOYING = ROOT / "docs/reference/deploying.md"
ALGORITHMS = ROOT / "docs/your-own-algorithm.md"
TESTED_APART = RECIPES, GUIDE, DEPLOYING, ALGORITHMS


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def save_files(page):
    """Write the files that a page tells its reader to save."""
    told = r"Save it as `(\w+\.py)`\.\n\n```python\n(.*?)^```$"
    for name, code in re.findall(told, page.read_text(), re.DOTALL | re.MULTILINE):
        Path(name).write_text(code)


def run_examples(*pages):
    namespace = {"__name__": "__main__"}
    for page in pages:
        save_files(page)
        for number, code in enumerate(blocks(page)):
            exec(compile(code, f"{page.name}, example {number}", "exec"), namespace)
    return namespace


def ddpg_text():
    (text,) = (code for code in blocks(ALGORITHMS) if "class DDPG" in code)
    return text


def run_ddpg():
    """The run that the manual's DDPG makes, from that example alone."""
    namespace = {"__name__": "__main__"}
    exec(compile(ddpg_text(), f"{ALGORITHMS.name}, DDPG", "exec"), namespace)
    return namespace["run"]


def rlkit_names(text):
    """The full names of what a text imports from rlkit, or reads from it."""
    imported = re.findall(r"^from (rlkit\S*) import (.*)$", text, re.MULTILINE)
    used = {f"{module}.{name}" for module, names in imported for name in names.split(", ")}
    return used | set(re.findall(r"\brlkit\.\w+(?=[()])", text))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture
def short_runs(monkeypatch):
    """Training stops after a few updates, however many steps an example asks for."""

    def shortened(call):
        return lambda *given, steps, **named: call(*given, steps=min(steps, 4096), **named)

    for name in ("train", "sweep", "tune"):
        monkeypatch.setattr(rlkit, name, shortened(getattr(rlkit, name)))


@pytest.fixture
def one_model(monkeypatch):
    """The name "a2c" stands for the model that sweeps.md builds, so they share one program."""
    monkeypatch.setattr(rlkit.A3C, "model_defaults", {"hidden": (16,)})
    monkeypatch.setattr(rlkit.presets, "preset", lambda *_: {})


SAVINGS = {
    "README.md": "short_runs",
    "constraints.md": "short_runs",
    "goals.md": "short_runs",
    "logs.md": "short_runs",
    "many-runs.md": "short_runs",
    "off-policy.md": "short_runs",
    "several-agents.md": "short_runs",
    "structured-actions.md": "short_runs",
    "sweeps.md": "one_model",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page) and page not in TESTED_APART],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_run_in_order(page, request):
    if page.name in SAVINGS:
        request.getfixturevalue(SAVINGS[page.name])
    assert run_examples(page).keys() - {"__name__", "__builtins__"}


@pytest.mark.learning
def test_the_readmes_examples_learn():
    made = run_examples(PAGES[0])
    assert made["run"].history["episode_return"][:2].mean() < 50
    assert made["run"].evaluate().mean() >= 475
    assert made["sweep"].best() != {"max_kl": 0.003}
    assert made["logits"].argsort().tolist() == [0, 2, 1] and 0 < made["info"].kl <= 0.01


def test_the_recipes_are_short_and_use_public_names():
    _, auxiliary, intrinsic, *_ = blocks(RECIPES)
    assert len(auxiliary.splitlines()) <= 15 and len(intrinsic.splitlines()) <= 25
    used = rlkit_names("".join(blocks(RECIPES)))
    assert used and used <= set(public_names(ROOT))


@pytest.mark.learning
def test_the_recipes_do_what_they_say():
    made = run_examples(RECIPES)
    errors = made["predictive"].history["prediction_error"]
    assert errors[-1] < errors[0] / 2
    curious, plain = made["curious"], made["curious"].algo.replace(bonus=0)
    assert curious.history["surprise"][-1] < curious.history["surprise"][1] / 2
    without, rewarded = (
        rlkit.train(algo, curious.env, steps=2048, progress=False) for algo in (plain, curious.algo)
    )
    assert without.history["episode_return"] == rewarded.history["episode_return"]  # it stays raw
    assert without.state.return_normalizer.mean < rewarded.state.return_normalizer.mean
    first_layers = (
        made["asymmetric"].state.params[name]["layers_0"] for name in ("policy", "value")
    )
    assert [layer["Linear_0"]["kernel"].shape[0] for layer in first_layers] == [2, 4]
    assert np.isnan(made["step"].value).all() and np.isfinite(made["step"].log_prob).all()


def test_the_manuals_ddpg_is_short_and_public():
    text = ddpg_text()
    assert len(text.splitlines()) < 60 and not re.search(r"\._|\.extra\b", text)
    assert rlkit_names(text) <= set(public_names(ROOT))


@pytest.mark.learning
def test_the_manuals_ddpg_learns():
    assert run_ddpg().evaluate().mean() > -500  # a random policy gets about -1,200


@pytest.mark.slow
@pytest.mark.usefixtures("short_runs")
def test_the_manuals_algorithms_run_and_its_ddpg_sweeps_and_resumes():
    run = run_examples(ALGORITHMS)["run"]
    assert {"value_loss", "policy_loss", "q_mean"} <= set(run.history)

    train = functools.partial(rlkit.train, run.algo, run.env, progress=False)
    whole = train(steps=1_280)
    train(steps=1_152, out="ddpg")
    resumed = train(steps=1_280, out="ddpg", resume=True)
    jax.tree.map(np.testing.assert_array_equal, resumed.state, whole.state)

    grid = {"noise": [0.1, 0.5]}
    sweep = rlkit.sweep(run.algo, run.env, grid, seeds=1, steps=1_280, progress=False)
    usual = sweep.run(0, 0)
    noisier = sweep.run(1, 0)
    np.testing.assert_allclose(usual.history["value_loss"], whole.history["value_loss"], rtol=0.05)
    assert noisier.history["value_loss"][-1] != usual.history["value_loss"][-1]


@pytest.mark.slow
def test_the_docstring_examples_give_what_they_show():
    names = [module.name for module in pkgutil.walk_packages(rlkit.__path__, "rlkit.")]
    names = [name for name in names if not name.endswith(("__main__", *SUITES))]
    outcomes = {name: doctest.testmod(importlib.import_module(name)) for name in names}
    assert sum(outcome.attempted for outcome in outcomes.values()) > 30
    assert [name for name, outcome in outcomes.items() if outcome.failed] == []


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_the_tables_show_the_saved_results(page):
    text = page.read_text(encoding="utf-8")
    assert "<!-- table: " in text and tables.filled(page) == text, "run make tables"


@pytest.mark.parametrize("group", tables.GROUPS)
def test_every_case_is_measured_with_todays_settings(group):
    assert [case for case, _ in tables.measured(group)] == tables.GROUPS[group]


def test_the_page_of_settings_shows_todays():
    assert write_reference.PAGE.read_text("utf-8") == write_reference.page(), "run make tables"


def test_the_readme_and_the_first_page_list_every_page():
    readme, index = PAGES[0].read_text(), (ROOT / "docs/index.md").read_text()
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", readme))
    listed |= set(re.findall(r"\]\(reference/([\w-]+\.md)\)", index))
    assert listed == {page.name for page in PAGES[1:]}


def test_the_pythons_that_are_claimed_are_those_that_the_package_is_tried_on():
    readme, project, makefile = (
        (ROOT / name).read_text() for name in ("README.md", "pyproject.toml", "Makefile")
    )
    claimed = re.findall(r"Python :: (3\.\d+)", project)
    assert {"3.13", "3.14"} <= set(claimed)
    assert re.findall(r"3\.\d+", re.search(r"check_package\.sh all.*", makefile)[0]) == claimed
    assert f"Python {claimed[0]} to {claimed[-1]}" in readme
