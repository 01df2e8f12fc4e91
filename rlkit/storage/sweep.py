"""`sweep.json`: a sweep's seeds, its configurations, and the record of each one's first run."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from rlkit import envs
from rlkit.storage.folder import RunFolder
from rlkit.storage.migrations import migrate_sweep
from rlkit.storage.record import Record, check_record, reading_json, write_json

# A space may be long, so the file lists each once, and a run has its index in that list.
_SPACES = ("observation_space", "action_space")


class SweepRecord(NamedTuple):
    """The content of `sweep.json`."""

    seeds: list[int]
    configs: list[dict[str, Any]]
    runs: list[Record]


def sweep_folder(directory: Any) -> RunFolder:
    """The folder of a sweep."""
    return RunFolder(directory, "sweep.json")


def run_directory(folder: RunFolder, config: int, seed: int) -> Path:
    """Where a sweep keeps a run, by its places in the configurations and the seeds."""
    return folder.path / "members" / f"{config}-{seed}"


def read_sweep(folder: RunFolder) -> SweepRecord:
    """A folder's `sweep.json` in today's format, with every part that a sweep needs."""
    with reading_json(folder, migrate_sweep) as content:
        configs = list(map(envs.redacted, content["configs"]))
        runs = content["runs"]
        if not content["seeds"] or not configs or len(configs) != len(runs):
            raise ValueError("it needs seeds, configurations, and a run for each of these")
        for run in runs:
            if "spaces" in content:
                run |= {name: content["spaces"][run[name]] for name in _SPACES}
            check_record(run)
        return SweepRecord(content["seeds"], configs, runs)


def write_sweep(folder: RunFolder, sweep: SweepRecord) -> None:
    """Write what `read_sweep` reads."""
    indices: dict[str, int] = {}
    runs = [
        run | {name: indices.setdefault(json.dumps(run[name]), len(indices)) for name in _SPACES}
        for run in sweep.runs
    ]
    write_json(folder, sweep._asdict() | {"runs": runs, "spaces": list(map(json.loads, indices))})
