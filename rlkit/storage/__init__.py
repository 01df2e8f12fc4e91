"""Checkpoints and logs on disk. Every write is atomic, and reading runs no code."""

from rlkit.storage.archive import FORMAT, Archive, read_archive, write_archive
from rlkit.storage.files import free_name, write_table, write_text
from rlkit.storage.folder import RunFolder
from rlkit.storage.metrics import MetricsLog
from rlkit.storage.trees import flatten, restore, subtree

__all__ = [
    "FORMAT",
    "Archive",
    "MetricsLog",
    "RunFolder",
    "flatten",
    "free_name",
    "read_archive",
    "restore",
    "subtree",
    "write_archive",
    "write_table",
    "write_text",
]
