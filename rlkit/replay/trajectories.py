"""Trajectories in a ring, with each observation stored once.

A row holds an observation and the step that left it. Rows are linked by their distances: forward
to the next observation, and for a frame stack back to the frame before. The last observation of
each environment is written last, so that the next trajectory can put its first step in that row.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from rlkit.errors import InputError
from rlkit.masking import select
from rlkit.pytrees import take
from rlkit.replay.frames import Frames, are_equal
from rlkit.replay.ring import ReplayBuffer, Ring, StagedBuffer
from rlkit.trajectory import Trajectory

_OPEN = -1  # in `ahead`: the episode goes on from here, by a step that has yet to be stored
_MOST_DRAWS = 200
_STRIDE = 10  # steps of a walk between two looks at whether it has ended
_UNROLLED = 4  # steps, so that a short window needs no loop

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


class Replay:
    """Pure functions that keep trajectories in a `ReplayBuffer`, and draw windows of them.

    Args:
        observation_space: Of one environment.
        frame_stack: The frames in an observation, each of which is stored once. None is 4 if an
            image looks like Atari's, and otherwise 1.

    Example:
        >>> replay = Replay(spaces.Box(0, 9, ()))
        >>> buffer = replay.create(jnp.float32(0), jnp.int32(0), capacity=100)
        >>> episode = {"observation": jnp.array([7.0, 8.0]), "action": [1], "log_prob": [0.0]}
        >>> trajectory = Trajectory.from_episodes([episode | {"reward": [0.5]}])
        >>> buffer = replay.add(buffer, trajectory).write()
        >>> window = replay.sample(buffer, jax.random.key(0), count=1, length=2)
        >>> window.observation[:, 0].tolist(), window.valid[:, 0].tolist()
        ([7.0, 8.0, 8.0], [True, False])
    """

    def __init__(self, observation_space: spaces.Space, frame_stack: int | None = None) -> None:
        self.frames = Frames(observation_space, frame_stack)

    def create(self, observation: Any, action: Any, capacity: int) -> ReplayBuffer:
        """An empty buffer for observations and raw actions of these shapes and dtypes."""
        frame = jax.eval_shape(lambda x: self.frames.split(x)[-1], observation)
        row = Row(frame, action, jnp.float32(0), jnp.bool_(False), jnp.int32(0), jnp.int32(0))
        return ReplayBuffer.create(row, capacity)

    def add(self, buffer: ReplayBuffer, trajectory: Trajectory) -> StagedBuffer:
        """The buffer with a trajectory's valid steps, to sample from now and to write later."""
        steps, width = trajectory.valid.shape
        most = width * (steps + 1) * self.frames.count
        if most > buffer.capacity:
            raise InputError(
                f"capacity is {buffer.capacity:,}, but one rollout can take {most:,} rows of the "
                "replay buffer: raise capacity, or lower num_envs or rollout_length"
            )
        # The buffer's last rows are written again, since this trajectory may go on from them.
        environments = jnp.arange(width)
        ends = (buffer.position - width + environments) % buffer.capacity
        is_filled = environments >= width - buffer.size
        joins = is_filled & self._goes_on_from(buffer, ends, trajectory)
        layout = _Layout(self.frames, trajectory, is_filled, joins)

        frames = self.frames.split(select(layout.is_used, trajectory.observation, 0))
        rows = layout.rows(frames[-1], trajectory)
        old = buffer.read(ends)
        firsts = select(joins, take(rows, 0)._replace(back=old.back), old)
        lasts = take(rows, (layout.last, environments))
        items = jax.tree.map(
            lambda *parts: jnp.concatenate(parts), firsts, _with_older(frames[:-1], rows), lasts
        )
        return buffer.stage(items, layout.is_written, rewrite=is_filled.sum(dtype=jnp.int32))

    def sample(self, buffer: Ring, key: Array, count: int, length: int) -> Trajectory:
        """`count` windows of `length` steps, whose first steps are uniform over those stored."""
        return self.window(buffer, self.starts(buffer, key, count), length)

    def window(self, buffer: Ring, starts: Array, length: int, before: int = 0) -> Trajectory:
        """The `length` steps from each of the rows `starts` on, after the `before` that led there.

        A window stops at its episode's end and at the newest step. Padding steps fill the rest and
        repeat its last row. After a termination, that is the observation before it. Likewise they
        fill what lies before the episode's start. `first[0]` and `log_prob` are zeros.
        """
        earlier = _path(functools.partial(self._previous, buffer), starts, before, reverse=True)
        later = _path(functools.partial(_next, buffer), starts, length, unroll=_UNROLLED)
        rows = jnp.concatenate([earlier, starts[None], later])
        first = jnp.pad(rows[1:] == rows[:-1], ((1, 0), (0, 0)))
        # The padding steps repeat a row, which may have terminated.
        time = jnp.arange(before + length)[:, None]
        may_terminate = jnp.where(time > before, ~first[:-1], time == before)
        steps = buffer.read(rows[:-1])
        observation, _ = self._observation(buffer, rows)
        return Trajectory(
            observation=observation,
            first=first,
            action=steps.action,
            log_prob=jnp.zeros_like(steps.reward),
            reward=steps.reward,
            terminated=steps.terminated & may_terminate,
        )

    def later(self, buffer: Ring, starts: Array, key: Array, horizon: int) -> tuple[Any, Array]:
        """For each row, one of its episode's next `horizon` observations, and if it has any."""
        path, left = _walk(buffer, starts, horizon)
        distance = jax.random.randint(key, starts.shape, 1, left + 1, starts.dtype)
        rows = jnp.take_along_axis(path, distance[None] - 1, 0)[0]
        observation, _ = self._observation(buffer, rows)
        return observation, left > 0

    def _previous(self, buffer: Ring, rows: Array) -> Array:
        """The rows of the steps that led to `rows`; the same rows where the ring has none."""
        back = buffer.read(rows).back
        earlier = (rows - back) % buffer.capacity
        _, is_whole = self._observation(buffer, earlier)
        is_kept = is_whole & (buffer.age(rows) + back < buffer.size)
        return jnp.where(is_kept & (buffer.read(earlier).ahead == back), earlier, rows)

    def _goes_on_from(self, buffer: Ring, ends: Array, trajectory: Trajectory) -> Array:
        """`[B]`: an environment's first step leaves the observation in its row of `ends`."""
        observation, _ = self._observation(buffer, ends)
        is_same = are_equal(observation, take(trajectory.observation, 0), leading=1)
        is_open = buffer.read(ends).ahead == _OPEN
        return is_open & is_same & trajectory.valid[0] & ~trajectory.first[0]

    def starts(self, buffer: Ring, key: Array, count: int) -> Array:
        """Random rows that begin a step, of which the buffer must hold one.

        A sample that finds none takes another sample's.
        """

        def candidates(attempt: Array) -> tuple[Array, Array]:
            rows = buffer.draw(jax.random.fold_in(key, attempt), count)
            _, is_whole = self._observation(buffer, rows)
            return rows, buffer.read(rows).has_step & is_whole

        rows, found = jax.lax.platform_dependent(
            cpu=lambda: search_in_turn(candidates, count),
            default=lambda: search_at_once(candidates),
        )
        return jnp.where(found, rows, rows[found.argmax()])

    def _observation(self, buffer: Ring, rows: Array) -> tuple[Any, Array]:
        """The observations of `rows`, and whether the ring still holds all their frames."""
        age = buffer.age(rows)
        row = buffer.read(rows)
        stack = [row.frame]
        for _ in range(self.frames.count - 1):
            age = age + row.back
            rows = (rows - row.back) % buffer.capacity
            row = buffer.read(rows)
            stack.insert(0, row.frame)
        return self.frames.join(stack), age < buffer.size


