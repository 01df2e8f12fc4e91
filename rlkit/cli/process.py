"""Environment variables that JAX and MuJoCo read on import, and that workers inherit."""

import os
import sys

from rlkit import enable_compilation_cache


def prepare_process(renders: bool) -> None:
    """Turn on the compilation cache, headless rendering and sharing a GPU, unless the user chose.

    A program that has imported JAX before it calls `main` keeps its settings.
    """
    if "jax" in sys.modules:
        return
    # Or JAX takes most of a GPU's RAM as it starts, and no second command could run beside this.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    on_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    # With this set, importing MuJoCo fails on a machine without EGL, so training goes without.
    if renders and sys.platform == "linux" and not on_screen:
        os.environ.setdefault("MUJOCO_GL", "egl")
        for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # or pygame complains of each
            os.environ.setdefault(driver, "dummy")
    enable_compilation_cache()
