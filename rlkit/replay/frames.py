"""Observations as stacks of frames, so that a replay buffer need not hold a frame four times."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from rlkit.descriptions.spaces import map_space, space_leaves
from rlkit.errors import InputError


class Frames:
    """Splits each part of an observation into `count` frames, and joins them again.

    The frames lie along a part's first axis if that has `count` entries, and else along its last.
    Every frame holds the whole of a part that is no stack.

    Args:
        space: Of one observation.
        count: 1 for no stack. None is 4 if an image looks like Atari's, and otherwise 1.
    """

    def __init__(self, space: spaces.Space, count: int | None) -> None:
        self.space = space
        self._is_stack = _is_video if count is None else functools.partial(_divides, count)
        has_stack = any(self._is_stack(part) for _, part in space_leaves(space))
        self.count = count or (4 if has_stack else 1)
        if self.count > 1 and not has_stack:
            raise InputError(
                f"frame_stack is {count}, but no Box of {space} has a first axis of that length, "
                "or a last one that it divides"
            )

    def split(self, observation: Any) -> list[Any]:
        """The frames of observations with any leading axes, oldest first."""

        def frame(index: int, part: Any, x: Array) -> Array:
            axis = self._axis(part)
            return x if axis is None else jnp.split(x, self.count, axis)[index]

        return [
            map_space(functools.partial(frame, index), self.space, observation)
            for index in range(self.count)
        ]

    def join(self, frames: list[Any]) -> Any:
        """The inverse of `split`."""

        def stack(part: Any, *x: Array) -> Array:
            axis = self._axis(part)
            return x[-1] if axis is None else jnp.concatenate(x, axis)

        return map_space(stack, self.space, *frames)

    def follows(self, observation: Any) -> Array:
        """`[T, B]`: an observation is the one before it, moved on by one frame."""
        frames = self.split(observation)
        moved = [*jax.tree.map(lambda x: jnp.roll(x, 1, 0), frames[1:]), frames[-1]]
        return are_equal(self.join(moved), observation, leading=2) | (self.count == 1)

    def _axis(self, part: Any) -> int | None:
        if self.count == 1 or not self._is_stack(part):
            return None
        return -len(part.shape) if part.shape[0] == self.count else -1


def are_equal(a: Any, b: Any, leading: int) -> Array:
    """Whether two observations are the same, over that many leading axes."""
    pairs = zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)
    return jnp.stack([(x == y).all(tuple(range(leading, x.ndim))) for x, y in pairs]).all(0)


def _divides(count: int, part: Any) -> bool:
    shape = part.shape if isinstance(part, spaces.Box) else ()
    return bool(shape) and (shape[0] == count or shape[-1] % count == 0)


def _is_video(part: Any) -> bool:
    """Bytes, at least 36 x 36, in four frames: a grid with four channels is smaller."""
    is_large = part.dtype == "uint8" and len(part.shape) > 2 and sorted(part.shape)[-2] >= 36
    return is_large and (part.shape[0] == 4 or part.shape[-1] in (4, 12))
