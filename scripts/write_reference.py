"""Write docs/reference/settings.md from the settings that the code declares.

Usage: python -m scripts.write_reference
"""

import collections
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks.tables import table
from rlkit.algorithms import ALGORITHMS
from rlkit.cli import options
from rlkit.hyperparameters import Setting
from rlkit.training import OPTIONS

PAGE = Path(__file__).parents[1] / "docs/reference/settings.md"
INTRODUCTION = """\
# Settings

`make tables` writes this page from the code. A setting is a keyword of `rlkit.train`, a key of a
config, and with hyphens a flag: `max_kl` is `--max-kl`. The word "none" is `None` in Python."""

Table = Mapping[str, Setting]


def shown(default: Any) -> str:
    if default is None or default == ():
        return "none"
    return f"`{default:,}`".replace(",", "_") if type(default) is int else f"`{default}`"


def meaning(setting: Setting) -> str:
    choices = ", ".join(f"`{choice}`" for choice in setting.choices)
    return f"{setting.help}: {choices}" if choices else setting.help


def listed(settings: Table) -> str:
    rows = ([f"`{name}`", shown(x.default), meaning(x)] for name, x in settings.items())
    return table("Setting | Default | Meaning", rows)


def usual_settings(algorithms: Mapping[str, Table]) -> dict[str, Setting]:
    """Those that every algorithm has, each with its commonest default and meaning."""
    usual = {}
    for name in next(iter(algorithms.values())):
        versions = [own.get(name) for own in algorithms.values()]
        present = [x for x in versions if x is not None]
        if len(present) == len(versions):
            counts = collections.Counter(map(summary, present))
            usual[name] = max(present, key=lambda x: counts[summary(x)])
    return usual


def summary(setting: Setting) -> tuple[str, str]:
    return shown(setting.default), meaning(setting)


def sections() -> Iterator[str]:
    by_class = {kind: name for name, kind in ALGORITHMS.items()}
    algorithms = {kind.__name__: options.hyperparameters(name) for kind, name in by_class.items()}
    usual = usual_settings(algorithms)
    yield INTRODUCTION
    yield "## Training"
    yield "[Runs](runs.md) explains these. In Python, a run without `out` saves nothing."
    yield listed({"seed": OPTIONS["seed"]} | options.SHARED)
    yield "Without `steps` and `num_envs`, a run takes those of its algorithm."
    sizes = ([x.__name__, f"{x.default_steps:,}", str(x.default_num_envs)] for x in by_class)
    yield table("Algorithm | `steps` | `num_envs`", sizes)
    yield "## The model"
    yield "These are the defaults of `actor_critic`. [Networks](networks.md) has more settings."
    yield listed(options.MODEL)
    yield "## Every algorithm"
    yield "An algorithm's own table repeats one of these only where it differs."
    yield listed(usual)
    for name, own in algorithms.items():
        shared = {key for key in usual if summary(own[key]) == summary(usual[key])}
        yield f"## {name}"
        yield listed({key: x for key, x in own.items() if key not in shared})


def page() -> str:
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
