"""Trajectories in a replay buffer, with each observation stored once.

A row holds an observation and the step that left it. Rows are linked by their distances: forward
to the next observation, and for a frame stack back to the frame before. The last observation of
each environment is written last, so that the next trajectory can put its first step in that row.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.common.frames import Frames
from rlkit.algorithms.common.replay import ReplayBuffer, StagedBuffer
from rlkit.errors import InputError
from rlkit.masking import select
from rlkit.trajectory import Trajectory

_OPEN = -1  # in `ahead`: the episode goes on from here, by a step that has yet to be stored
_MOST_DRAWS = 200

# From an attempt's number to a random row for each sample, and whether that row begins a step.
Candidates = Callable[[Array], tuple[Array, Array]]


class Row(NamedTuple):
    """One observation, or the newest frame of a stack, and the step that left it.

    Attributes:
        ahead: How many rows later the next observation is; 0 or less if the row has none.
        back: How many rows earlier the frame before is.
    """

    frame: Any
    action: Array
    reward: Array
    terminated: Array
    ahead: Array
    back: Array

    @property
    def has_step(self) -> Array:
        return self.terminated | (self.ahead > 0)


class Window(NamedTuple):
    """Up to `n_step` steps in a row of one episode, raw, for each of `n` samples.

    Attributes:
        observation: Before the first step, `[n, ...]`.
        action: The first step's.
        rewards: `[n_step, n]`, 0 after the last step.
        length: How many steps were taken.
        terminated: The last step ended the task.
        next_observation: After the last step; at a termination, the one before it.
    """

    observation: Any
    action: Array
    rewards: Array
    length: Array
    terminated: Array
    next_observation: Any


def create(frames: Frames, observation: Any, action: Any, capacity: int) -> ReplayBuffer:
    """An empty buffer for observations and raw actions of these shapes and dtypes."""
    frame = jax.eval_shape(lambda x: frames.newest(x), observation)
    row = Row(frame, action, jnp.float32(0), jnp.bool_(False), jnp.int32(0), jnp.int32(0))
    return ReplayBuffer.create(row, capacity)


def stage(frames: Frames, buffer: ReplayBuffer, data: Trajectory) -> StagedBuffer:
    """The buffer with a checked trajectory's valid steps in it, for `draw` and for `commit`."""
    (steps, width), count = data.valid.shape, frames.count
    if (most := width * (steps + 1) * count) > buffer.capacity:
        raise InputError(
            f"capacity is {buffer.capacity:,}, but one rollout can take {most:,} rows of the "
            "replay buffer: raise capacity, or lower num_envs or rollout_length"
        )
    step = jax.tree.map(
        lambda x: jnp.concatenate([x, jnp.zeros_like(x[:1])]),
        (data.valid, *select(data.valid, (data.action, data.reward, data.terminated), 0)),
    )
    (valid, action, reward, terminated), envs = step, jnp.arange(width)
    goes_on = valid & ~terminated
    is_reached, time = jnp.roll(goes_on, 1, 0), jnp.arange(steps + 1)[:, None]
    last = jnp.max(jnp.where(valid, time + 1, 0), 0)
    is_used, is_last = valid | is_reached, time == last[None]

    # Where the buffer's last rows are this trajectory's first observations, they are written again.
    ends = (buffer.position - width + envs) % buffer.capacity
    old, start = buffer.read(ends), jax.tree.map(lambda x: x[0], data.observation)
    is_filled = envs >= width - buffer.size
    joins = is_filled & (old.ahead == _OPEN) & ~data.first[0] & valid[0]
    joins &= frames.equal(_observation(frames, buffer, ends)[0], start, 1)
    is_joined = (time == 0) & joins[None]

    # A stack that does not follow from the one before brings its older frames, in rows of theirs.
    follows = is_reached & frames.follows(data.observation)
    older = jnp.repeat((is_used & ~follows & ~is_joined)[..., None], count - 1, -1)
    own = jnp.concatenate([older, (is_used & ~is_last & ~is_joined)[..., None]], -1)
    mask = jnp.concatenate([is_filled, own.ravel(), jnp.ones(width, bool)])
    places = jnp.cumsum(mask, dtype=jnp.int32)
    inner = places[width:-width].reshape(own.shape)
    place = jnp.where(is_last, places[None, -width:], inner[..., -1])
    place = jnp.where(is_joined, places[None, :width], place)
    ahead = jnp.where(goes_on, jnp.roll(place, -1, 0) - place, 0)
    ahead = jnp.where(is_last & is_reached, _OPEN, ahead)
    back = place - jnp.where(follows, jnp.roll(place, 1, 0), inner[..., max(count - 2, 0)])

    observation = select(is_used, data.observation, 0)
    rows = Row(frames.newest(observation), action, reward, terminated, ahead, back)
    firsts = select(joins, jax.tree.map(lambda x: x[0], rows)._replace(back=old.back), old)
    lasts = jax.tree.map(lambda x: x[last, envs], rows)
    before = jax.tree.map(jnp.zeros_like, rows)._replace(back=jnp.ones_like(back))
    body = [before._replace(frame=frame) for frame in frames.split(observation)[:-1]] + [rows]
    body = jax.tree.map(lambda *x: jnp.stack(x, 2).reshape(own.size, *x[0].shape[2:]), *body)
    items = jax.tree.map(lambda *x: jnp.concatenate(x), firsts, body, lasts)
    return buffer.stage(items, mask, rewrite=is_filled.sum(dtype=jnp.int32))


