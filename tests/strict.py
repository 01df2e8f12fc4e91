"""The strictest JAX settings that a user may have switched on."""

import contextlib

import jax


@contextlib.contextmanager
def strict_mode():
    """64-bit mode, no implicit rank promotion, and checks for reused keys and leaked tracers."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("raise"),
        jax.debug_key_reuse(True),
        jax.checking_leaks(),
    ):
        yield
