"""Logged episodes: read from recordings or tables, checked, and held once."""

from rlkit.logs.columns import is_table
from rlkit.logs.dataset import Dataset

__all__ = ["Dataset", "is_table"]
