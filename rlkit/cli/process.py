"""Environment variables that JAX and MuJoCo read on import, and that workers inherit."""

import os
import sys
from pathlib import Path

from platformdirs import user_cache_dir

_CACHE_BYTES = 2**30


def prepare_process(renders: bool) -> None:
    """Turn on the compilation cache and headless rendering, unless the user has chosen.

    A program that has imported JAX before it calls `main` keeps its settings.
    """
    if "jax" in sys.modules:
        return
    on_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    # With this set, importing MuJoCo fails on a machine without EGL, so training goes without.
    if renders and sys.platform == "linux" and not on_screen:
        os.environ.setdefault("MUJOCO_GL", "egl")
        for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # or pygame complains of each
            os.environ.setdefault(driver, "dummy")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    chosen = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if chosen is None and (
        folder := _usable(os.path.join(user_cache_dir("rlkit", False, opinion=False), "jax"))
    ):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
        # With a limit JAX also locks the folder, so workers never read a half-written entry.
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
    elif not chosen or ("://" not in chosen and not _usable(chosen)):
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)


def _usable(folder: str) -> str | None:
    if folder.startswith("~"):  # there is no home to expand it to
        return None
    try:
        # Whoever can write an entry can run code as this user.
        Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK | os.X_OK) else None
