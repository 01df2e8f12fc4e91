"""`sweep.json`: a sweep's seeds, its configurations, and the record of each one's first run."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from rlkit import envs, storage
from rlkit.storage import record as records
from rlkit.storage.migrations import migrate_sweep
from rlkit.storage.record import Record

_SPACES = ("observation_space", "action_space")


class SweepRecord(NamedTuple):
    """The content of `sweep.json`."""

    seeds: list[int]
    configs: list[dict[str, Any]]
    runs: list[Record]


def sweep_folder(directory: Any) -> storage.RunFolder:
    """The folder of a sweep."""
    return storage.RunFolder(directory, "sweep.json")


def run_directory(folder: storage.RunFolder, config: int, seed: int) -> Path:
    """Where a sweep keeps a run, by its places in the configurations and the seeds."""
    return folder.path / "members" / f"{config}-{seed}"


def read_sweep(folder: storage.RunFolder) -> SweepRecord:
    """A folder's `sweep.json` in today's format, with every part that a sweep needs."""
    content = folder.read_record()
    with records.damage_named(folder.record_path):
        content = migrate_sweep(content, content["format"])
        configs = [envs.redacted(config) for config in content["configs"]]
        runs = [with_spaces(run, content.get("spaces", [])) for run in content["runs"]]
        if not content["seeds"] or not configs or len(configs) != len(runs):
            raise ValueError("it needs seeds, configurations, and a run for each of these")
        for run in runs:
            records.check_record(run)
    return SweepRecord(content["seeds"], configs, runs)


def write_sweep(folder: storage.RunFolder, sweep: SweepRecord) -> None:
    """Write what `read_sweep` reads."""
    runs, spaces = without_spaces(sweep.runs)
    folder.write_record(sweep._asdict() | {"runs": runs, "spaces": spaces})


def without_spaces(runs: Iterable[Record]) -> tuple[list[Record], list[Any]]:
    """The records with each space as its place in a list, and that list. A space may be long."""
    places: dict[str, int] = {}
    shortened = [
        run | {name: places.setdefault(json.dumps(run[name]), len(places)) for name in _SPACES}
        for run in runs
    ]
    return shortened, list(map(json.loads, places))


def with_spaces(run: Record, spaces: list[Any]) -> Record:
    """One of the records that `without_spaces` gave, whole again."""
    return run | {name: spaces[run[name]] for name in _SPACES if isinstance(run[name], int)}
