"""How the drivers' outermost programs are compiled and run."""

import functools
import os
from collections.abc import Callable, Hashable
from typing import Any

import jax

from rlkit.runtime.kernels import fits_one_kernel, is_small, marked_as_kernel

# Matrix products go to a library either way, so LLVM's higher levels add a third to the compile
# time and nothing to the speed.
_CPU_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
_SMALL_OPTIONS = _CPU_OPTIONS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_ONE_THREAD = {"xla_cpu_multi_thread_eigen": False, "xla_cpu_experimental_ynn_fusion_type": ""}
# Or a GPU sums in any order and picks kernels by timing them, and no run repeats.
_GPU_OPTIONS = {"xla_gpu_deterministic_ops": True}

_KEPT_CHOICES = 64


def current_platform() -> str:
    """Of the device that this thread computes on by default."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return getattr(device, "platform", device) or jax.default_backend()


def outer_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Like `jax.jit`, but it cannot be called inside another `jit`."""
    flags = os.environ.get("XLA_FLAGS", "")  # the user's own choices hold

    def compiled_with(defaults: dict[str, Any]) -> Any:
        chosen = {name: value for name, value in defaults.items() if name not in flags}
        return jax.jit(function, compiler_options=chosen, **options)

    on_gpu = compiled_with(_GPU_OPTIONS)
    large = compiled_with(_CPU_OPTIONS)
    small = compiled_with(_SMALL_OPTIONS)
    plain = jax.jit(function, **options)
    # `small` or `large`, by the arguments' outline, since even a cached trace is slow.
    choices: dict[Hashable, Any] = {}

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        platform = current_platform()  # asking for it at import would start the backend
        if platform != "cpu" or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return (on_gpu if platform == "gpu" else plain)(*arguments, **named)
        outline = _outline((arguments, named))
        compiled = choices.get(outline)
        if compiled is None:
            if len(choices) >= _KEPT_CHOICES:
                choices.clear()
            program = plain.trace(*arguments, **named).jaxpr
            compiled = choices[outline] = small if is_small(program.jaxpr) else large
        return compiled(*arguments, **named)

    return call


def _outline(tree: Any) -> Hashable:
    """A pytree's structure, the shapes of its arrays, and its static leaves."""
    leaves, structure = jax.tree.flatten(tree)
    shapes = [getattr(x, "shape", x) for x in leaves if not isinstance(x, float)]
    return structure, *shapes


def small_jit(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """`jax.jit` for arguments like these. On a CPU a small program becomes one kernel."""
    if current_platform() == "gpu":
        return jax.jit(function, compiler_options=_GPU_OPTIONS)
    plain = jax.jit(function)
    if current_platform() == "cpu" and fits_one_kernel(plain.lower(*arguments)):
        return jax.jit(marked_as_kernel(plain), compiler_options=_ONE_THREAD)
    return plain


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
