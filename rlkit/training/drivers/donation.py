"""Updates that write over the learner's replay buffer, so that RAM holds it only once.

Nothing else is donated: a callback may keep the state, and an interrupted run saves the old one.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from rlkit.algorithms import LearnerState
from rlkit.runtime.xla import outer_jit


def in_place(update: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile `update(state, ...)`. A call uses up the buffer of the state that it is given."""

    def joined(buffer: Any, state: LearnerState, *arguments: Any, **named: Any) -> Any:
        return update(state.replace(buffer=buffer), *arguments, **named)

    joined.__name__ = update.__name__  # for profiles and logs
    compiled = outer_jit(joined, donate_argnums=0, **options)

    @functools.wraps(update)
    def call(state: LearnerState, *arguments: Any, **named: Any) -> Any:
        return compiled(state.buffer, state.replace(buffer=None), *arguments, **named)

    return call


def is_donated(buffer: Any) -> bool:
    """Whether an update has taken over this buffer's RAM."""
    return any(isinstance(x, jax.Array) and x.is_deleted() for x in jax.tree.leaves(buffer))