class _Layout:
    """Which rows a trajectory takes in the ring, and the links between them.

    The rows on offer are the `B` that are written again, then one for each frame of each
    observation, and then the `B` last observations.

    Attributes:
        is_written: For each row on offer, whether it is needed.
        is_used: `[T + 1, B]`: a valid step leaves or reaches this observation.
        last: `[B]`: the time after each environment's last valid step.
        ahead: `[T + 1, B]`, as in `Row`.
        back: Likewise.
    """

    def __init__(
        self, frames: Frames, trajectory: Trajectory, is_filled: Array, joins: Array
    ) -> None:
        valid = _with_last_row(trajectory.valid)
        goes_on = valid & ~_with_last_row(trajectory.terminated)
        is_reached = jnp.roll(goes_on, 1, 0)
        time = jnp.arange(len(valid))[:, None]
        self.is_used = valid | is_reached
        self.last = jnp.max(jnp.where(valid, time + 1, 0), 0)
        is_last = time == self.last[None]
        is_joined = (time == 0) & joins[None]

        # A stack that does not follow from the one before brings its older frames, a row for each.
        follows = is_reached & frames.follows(trajectory.observation)
        needs_older = self.is_used & ~follows & ~is_joined
        needs_own = self.is_used & ~is_last & ~is_joined
        needs = jnp.stack([*[needs_older] * (frames.count - 1), needs_own], -1)
        self.is_written = jnp.concatenate([is_filled, needs.ravel(), jnp.ones_like(joins)])

        width = len(joins)
        places = jnp.cumsum(self.is_written, dtype=jnp.int32)
        inner = places[width:-width].reshape(needs.shape)
        place = jnp.where(is_last, places[None, -width:], inner[..., -1])
        place = jnp.where(is_joined, places[None, :width], place)
        self.ahead = jnp.where(goes_on, jnp.roll(place, -1, 0) - place, 0)
        self.ahead = jnp.where(is_last & is_reached, _OPEN, self.ahead)
        older_place = inner[..., max(frames.count - 2, 0)]
        self.back = place - jnp.where(follows, jnp.roll(place, 1, 0), older_place)

    def rows(self, frame: Any, trajectory: Trajectory) -> Row:
        """The row of each observation, `[T + 1, B]`."""
        step = trajectory.action, trajectory.reward, trajectory.terminated
        action, reward, terminated = jax.tree.map(_with_last_row, select(trajectory.valid, step, 0))
        return Row(frame, action, reward, terminated, self.ahead, self.back)


