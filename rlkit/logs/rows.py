"""Logged episodes end to end, with a row for each observation."""

import hashlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlkit.replay.logs import Logs
from rlkit.replay.trajectories import Row


class Rows(NamedTuple):
    """NumPy arrays `[rows, ...]`, in the task's own units.

    Attributes:
        observation: A pytree.
        action: A pytree. Where none was taken, it repeats the one before.
        reward: None if the logs have no rewards. It is 0 where no action was taken.
        acted: False for a final observation.
        terminated: This row's step ended the task.
        goes_on: The next row is what this row's step led to.
        first: This row begins an episode.
    """

    observation: Any
    action: Any
    reward: np.ndarray | None
    acted: np.ndarray
    terminated: np.ndarray
    goes_on: np.ndarray
    first: np.ndarray

    @property
    def is_transition(self) -> np.ndarray:
        """Whether it is known what each row's step led to."""
        return self.terminated | self.goes_on

    @property
    def episode(self) -> np.ndarray:
        """The number of each row's episode."""
        return np.cumsum(self.first) - 1

    @property
    def lengths(self) -> np.ndarray:
        """The number of each episode's steps."""
        return self.sums(self.acted).astype(int)

    @property
    def terminates(self) -> np.ndarray:
        """Whether each episode ends the task, and is not merely cut."""
        return self.sums(self.terminated) > 0

    @property
    def elapsed(self) -> np.ndarray:
        """How many rows lead up to each one without a break."""
        numbers = np.arange(len(self.first), dtype=np.int32)
        follows = np.roll(self.goes_on, 1)
        return numbers - np.maximum.accumulate(np.where(follows, 0, numbers))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each episode's sum of a number that every row has."""
        return np.add.reduceat(values, np.flatnonzero(self.first), dtype=np.float64)

    def digest(self) -> str:
        """Short text that changes with any number."""
        content = hashlib.sha256()
        for array in jax.tree.leaves(self):
            content.update(np.ascontiguousarray(array).data)
        return content.hexdigest()[:16]

    def as_logs(self) -> Logs:
        """The form that an update reads."""
        rows: Any = jax.device_put(self)
        items = Row(
            frame=rows.observation,
            action=rows.action,
            reward=jnp.zeros(len(self.first), jnp.float32) if self.reward is None else rows.reward,
            terminated=rows.terminated,
            ahead=jnp.int32(rows.goes_on),
            back=jnp.ones(len(self.first), jnp.int32),
        )
        size = jnp.int32(len(self.first))
        return Logs(items, size, jnp.int32(0), rows.acted, jax.device_put(self.elapsed))
