"""The strictest JAX settings that a user may have switched on."""

import contextlib
import gc

import jax


@contextlib.contextmanager
def strict_mode():
    """64-bit mode, no implicit rank promotion, and checks for reused keys and leaked tracers."""
    gc.freeze()  # the check for leaks searches every object that is not frozen, at every trace
    with (
        contextlib.ExitStack() as stack,
        jax.enable_x64(True),
        jax.numpy_rank_promotion("raise"),
        jax.debug_key_reuse(True),
        jax.checking_leaks(),
    ):
        stack.callback(gc.unfreeze)
        yield
