"""How the drivers' outermost programs are compiled and run."""

import functools
import os
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

# Matrix products go to a library either way, so LLVM's higher levels add a third to the compile
# time and nothing to the speed.
_CPU_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
# Or a GPU sums in any order and picks kernels by timing them, and no run repeats.
_GPU_OPTIONS = {"xla_gpu_deterministic_ops": True}

_ONE_THREAD = {"xla_cpu_multi_thread_eigen": False, "xla_cpu_experimental_ynn_fusion_type": ""}
_MOST_KERNEL_FLOPS = 2_000_000
_NEEDS_RUNTIME = r"stablehlo\.(convolution|custom_call|fft|rng\w*|scatter|sort)\b"


def current_platform() -> str:
    """Of the device that this thread computes on by default."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return getattr(device, "platform", device) or jax.default_backend()


def outer_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Like `jax.jit`, but it cannot be called inside another `jit`."""
    flags = os.environ.get("XLA_FLAGS", "")  # the user's own choices hold
    on_cpu = {name: value for name, value in _CPU_OPTIONS.items() if name not in flags}
    by_platform = {
        "cpu": jax.jit(function, compiler_options=on_cpu, **options),
        "gpu": jax.jit(function, compiler_options=_GPU_OPTIONS, **options),
    }
    elsewhere = jax.jit(function, **options)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        # Asking for the platform at import would start the backend.
        return by_platform.get(current_platform(), elsewhere)(*arguments, **named)

    return call


def small_jit(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """`jax.jit` for arguments like these. On a CPU a small program becomes one kernel.

    XLA shares a program's kernels among threads, and waking one can cost several times what a
    small network does. The mark used here is the one that XLA puts on small loops.
    """
    if current_platform() == "gpu":
        return jax.jit(function, compiler_options=_GPU_OPTIONS)
    plain = jax.jit(function)
    lowered = plain.lower(*arguments)
    if (
        current_platform() != "cpu"
        or (lowered.cost_analysis() or {}).get("flops", 0) > _MOST_KERNEL_FLOPS
        or re.search(_NEEDS_RUNTIME, lowered.as_text())
    ):
        return plain

    def kernel(*arguments: Any) -> Any:
        return set_xla_metadata(plain(*arguments), xla_cpu_small_call="true", inlineable="false")

    return jax.jit(kernel, compiler_options=_ONE_THREAD)


def acting_device() -> Any:
    """Where a policy acts for an environment on the host; None for JAX's default device.

    JAX hands each CPU call to another thread, and waking that thread costs more than a small
    network does. Its switch for that is global, so acting gets a CPU client of its own.
    """
    return _inline_cpu() if current_platform() == "cpu" else None


@functools.cache
def _inline_cpu() -> Any:
    try:
        from jaxlib import xla_client

        client: Any = xla_client.make_cpu_client(asynchronous=False)
        return client.local_devices()[0]
    except (ImportError, AttributeError, TypeError):  # jaxlib does not promise this function
        return None
