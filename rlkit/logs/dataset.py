"""Logged episodes, which take the place of an environment."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces

from rlkit.descriptions.spaces import build_space, describe_space
from rlkit.envs import HostEnv
from rlkit.errors import InputError, import_extra
from rlkit.logs.columns import Columns
from rlkit.logs.episodes import listed, read_episodes, spaces_of
from rlkit.logs.rows import Rows
from rlkit.replay.logs import Logs

_NO_REWARDS = "these logs have no rewards, so they can only be cloned"


def _refuse_to_play(*_: Any) -> NoReturn:
    raise InputError(
        "logs cannot be played: estimate the policy's return from them, or name an environment",
        "env",
    )


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset(HostEnv):
    """Episodes that were logged earlier. `train` and `sweep` take it where they take a task.

    Attributes:
        rows: The steps of all episodes, end to end.
        columns: What a table's columns held; None for recorded episodes.
        words: For each action column of words, those of the actions from 0 up.
        is_declared: A table's action space was given, and does not come from its data.
    """

    opener: Any = _refuse_to_play
    rows: Rows
    columns: Columns | None = None
    words: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)
    is_declared: bool = False

    @classmethod
    def from_episodes(
        cls,
        episodes: Iterable[Any],
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
    ) -> "Dataset":
        """From a Minari dataset, or from dicts or objects with the fields of its episodes.

        Args:
            episodes: Each has `observations` and `actions` in the task's own units. It may have
                one more observation than actions, `rewards`, `terminations`, `truncations`, and
                action masks in its `infos`. One that does not say that it terminated was cut.
            observation_space: By default that of `episodes`, or else one that fits the data.
            action_space: Likewise. One that comes from the data ends at the logged extremes.

        Example:
            >>> episode = {"observations": [[0.0], [1.0], [3.0]], "actions": [0, 1]}
            >>> data = Dataset.from_episodes([episode | {"rewards": [2.0, 0.5]}])
            >>> data.returns.tolist(), data.action_space
            ([2.5], Discrete(2))
        """
        if observation_space is None:
            observation_space = getattr(episodes, "observation_space", None)
        if action_space is None:
            action_space = getattr(episodes, "action_space", None)
        episodes = listed(episodes)
        return cls.of_spaces(episodes, *spaces_of(episodes, observation_space, action_space))

    @classmethod
    def of_spaces(
        cls, episodes: list[Any], observation_space: spaces.Space, action_space: spaces.Space
    ) -> "Dataset":
        """`from_episodes` with exactly these spaces, which no mask of the episodes joins."""
        rows = read_episodes(episodes, observation_space, action_space)
        return cls(observation_space, action_space, rows=rows)

    @classmethod
    def from_table(  # noqa: PLR0913 (the manual shows these arguments)
        cls,
        table: Any,
        *,
        observations: Sequence[str],
        actions: Sequence[str],
        reward: str | None = None,
        episode: str | None = None,
        time: str | None = None,
        terminated: str | None = None,
        action_space: spaces.Space | None = None,
        words: Any = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> "Dataset":
        """From a table in which a row is an observation, the action taken on it, and its reward.

        Args:
            table: A pandas DataFrame, or the path of a CSV or a `.parquet` file.
            observations: The columns of numbers that the policy reads, in that order.
            actions: The columns of numbers or words that it chooses.
            reward: Only cloning can do without it.
            episode: The column that says which rows belong together. Without it, an episode ends
                only where it terminates.
            time: A column of numbers, dates or times that orders the rows of an episode. Without
                it, the table's order holds.
            terminated: A column of flags that mark the steps which ended the task.
            action_space: By default the smallest that holds the logged actions.
            words: The words of the actions from 0 up, or a dict of such lists by column. By
                default they are in alphabetical order.
            decimal: "." or ",", where the table's numbers could be read with either.
            encoding: Of a CSV file that is in none of UTF-8, UTF-16 and Windows-1252.

        Raises:
            ValueError: With the line, the column and the cause, for a cell that cannot be read.
        """
        for package in ("pandas", "pyarrow", "charset_normalizer"):
            import_extra(package, "logs")
        from rlkit.logs.tables import read_steps

        columns = Columns(
            observations, actions, reward, episode, time, terminated, decimal, words, encoding
        )
        rows, space, words = read_steps(table, columns, action_space)
        return cls(
            spaces.Box(-np.inf, np.inf, rows.observation.shape[1:]),
            space,
            rows=rows,
            columns=columns,
            words=words,
            is_declared=action_space is not None,
        )

    @classmethod
    def like(cls, description: Mapping[str, Any], table: Any, **changes: Any) -> "Dataset":
        """A table, read with the arguments in a run's `description` of logs, and `changes`."""
        columns = description["columns"] | changes
        given = description["action_space"]
        return cls.from_table(table, action_space=given and build_space(given), **columns)

    @property
    def returns(self) -> np.ndarray:
        """The sum of each episode's rewards, `[episodes]`."""
        if self.rows.reward is None:
            raise InputError(_NO_REWARDS)
        return self.rows.sums(self.rows.reward)

    def check_outcomes(self) -> None:
        """Raise unless the logs say what some action earned, and what it led to."""
        if self.rows.reward is None:
            raise InputError(_NO_REWARDS)
        if not self.rows.is_transition.any():
            raise InputError(
                "no step of these logs has a next observation or terminates: check which column "
                "is the episode, or mark the steps that end the task as terminated"
            )

    @property
    def lengths(self) -> np.ndarray:
        """The number of each episode's steps, `[episodes]`."""
        return self.rows.lengths

    @functools.cached_property
    def logs(self) -> Logs:
        """What a pure update reads. All the runs of a process share this one copy."""
        return self.rows.as_logs()

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        """What a saved run keeps in place of the data."""
        found: dict[str, Any] = {"digest": self.rows.digest(), "words": dict(self.words)}
        if self.columns:
            found["columns"] = dataclasses.asdict(self.columns)
            found["action_space"] = describe_space(self.action_space) if self.is_declared else None
        return found

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "logs"}

    def __repr__(self) -> str:
        lengths = self.lengths
        return f"Dataset({len(lengths):,} episodes, {lengths.sum():,} steps, {self.action_space})"
