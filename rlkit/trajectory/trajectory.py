"""A rollout of several environments as time-major arrays."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlkit.errors import InputTypeError
from rlkit.masking import check_shape
from rlkit.trajectory.packing import Episode, pack

_MASK = "action_mask"


class EndedEpisodes(NamedTuple):
    """For each environment, `[B]`: how many episodes ended, and sums over all their steps."""

    count: Any  # type: ignore[assignment]
    length: Any
    signals: dict[str, Any]


class Trajectory(struct.PyTreeNode):
    """`T` steps of `B` environments, time-major, with `T + 1` observations.

    When a time limit cuts an episode, its final observation takes a row of its own and the step
    that leaves that row is a padding step. Its action, log-probability, reward and signals may
    be anything, NaN too. A termination needs no padding step.

    Attributes:
        observation: A pytree of `[T + 1, B, ...]`, as the environment gave it.
        first: `[T + 1, B]`: this observation begins an episode, and carries reset before it.
        action: `[T, B, ...]`, the raw sample: before clipping, tanh or a space's start.
        log_prob: `[T, B]`, of that sample under the policy that acted.
        reward: `[T, B]`.
        terminated: `[T, B]`: this step ended the task, so nothing is bootstrapped.
        carry: The model's carry before `observation[0]`; `()` if it is feed-forward. None
            stands for the initial carry.
        running_return: `[B]`, each episode's discounted return before step 0. Only reward
            scaling reads it, and None stands for zeros.
        signals: Name -> `[T, B]`: numbers that the environment reported besides the reward.
        ended: The episodes that ended here, with their steps in earlier trajectories too. The
            drivers fill it in; read it by `ended_episodes`.
        elapsed: `[B]`, the steps that each episode took before step 0. Without it, only the
            episodes that begin here show the learner how long they last.
        is_recorded: `action` is as the environment took it, and `log_prob` is unknown. It is
            static. An update maps those actions to raw samples, if it can learn from them.
    """

    observation: Any
    first: Any
    action: Any
    log_prob: Any
    reward: Any
    terminated: Any
    carry: Any = ()
    running_return: Any = None
    signals: dict[str, Any] = struct.field(default_factory=dict)
    ended: EndedEpisodes | None = None
    elapsed: Any = None
    is_recorded: bool = struct.field(pytree_node=False, default=False)

    @property
    def valid(self) -> jax.Array:
        """`[T, B]`: the step is a real transition, not padding."""
        return self.terminated | ~self.first[1:]

    @property
    def truncated(self) -> jax.Array:
        """`[T, B]`: the step is valid and not terminated, and the next step is padding."""
        valid = self.valid
        padding_next = jnp.pad(~valid[1:], ((0, 1), (0, 0)))
        return valid & ~self.terminated & padding_next

    def ended_episodes(self) -> EndedEpisodes:
        """`ended`; without it, the episodes that both begin and end in this trajectory."""
        if self.ended is not None:
            return self.ended
        rows = jnp.arange(len(self.reward))[:, None]
        ends = self.terminated | self.truncated
        has_begun = jnp.cumsum(self.first[:-1], 0) > 0
        whole = self.valid & has_begun & (rows <= jnp.where(ends, rows, -1).max(0))
        sums = {name: jnp.where(whole, x, 0).sum(0) for name, x in self.signals.items()}
        return EndedEpisodes((ends & whole).sum(0), whole.sum(0, dtype=jnp.float32), sums)

    @classmethod
    def from_episodes(cls, episodes: Iterable[Any], carry: Any = None) -> "Trajectory":
        """Pack ragged episodes, one to an environment, padded to one of a few lengths.

        Args:
            episodes: Each an `Episode`, or a mapping with its fields. Or each a recorded one,
                such as Minari's: a mapping or an object with `observations`, `actions`, `rewards`
                and `terminations`, as the environment gave and took them.
            carry: The carry before each episode; by default the model's initial one.

        Example:
            >>> short = Episode(np.zeros((2, 4)), [0], [-0.7], [1.0], terminated=True)
            >>> long = Episode(np.zeros((4, 4)), [0, 1, 1], [-0.7] * 3, [1.0] * 3)
            >>> Trajectory.from_episodes([short, long]).valid.sum(0).tolist()
            [1, 3]
        """
        episodes = list(episodes)
        is_recorded = any(recorded_field(x, "actions") is not None for x in episodes)
        if is_recorded:
            episodes = [_from_recording(episode) for episode in episodes]
        columns = [[episode] for episode in episodes]
        return cls(**pack(columns), carry=carry, is_recorded=is_recorded)

    def check(self) -> tuple[int, int]:
        """Return `T` and `B`, or raise a ValueError that names the field of the wrong shape."""
        first = np.shape(self.first)
        if len(first) != 2 or first[0] < 2 or first[1] < 1:
            raise ValueError(f"trajectory.first must have shape [T + 1, B], got {first}")
        steps = first[0] - 1
        width = first[1]
        for name in ("reward", "log_prob", "terminated"):
            check_shape(f"trajectory.{name}", getattr(self, name), (steps, width))
        for name, signal in self.signals.items():
            check_shape(f"trajectory.signals[{name!r}]", signal, (steps, width))
        for name in ("running_return", "elapsed"):
            if getattr(self, name) is not None:
                check_shape(f"trajectory.{name}", getattr(self, name), (width,))
        for name in ("first", "terminated"):
            flags = getattr(self, name)
            dtype = getattr(flags, "dtype", type(flags))
            if dtype != np.bool_:
                raise ValueError(f"trajectory.{name} must be an array of dtype bool, got {dtype}")
        return steps, width


def recorded_field(episode: Any, name: str) -> Any:
    """A mapping's entry or an object's attribute; None if it has none of that name."""
    return episode.get(name) if isinstance(episode, Mapping) else getattr(episode, name, None)


def recorded_fields(recording: Any, *names: str) -> list[Any]:
    """The fields of a recorded episode, which must have them all."""
    fields = {name: recorded_field(recording, name) for name in names}
    missing = [name for name, value in fields.items() if value is None]
    if missing:
        raise InputTypeError(f"a recorded episode needs {', '.join(names)}; one lacks {missing[0]}")
    return list(fields.values())


def recorded_masks(recording: Any) -> list[Any]:
    """Each step's action mask, if the episode has `infos`: a dict of sequences, or the reverse."""
    infos = recorded_field(recording, "infos")
    if isinstance(infos, Mapping):
        return steps_of(infos.get(_MASK, ()))
    return [info[_MASK] for info in (() if infos is None else infos) if _MASK in info]


def steps_of(recorded: Any) -> list[Any]:
    """A sequence of steps as a list; and likewise a dict with a sequence for each of its parts."""
    if not isinstance(recorded, Mapping):
        return list(recorded)
    parts = zip(*map(steps_of, recorded.values()), strict=True)
    return [dict(zip(recorded, step, strict=True)) for step in parts]


def _from_recording(recording: Any) -> Episode:
    observation, action, reward, terminated = recorded_fields(
        recording, "observations", "actions", "rewards", "terminations"
    )
    masks = recorded_masks(recording)
    if masks and not (isinstance(observation, Mapping) and _MASK in observation):
        observation = {"observation": observation, _MASK: masks}  # as `envs.make` gives it
    return Episode(observation, action, np.zeros(np.shape(reward)), reward, terminated)