def _next(buffer: Ring, rows: Array) -> Array:
    """The rows of the observations after those in `rows`; the same rows where there are none."""
    return (rows + jnp.maximum(buffer.read(rows).ahead, 0)) % buffer.capacity


def _path(move: Callable[[Array], Array], starts: Array, length: int, **options: Any) -> Array:
    """The rows after each of `length` moves, `[length, n]`. The `options` are those of a scan."""

    def step(rows: Array, _: None) -> tuple[Array, Array]:
        rows = move(rows)
        return rows, rows

    return jax.lax.scan(step, starts, length=length, **options)[1]


def _walk(buffer: Ring, starts: Array, most: int) -> tuple[Array, Array]:
    """The rows that follow `starts` in their episodes, `[steps, n]`, and how many, up to `most`."""

    def stride(walk: tuple[Any, ...]) -> tuple[Any, ...]:
        index, rows, path, count, _ = walk
        later = _path(functools.partial(_next, buffer), rows, _STRIDE, unroll=True)
        moved = later != jnp.concatenate([rows[None], later[:-1]])
        count += moved.sum(0, dtype=count.dtype)
        goes_on = moved[-1].any() & (index + 1 < len(path))
        return index + 1, later[-1], path.at[index].set(later), count, goes_on

    path = jnp.zeros((math.ceil(most / _STRIDE), _STRIDE, len(starts)), starts.dtype)
    start = jnp.int32(0), starts, path, jnp.zeros_like(starts), jnp.bool_(True)
    _, _, path, count, _ = jax.lax.while_loop(lambda walk: walk[-1], stride, start)
    return jax.lax.collapse(path, 0, 2), jnp.minimum(count, most)


def _with_older(older_frames: list[Any], rows: Row) -> Row:
    """The rows `[T + 1, B]` end to end, each after one for every older frame of its stack."""
    blank = jax.tree.map(jnp.zeros_like, rows)._replace(back=jnp.ones_like(rows.back))
    older = [blank._replace(frame=frame) for frame in older_frames]

    def interleave(*parts: Array) -> Array:
        return jax.lax.collapse(jnp.stack(parts, 2), 0, 3)

    return jax.tree.map(interleave, *older, rows)


def search_in_turn(candidates: Candidates, count: int) -> tuple[Array, Array]:
    """Each sample's first candidate that begins a step, and whether it has one."""

    def goes_on(search: tuple[Array, Array, Array]) -> Array:
        attempt, _, found = search
        return ~found.all() & (attempt < _MOST_DRAWS)

    def redraw(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        attempt, rows, found = search
        new_rows, is_start = candidates(attempt)
        return attempt + 1, jnp.where(found, rows, new_rows), found | is_start

    start = jnp.int32(0), jnp.zeros(count, jnp.int32), jnp.zeros(count, bool)
    _, rows, found = jax.lax.while_loop(goes_on, redraw, start)
    return rows, found


def search_at_once(candidates: Candidates) -> tuple[Array, Array]:
    """`search_in_turn` without a loop, at each round of which a GPU would wait for the host."""
    rows, is_start = jax.vmap(candidates)(jnp.arange(_MOST_DRAWS, dtype=jnp.int32))
    first = is_start.argmax(0)
    return jnp.take_along_axis(rows, first[None], 0)[0], is_start.any(0)


def _with_last_row(steps: Array) -> Array:
    """`[T, ...]` as `[T + 1, ...]`, with zeros for the observation that no step leaves."""
    return jnp.concatenate([steps, jnp.zeros_like(steps[:1])])
