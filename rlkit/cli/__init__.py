"""The `rlkit` command. A command's module, and JAX with it, loads only once it is chosen."""

from rlkit.cli.dispatch import main

__all__ = ["main"]
