"""The loop that makes a number of gradient steps which only the running program knows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_BLOCK = 8


def repeat(
    step: Callable[[Any, Array], tuple[Any, Any]], learner: Any, key: Array, count: Any
) -> tuple[Any, Any]:
    """Apply `step(learner, key) -> (learner, parts)` `count` times, each with a key of its own.

    Returns:
        The last learner, and the means of the parts; 0 if `count`, which may be traced, is 0.
    """
    once = jax.jit(lambda learner, index: step(learner, jax.random.fold_in(key, index)))

    def advance(index: Array, loop: tuple[Any, Any]) -> tuple[Any, Any]:
        learner, totals = loop
        learner, parts = once(learner, jnp.int32(index))
        return learner, jax.tree.map(lambda total, x: total + jnp.float32(x), totals, parts)

    _, part_shapes = once.eval_shape(learner, jnp.int32(0))
    zeros = jax.tree.map(lambda _: jnp.float32(0), part_shapes)
    learner, totals = jax.lax.platform_dependent(
        (learner, zeros),
        cuda=lambda loop: loop_in_blocks(count, advance, loop),
        default=lambda loop: jax.lax.fori_loop(0, count, advance, loop),
    )
    return learner, jax.tree.map(lambda x: x / jnp.float32(jnp.maximum(count, 1)), totals)


def loop_in_blocks(count: Any, advance: Callable[[Array, Any], Any], loop: Any) -> Any:
    """`fori_loop(0, count, advance, loop)`, mostly in blocks of a known length.

    A GPU waits for the host at each round of a loop whose length it does not know.
    """

    def advance_block(block: Array, loop: Any) -> Any:
        return jax.lax.fori_loop(0, _BLOCK, lambda i, x: advance(block * _BLOCK + i, x), loop)

    loop = jax.lax.fori_loop(0, count // _BLOCK, advance_block, loop)
    return jax.lax.fori_loop(count - count % _BLOCK, count, advance, loop)
