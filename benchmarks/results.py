"""Where benchmarks keep their results, and what they note about the machine."""

import importlib.metadata
import json
import os
import platform
import re
import resource
import sys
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


def peak_memory() -> int:
    """The most bytes that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def save(name: str, content: dict[str, Any]) -> None:
    """Write `benchmarks/results/NAME.json`, a line for each entry."""
    entries = {"machine": machine(), **content}
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    (RESULTS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
