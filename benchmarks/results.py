"""Where benchmarks keep their results, and what they note about the machine."""

import importlib.metadata
import json
import os
import platform
import re
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"


def machine() -> dict[str, Any]:
    """The processor and the versions that a figure depends on."""
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    return {
        "processor": names[0] if names else platform.processor(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("jax", "flax", "gymnasium")},
    }


def remembered(name: str, key: dict[str, Any], measure: Callable[[], dict[str, Any]]) -> Any:
    """The line of a `.jsonl` file that has this `key`. If none has, it is measured and added."""
    path = RESULTS / f"{name}.jsonl"
    for row in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        if key.items() <= row.items():
            return row
    row = key | measure()
    with path.open("a") as file:
        print(json.dumps(row), file=file)
    print(row, flush=True)
    return row


def peak_memory() -> int:
    """The most bytes that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def save(name: str, content: dict[str, Any]) -> None:
    """Write `benchmarks/results/NAME.json`, a line for each entry."""
    entries = {"machine": machine(), **content}
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    (RESULTS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
