"""`sweep.json`: a sweep's seeds, its configurations, and the record of each one's first run."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlkit import envs, storage
from rlkit.algorithms import Algorithm
from rlkit.hyperparameters import check_count
from rlkit.storage import record as records
from rlkit.storage.migrations import migrate_sweep
from rlkit.storage.record import Record
from rlkit.training.keys import check_seed

_SPACES = ("observation_space", "action_space")


class SweepRecord(NamedTuple):
    """The content of `sweep.json`."""

    seeds: list[int]
    configs: list[dict[str, Any]]
    runs: list[Record]


def sweep_folder(directory: Any) -> storage.RunFolder:
    """The folder of a sweep."""
    return storage.RunFolder(directory, "sweep.json")


def search_folder(directory: Any) -> storage.RunFolder:
    """The folder of a search."""
    return storage.RunFolder(directory, "tune.json")


def run_directory(folder: storage.RunFolder, config: int, seed: int) -> Path:
    """Where a sweep keeps a run, by its places in the configurations and the seeds."""
    return folder.path / "members" / f"{config}-{seed}"


def read_sweep(folder: storage.RunFolder) -> SweepRecord:
    """A folder's `sweep.json` in today's format, with every part that a sweep needs."""
    content = folder.read_record()
    with records.damage_named(folder.record_path):
        content = migrate_sweep(content, content["format"])
        seeds, configs = (
            list(map(check_seed, content["seeds"])),
            [envs.redacted(config) for config in content["configs"]],
        )
        if not seeds or not configs or len(configs) != len(content["runs"]):
            raise ValueError("it needs seeds, configurations, and a run for each of these")
        runs = [with_spaces(run, content.get("spaces", [])) for run in content["runs"]]
        for run in runs:
            check_count("rollout_length", records.check_record(run).rollout_length)
    return SweepRecord(seeds, configs, runs)


def open_sweep(
    folder: storage.RunFolder, given: SweepRecord, algos: Sequence[Algorithm], resume: bool
) -> None:
    """Write `sweep.json`, unless the folder holds anything but this sweep, or a shorter one."""
    if resume and folder.record_path.exists():
        saved = read_sweep(folder)
        filled = list(map(records.comparable, saved.runs, given.runs, algos))
        steps = [
            [x["training"]["steps"] for x in pair]
            for pair in zip(saved.runs, given.runs, strict=False)
        ]
        was, now = max(steps, key=lambda pair: pair[0] - pair[1])  # they may only grow
        if any(before < after for before, after in steps):
            filled = list(map(records.with_length_of, filled, given.runs))
        old = _identity(saved._replace(runs=filled), max(was, now))
        records.check_same(old, _identity(given, now), str(folder.path))
        records.check_evaluated_alike(saved.runs[0], given.runs[0], str(folder.path))
    else:
        folder.check_unused()
    runs, spaces = without_spaces(given.runs)
    folder.write_record(given._asdict() | {"runs": runs, "spaces": spaces})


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


def _identity(sweep: SweepRecord, steps: int) -> Record:
    runs = {str(index): records.identity(run) for index, run in enumerate(sweep.runs)}
    # Format 1 listed a schedule's span among a configuration's keys; the runs hold it too.
    configs = [
        {k: x for k, x in config.items() if k != "schedule_updates"} for config in sweep.configs
    ]
    source = (sweep.runs[0].get("started_from") or {}).get("weights")
    return {
        "seeds": sweep.seeds,
        "configs": configs,
        "runs": runs,
        "steps": steps,
        "start_from": source,
    }
