"""`tune.json`: what a search is, and the decisions that it has made."""

from typing import Any

from rlkit import envs
from rlkit.envs.descriptions import without_clear_secrets
from rlkit.hyperparameters import check_count, check_flag
from rlkit.storage.folder import RunFolder
from rlkit.storage.migrations import migrate_search
from rlkit.storage.record import Record, reading_json


def search_folder(directory: Any) -> RunFolder:
    """The folder of a search."""
    return RunFolder(directory, "tune.json")


def read_search(folder: RunFolder) -> Record:
    """A folder's `tune.json` in today's format."""
    with reading_json(folder, migrate_search) as content:
        if not isinstance(content["decisions"], list):
            raise TypeError("its decisions are no list")
        check_count("idle_steps", content["rules"]["idle_steps"], 0)
        check_flag("repeats", content["rules"]["repeats"])
        for run in content["runs"].values():
            run["env"] = without_clear_secrets(run["env"])
        return content | {"space": envs.redacted(content["space"])}