def draw(
    frames: Frames, buffer: ReplayBuffer | StagedBuffer, key: Array, count: int, n_step: int
) -> Window:
    """`count` windows whose first steps are uniform over those stored. There must be one."""

    def candidates(attempt: Array) -> tuple[Array, Array]:
        rows = buffer.draw(jax.random.fold_in(key, attempt), count)
        return rows, buffer.read(rows).has_step & _observation(frames, buffer, rows)[1]

    rows, found = jax.lax.platform_dependent(
        cpu=lambda: search_in_turn(candidates, count), default=lambda: search_at_once(candidates)
    )
    starts = rows = jnp.where(found, rows, rows[found.argmax()])
    rewards, length, terminated = [], jnp.zeros(count, jnp.int32), jnp.zeros(count, bool)
    for _ in range(n_step):
        row = buffer.read(rows)
        is_taken = row.has_step & ~terminated
        rewards.append(jnp.where(is_taken, row.reward, 0))
        length, terminated = length + is_taken, terminated | row.terminated
        rows = (rows + jnp.maximum(row.ahead, 0)) % buffer.capacity
    before, after = (_observation(frames, buffer, x)[0] for x in (starts, rows))
    return Window(before, buffer.read(starts).action, jnp.stack(rewards), length, terminated, after)


def search_in_turn(candidates: Candidates, count: int) -> tuple[Array, Array]:
    """Each sample's first candidate that begins a step, and whether it has one."""

    def redraw(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        attempt, rows, found = search
        new_rows, is_start = candidates(attempt)
        return attempt + 1, jnp.where(found, rows, new_rows), found | is_start

    search = jnp.int32(0), jnp.zeros(count, jnp.int32), jnp.zeros(count, bool)
    return jax.lax.while_loop(lambda x: ~x[2].all() & (x[0] < _MOST_DRAWS), redraw, search)[1:]


def search_at_once(candidates: Candidates) -> tuple[Array, Array]:
    """The same without a loop, at each round of which a GPU would wait for the host."""
    rows, is_start = jax.vmap(candidates)(jnp.arange(_MOST_DRAWS, dtype=jnp.int32))
    first = is_start.argmax(0)
    return jnp.take_along_axis(rows, first[None], 0)[0], is_start.any(0)


def _observation(frames: Frames, buffer: Any, rows: Array) -> tuple[Any, Array]:
    """The observations of `rows`, and whether the ring still holds all their frames."""
    age, row = (buffer.position - 1 - rows) % buffer.capacity, buffer.read(rows)
    stack = [row.frame]
    for _ in range(frames.count - 1):
        age, rows = age + row.back, (rows - row.back) % buffer.capacity
        stack.insert(0, (row := buffer.read(rows)).frame)
    return frames.join(stack), age < buffer.size
