"""JAX's persistent compilation cache. This module imports no JAX, so the command can call it."""

import os
import sys
from pathlib import Path

from platformdirs import user_cache_path

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_MOST_BYTES = "JAX_COMPILATION_CACHE_MAX_SIZE"
_LEAST_SECONDS = "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"


def enable_compilation_cache(directory: str | os.PathLike[str] | None = None) -> Path | None:
    """Keep compiled programs on disk, so that the next process starts sooner, as the command does.

    Call it before training. It changes JAX's settings for this process and those that it starts.

    Args:
        directory: By default `JAX_COMPILATION_CACHE_DIR`, or else the command's own folder.

    Returns:
        The folder; None if the default one is turned off or cannot be written to.

    Raises:
        OSError: If `directory` cannot be written to.
    """
    caches = user_cache_path("rlkit", appauthor=False, opinion=False) / "jax"
    # JAX compresses the entries in another way from Python 3.14 on, under the same names.
    default = str(caches / sys.implementation.cache_tag)
    wanted = os.environ.get(_FOLDER, default) if directory is None else os.fspath(directory)
    folder = _writable_folder(wanted)
    if folder is None:
        if directory is not None:
            raise OSError(f"cannot keep the compilation cache in {wanted!r}: it is not writable")
        os.environ.pop(_FOLDER, None)
        return None
    os.environ[_FOLDER] = folder
    os.environ.setdefault(_LEAST_SECONDS, "0")
    # With a limit JAX also locks the cache, so workers never read a half-written entry.
    if wanted == default:
        os.environ.setdefault(_MOST_BYTES, str(2**30))
    if "jax" in sys.modules:
        _configure_imported_jax()
    return Path(folder)


def _writable_folder(name: str) -> str | None:
    """Create the folder and return its absolute path; None if it is unnamed or not writable."""
    if "://" in name:  # a bucket, which JAX opens itself
        return name
    if not name:
        return None
    try:
        folder = Path(name).expanduser().absolute()
        # Whoever can write an entry can run code as this user.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # the latter if the user has no home
        return None
    return str(folder) if os.access(folder, os.W_OK | os.X_OK) else None


def _configure_imported_jax() -> None:
    """Hand the variables to JAX, which reads them only as it is imported."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    for name, kind in ((_FOLDER, str), (_MOST_BYTES, int), (_LEAST_SECONDS, float)):
        if name in os.environ:
            jax.config.update(name.lower(), kind(os.environ[name]))
    compilation_cache.reset_cache()  # JAX looks for a cache once, at its first compilation
