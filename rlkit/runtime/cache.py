"""JAX writes its persistent cache in place, and never replaces an entry that was cut short."""

import contextlib
import glob
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

_UNREADABLE = r"Error reading persistent compilation cache entry for '([\w.<>-]+)'"


@contextlib.contextmanager
def mending_cache() -> Iterator[None]:
    """Inside this, an entry of JAX's compilation cache that cannot be read is compiled anew."""
    with warnings.catch_warnings():
        warnings.filterwarnings("always", _UNREADABLE)
        show = warnings.showwarning

        def mend(message: Any, *details: Any, **more: Any) -> None:
            if not (found := re.match(_UNREADABLE, str(message))):
                return show(message, *details, **more)
            # The warning names the program and not its entry, and comes before JAX compiles it.
            folder = Path(jax.config.values["jax_compilation_cache_dir"])
            for entry in folder.glob(f"{glob.escape(found[1])}-*"):
                with contextlib.suppress(OSError):
                    entry.unlink()

        warnings.showwarning = mend
        yield
