"""Logged episodes as a ring that is full and never changes."""

import jax.numpy as jnp
from jax import Array

from rlkit.pytrees import take
from rlkit.replay.ring import Ring
from rlkit.trajectory import Trajectory


class Logs(Ring):
    """What `Dataset.logs` gives to an update. Its items are `Row`s, in the order of time.

    Unlike a replay buffer, it holds whole observations, and actions in the task's own units.

    Attributes:
        acted: `[rows]`: an action was taken here, even if what followed is unknown.
        elapsed: `[rows]`: how many rows lead up to this one without a break.
    """

    acted: Array
    elapsed: Array

    def with_every_action(self) -> "Logs":
        """For a learner that needs no outcomes: a step whose successor is unknown terminates."""
        is_last = self.acted & (self.items.ahead == 0)
        return self.replace(items=self.items._replace(terminated=is_last))

    def block(self, start: Array, length: int) -> Trajectory:
        """The `length` rows from `start` on, as one environment's, with padding past the end."""
        rows = start + jnp.arange(length + 1)[:, None]
        is_inside = rows < self.size
        rows = jnp.minimum(rows, self.size - 1)
        items = self.read(rows)
        steps = take(items, slice(length))
        return Trajectory(
            observation=items.frame,
            first=(self.elapsed[rows] == 0) | ~is_inside,
            action=steps.action,
            log_prob=jnp.zeros_like(steps.reward),
            reward=steps.reward,
            terminated=steps.terminated & is_inside[:-1],
        )
