"""Small tasks with a known best return, for testing recurrence and vision."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.envs.compiled import CompiledEnv
from rlkit.hyperparameters import setting

_PIXELS_PER_CELL = 32


def _enlarge(cells: np.ndarray) -> np.ndarray:
    return cells.repeat(_PIXELS_PER_CELL, 0).repeat(_PIXELS_PER_CELL, 1)


def _draw_below(key: Array, count: int) -> Array:
    # `randint` would draw twice, to remove a bias that is below 2^-32 per value here.
    return (jax.random.bits(key, (), jnp.uint32) % count).astype(jnp.int32)


class RecallState(NamedTuple):
    cue: Array
    time: Array


class Recall(CompiledEnv):
    """Repeat a cue `delay` steps after seeing it. A right answer pays 1; guessing earns 0.5.

    The observation is `[cue, asked]`. `cue` is -1 or 1 in the first observation and 0 later.
    `asked` is 1 on the last step, whose action must be 0 for the cue -1 and 1 for the cue 1.
    """

    delay: int = setting(default=10, at_least=0, below=2**31 - 1)

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def _observe(self, state: RecallState) -> Array:
        shown = jnp.where(state.time == 0, 2 * state.cue - 1, 0)
        return jnp.stack([shown, state.time == self.delay], dtype=jnp.float32)

    def reset(self, key: Array) -> tuple[RecallState, Array]:
        state = RecallState(_draw_below(key, 2), jnp.zeros((), jnp.int32))
        return state, self._observe(state)

    def step(self, state: RecallState, action: Array, key: Array) -> tuple[Any, ...]:
        asked = state.time >= self.delay
        reward = (asked & (action == state.cue)).astype(jnp.float32)
        state = RecallState(state.cue, state.time + 1)
        return state, self._observe(state), reward, asked, jnp.zeros((), bool)

    def render(self, state: RecallState) -> np.ndarray:
        """The cue's side of the top row, above a bar for the time gone: uint8 `[H, W, 3]`."""
        cells = np.zeros((4, 8, 3), np.uint8)
        side = 4 * int(state.cue)
        cells[:3, side : side + 4] = (255, 200, 0) if state.time == 0 else (60, 50, 0)
        image = _enlarge(cells)
        image[-_PIXELS_PER_CELL:, : image.shape[1] * int(state.time) // max(self.delay, 1)] = 255
        return image


class CatchState(NamedTuple):
    ball_row: Array
    ball_column: Array
    paddle: Array


class Catch(CompiledEnv):
    """Move a paddle left, not at all, or right, under a falling ball. A catch pays 1, a miss 0.

    The observation is a uint8 image `[size, size, 1]`. Every ball can be caught.
    """

    size: int = setting(default=8, at_least=3, at_most=1024)

    @property
    def observation_space(self) -> spaces.Space:
        return spaces.Box(0, 255, (self.size, self.size, 1), np.uint8)

    action_space = spaces.Discrete(3)

    def _observe(self, state: CatchState) -> Array:
        cell = jnp.arange(self.size**2, dtype=jnp.int32).reshape(self.size, self.size, 1)
        ball = cell == state.ball_row * self.size + state.ball_column
        paddle = cell == (self.size - 1) * self.size + state.paddle
        return (ball | paddle).astype(jnp.uint8) * 255

    def reset(self, key: Array) -> tuple[CatchState, Array]:
        top = jnp.zeros((), jnp.int32)
        middle = jnp.full((), self.size // 2, jnp.int32)
        state = CatchState(top, _draw_below(key, self.size), middle)
        return state, self._observe(state)

    def step(self, state: CatchState, action: Array, key: Array) -> tuple[Any, ...]:
        paddle = jnp.clip(state.paddle + jnp.asarray(action, jnp.int32) - 1, 0, self.size - 1)
        state = CatchState(state.ball_row + 1, state.ball_column, paddle)
        landed = state.ball_row >= self.size - 1
        reward = (landed & (paddle == state.ball_column)).astype(jnp.float32)
        return state, self._observe(state), reward, landed, jnp.zeros((), bool)

    def render(self, state: CatchState) -> np.ndarray:
        """A picture of `state`, uint8 `[H, W, 3]`."""
        cells = np.zeros((self.size, self.size, 3), np.uint8)
        cells[-1, int(state.paddle)] = 255
        cells[min(int(state.ball_row), self.size - 1), int(state.ball_column)] = (255, 200, 0)
        return _enlarge(cells)
