"""How the drivers' outermost programs are compiled and run on a CPU."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# Matrix products go to a library either way, so LLVM's higher levels add a third to the compile
# time and nothing to the speed.
_CPU_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}


def outer_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Like `jax.jit`, but the result cannot be called inside another `jit`."""
    on_cpu = jax.jit(function, compiler_options=_CPU_OPTIONS, **options)
    elsewhere = jax.jit(function, **options)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        # Asked at each call, since asking at import would start the backend.
        return (on_cpu if jax.default_backend() == "cpu" else elsewhere)(*arguments, **named)

    return call


def acting_device() -> Any:
    """Where a policy acts for an environment on the host; None for JAX's default device.

    JAX hands each CPU call to another thread, and waking that thread costs more than a small
    network does. Its switch for that is global, so acting gets a CPU client of its own.
    """
    return _inline_cpu() if jax.default_backend() == "cpu" else None


@functools.cache
def _inline_cpu() -> Any:
    try:
        from jaxlib import xla_client

        client: Any = xla_client.make_cpu_client(asynchronous=False)
        return client.local_devices()[0]
    except (ImportError, AttributeError, TypeError):  # jaxlib does not promise this function
        return None
