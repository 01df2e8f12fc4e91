"""The settings of JAX that a thread or a worker process takes over from its caller."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax

# A `with` block changes these for its own thread alone.
_NAMES = (
    "check_tracer_leaks",
    "debug_key_reuse",
    "default_matmul_precision",
    "default_prng_impl",
    "enable_x64",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "threefry_partitionable",
    "transfer_guard_device_to_device",
    "transfer_guard_device_to_host",
    "transfer_guard_host_to_device",
)
_PROCESS_WIDE = ("compilation_cache_dir", "persistent_cache_min_compile_time_secs")


def current_settings() -> dict[str, Any]:
    """The calling thread's settings."""
    return {name: getattr(jax.config, f"jax_{name}") for name in _NAMES + _PROCESS_WIDE}


@contextlib.contextmanager
def in_thread(settings: Mapping[str, Any]) -> Iterator[None]:
    """Apply them to this thread."""
    with contextlib.ExitStack() as stack:
        for name in _NAMES:
            stack.enter_context(getattr(jax, name)(settings[name]))
        yield


def in_process(settings: Mapping[str, Any]) -> None:
    """Apply them to this whole process."""
    for name, value in settings.items():
        jax.config.update(f"jax_{name}", value)
