"""The command's own process: what JAX and MuJoCo read on import, and the garbage collector."""

import gc
import importlib
import os
import sys
from types import ModuleType

from rlkit import enable_compilation_cache

_YOUNG_OBJECTS = 20_000  # between two collections


def import_commands(name: str, renders: bool) -> ModuleType:
    """Prepare the process, and import a module of commands, which imports JAX.

    A program that has imported JAX before it calls `main` keeps its settings.
    """
    if "jax" in sys.modules:
        return importlib.import_module(name)
    prepare_process(renders)
    # Importing and tracing make many objects and little garbage. Looking through them again and
    # again would take a tenth of a short command's time.
    gc.set_threshold(_YOUNG_OBJECTS)
    module = importlib.import_module(name)
    gc.freeze()
    return module


def prepare_process(renders: bool) -> None:
    """Turn on the cache, headless rendering and sharing a GPU, unless the user chose."""
    # Or JAX takes most of a GPU's RAM as it starts, and no second command could run beside this.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    on_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    # With this set, importing MuJoCo fails on a machine without EGL, so training goes without.
    if renders and sys.platform == "linux" and not on_screen:
        os.environ.setdefault("MUJOCO_GL", "egl")
        for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # or pygame complains of each
            os.environ.setdefault(driver, "dummy")
    enable_compilation_cache()
