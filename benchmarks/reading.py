"""The time and the RAM that reading a table takes, at one and at ten million rows.

Usage: python -m benchmarks.reading. Run nothing else meanwhile. Each reading has its own process.
"""

import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.results import ROOT, peak_memory, save
from rlkit import Dataset
from rlkit.descriptions.limits import LIMITS

COLUMNS = {"observations": ("price", "stored"), "actions": "power", "reward": "pay"}
COLUMNS |= {"episode": "day", "time": "hour"}


def write(path: Path, rows: int) -> None:
    """Shuffled rows of days with 24 hours."""
    generator = np.random.default_rng(0)
    day, hour = np.divmod(generator.permutation(rows), 24)
    names = "price", "stored", "power", "pay"
    frame = pd.DataFrame({name: generator.normal(0, 1000, rows).round(2) for name in names})
    frame = frame.assign(day=day, hour=hour)
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(pa.table(frame), path)
    else:
        frame.to_parquet(path)


def read(path: str) -> dict[str, float]:
    before = peak_memory()
    began = time.perf_counter()
    Dataset.from_table(path, **COLUMNS)
    seconds = time.perf_counter() - began
    return {"seconds": round(seconds, 2), "ram_mb": (peak_memory() - before) // 10**6}


def refusal_seconds(path: Path) -> float:
    with path.open("wb") as file:
        file.truncate(LIMITS["table bytes"] + 1)
    began = time.perf_counter()
    try:
        Dataset.from_table(path, **COLUMNS)
    except ValueError:
        return round(time.perf_counter() - began, 3)
    raise AssertionError("a file past the limit was read")


def main() -> None:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("csv", "parquet"):
            for rows in (10**6, 10**7):
                path = Path(folder, f"logs.{suffix}")
                # A process inherits its parent's peak, so this one must stay small.
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as writer:
                    writer.submit(write, path, rows).result()
                command = [sys.executable, "-m", "benchmarks.reading", str(path)]
                result = json.loads(subprocess.check_output(command, cwd=ROOT))
                size = path.stat().st_size // 10**6
                results.append({"format": suffix, "rows": rows, "file_mb": size} | result)
                print(results[-1], flush=True)
        refusal = refusal_seconds(Path(folder, "huge.csv"))
    save("reading", {"readings": results, "refusal_seconds": refusal})


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(read(sys.argv[1])))
    else:
        main()
