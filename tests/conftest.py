"""Settings for the whole suite. Processes that tests start inherit them by the environment."""

import contextlib
import gc
import os
import signal
from pathlib import Path

import pytest

# Compiling is most of the suite's time, and many tests and their workers compile the same programs.
CACHE = Path(__file__).parents[1] / ".jax_cache"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(CACHE))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# The tests' programs are tiny, so optimising them takes longer than it saves. `make learns`
# clears the flag, since its tests train for long.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

# A shell's background job inherits an ignored Ctrl-C, and several tests send one.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="module")
def room_for_kernels():
    """Each compiled kernel is mapped into memory, and Linux allows a process 65,530 mappings."""
    import jax

    gc.set_threshold(50_000, 20, 100)  # tracing makes many objects, and few cycles
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def references_at_full_precision(request):
    """The recorded values are float32's, which an accelerator's default products do not reach."""
    import jax

    is_reference = any("reference" in name for name in request.keywords)
    with jax.default_matmul_precision("highest") if is_reference else contextlib.nullcontext():
        yield


@pytest.fixture
def compilations():
    """`with compilations() as names:` lists the programs that JAX had to build inside the block."""
    import jax

    @contextlib.contextmanager
    def record():
        names = []

        def listen(event, duration, **details):
            if event == "/jax/core/compile/backend_compile_duration":
                names.append(details.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield names
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return record
