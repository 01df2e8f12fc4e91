"""JAX's persistent compilation cache. This module imports no JAX, so the command can call it."""

import os
import sys
from pathlib import Path

from platformdirs import user_cache_dir

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_CACHE_BYTES = 2**30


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
    folder = os.environ.get(_FOLDER) if directory is None else os.path.expanduser(directory)
    if is_default := folder is None:
        folder = os.path.join(user_cache_dir("rlkit", False, opinion=False), "jax")
    if not folder or ("://" not in folder and not _is_usable(folder)):
        if directory is not None:
            raise OSError(f"cannot keep the compilation cache in {folder!r}: it is not writable")
        os.environ.pop(_FOLDER, None)
        return None
    if is_default:  # with a limit JAX also locks it, so workers never read a half-written entry
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
    os.environ[_FOLDER] = folder if "://" in folder else os.path.abspath(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "jax" in sys.modules:
        _read_variables_again()
    return Path(os.environ[_FOLDER])


def _read_variables_again() -> None:
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    for name, kind in (
        (_FOLDER, str),
        ("JAX_COMPILATION_CACHE_MAX_SIZE", int),
        ("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", float),
    ):
        if name in os.environ:
            jax.config.update(name.lower(), kind(os.environ[name]))
    compilation_cache.reset_cache()  # JAX looks for a cache once, at its first compilation


def _is_usable(folder: str) -> bool:
    if folder.startswith("~"):  # there is no home to expand it to
        return False
    try:
        # Whoever can write an entry can run code as this user.
        Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK | os.X_OK)
