"""`tune.json`: what a search is, and the decisions that it has made."""

from typing import Any

from rlkit import envs, storage
from rlkit.envs.descriptions import without_clear_secrets
from rlkit.hyperparameters import check_count, check_flag
from rlkit.storage import record as records
from rlkit.storage.migrations import migrate_search
from rlkit.storage.record import Record
from rlkit.storage.sweep import with_spaces, without_spaces


def search_folder(directory: Any) -> storage.RunFolder:
    """The folder of a search."""
    return storage.RunFolder(directory, "tune.json")


def read_search(folder: storage.RunFolder) -> Record | None:
    """A folder's `tune.json` in today's format, or None if it has none."""
    if not folder.record_path.exists():
        return None
    content = folder.read_record()
    with records.damage_named(folder.record_path):
        content = migrate_search(content, content.pop("format"))
        if not isinstance(content["decisions"], list):
            raise TypeError("its decisions are no list")
        check_count("idle_steps", content["rules"]["idle_steps"], 0)
        check_flag("repeats", content["rules"]["repeats"])
        spaces = content.pop("spaces", [])
        runs = {
            key: with_spaces(run, spaces) | {"env": without_clear_secrets(run["env"])}
            for key, run in content["runs"].items()
        }
        return content | {"runs": runs, "space": envs.redacted(content["space"])}


def write_search(folder: storage.RunFolder, content: Record) -> None:
    """Write what `read_search` reads."""
    runs, spaces = without_spaces(content["runs"].values())
    named = dict(zip(content["runs"], runs, strict=True))
    folder.write_record(content | {"runs": named, "spaces": spaces})
