"""Saved runs and sweeps, drawn together."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rlkit import report, storage
from rlkit.errors import InputError
from rlkit.storage import record as records
from rlkit.storage.search import search_folder
from rlkit.training.identity import identity, read_run_record
from rlkit.training.options import Options
from rlkit.training.run import PathLike, load_history
from rlkit.training.sweeps.result import Member, Sweep
from rlkit.training.sweeps.saved import is_sweep, load_sweep, read_members, read_sweep_record


class _Group(NamedTuple):
    """Runs that differ only by seed.

    Attributes:
        pair: Their algorithm and their environment.
        members: By their seeds.
    """

    folder: str
    pair: tuple[str, str]
    settings: dict[str, Any]
    members: dict[int, Member]

    def can_take(self, other: "_Group") -> bool:
        """Whether the other's runs are further seeds of these."""
        is_alike = (self.pair, self.settings) == (other.pair, other.settings)
        return is_alike and self.members.keys().isdisjoint(other.members)


def plot_saved(
    directories: Sequence[PathLike],
    metric: str | Sequence[str] = "episode_return",
    *,
    against: str | None = None,
    ax: Any = None,
    path: Any = None,
) -> Any:
    """Draw saved runs and sweeps as of their last checkpoints, and return the figure.

    Runs that differ only by seed make one curve with its interval, and each task gets a panel.
    The other arguments are those of `Sweep.plot`.
    """
    if len(directories) == 1 and is_sweep(directories[0]):
        return load_sweep(directories[0]).plot(metric, against=against, ax=ax, path=path)
    groups: list[_Group] = []
    for new in (group for directory in directories for group in _groups_in(directory)):
        if known := next((group for group in groups if group.can_take(new)), None):
            known.members.update(new.members)
        else:
            groups.append(new)
    configs = [{"algorithm": _label(x, groups), "env": x.pair[1]} for x in groups]
    width = max(len(group.members) for group in groups)
    members = [[*x.members.values(), *[Member()] * (width - len(x.members))] for x in groups]
    sweep = Sweep(configs, range(width), members)
    if metric == "episode_return" and against is None and ax is None:
        metric = [metric, *sweep.costs]
    return sweep.plot(metric, against=against, ax=ax, path=path)


def _groups_in(directory: PathLike) -> Iterator[_Group]:
    if search_folder(directory).record_path.exists():
        raise InputError(f"{directory} holds a search: name its folder test, or those in trials")
    if not is_sweep(directory):
        record = read_run_record(storage.RunFolder(directory))
        history = load_history(directory)
        if len(history["step"]) < Options.of_record(record).updates:
            # A curve ends with its shortest run, so one that is cut short gets its own.
            record["training"]["steps"] = int(history["step"].max(initial=1))
        yield _group(directory, record, {record["training"]["seed"]: Member(history, "finished")})
        return
    saved = read_sweep_record(directory)
    for index, record in enumerate(saved.runs):
        members = read_members(directory, saved, index)
        yield _group(directory, record, dict(zip(saved.seeds, members, strict=True)))


def _group(directory: PathLike, record: records.Record, members: dict[int, Member]) -> _Group:
    flat = records.flat_settings(record)
    shaping = {*identity(record), "steps"}
    ignored = {"seed", "algorithm", "env", *(record["training"].keys() - shaping)}
    settings = {name: x for name, x in flat.items() if name not in ignored}
    for table, prefix in (("env_options", "env."), ("network_options", "")):
        settings |= {prefix + name: x for name, x in settings.pop(table, {}).items()}
    outline = record["env"].get("outline", {})  # of the user's own environment
    settings |= {f"env.{name}": x for name, x in outline.items() if name != "class"}
    pair = flat["algorithm"], record["env"]["id"] or outline.get("class", flat["env"])
    return _Group(str(directory), pair, json.loads(json.dumps(settings)), members)


def _label(group: _Group, groups: list[_Group]) -> str:
    """The algorithm, and what tells this group from its others on the same task."""
    rivals = [x for x in groups if x.pair == group.pair and x is not group]
    parts = [group.pair[0]]
    for name, value in group.settings.items():
        if any(rival.settings.get(name) != value for rival in rivals):
            parts.append(f"{name}={report.describe_value(value)}")
    if any(rival.settings == group.settings for rival in rivals):
        parts.append(group.folder)
    return ", ".join(parts)
