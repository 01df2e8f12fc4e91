"""A policy that speaks in the names and the words of the table that it learnt from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlkit.deploy.policy import Policy
from rlkit.errors import InputError


class TablePolicy:
    """A `Policy` that also takes a row by column names, and answers in an action's words.

    Args:
        observations: The columns that make an observation, in order.
        words: For each action column of words, those of the actions from 0 up.
    """

    def __init__(
        self, policy: Policy, observations: Sequence[str], words: Mapping[str, Sequence[str]]
    ) -> None:
        self._policy = policy
        self._observations = observations
        self._words = {name: np.array(own, object) for name, own in words.items()}
        self.observation_space = policy.observation_space
        self.action_space = policy.action_space
        self.reset = policy.reset

    def __call__(self, observation: Any) -> Any:
        """The action for numbers in the columns' order, a dict of them, or a DataFrame's rows."""
        if hasattr(observation, "keys"):
            observation = self._in_order(observation)
        action = self._policy(observation)
        if isinstance(action, Mapping):
            return {name: self._worded(name, part) for name, part in action.items()}
        return self._worded(next(iter(self._words), ""), action)

    def _in_order(self, row: Any) -> np.ndarray:
        keys = {str(key).strip().casefold(): key for key in row.keys()}  # noqa: SIM118
        columns = []
        for name in self._observations:
            key = name if name in row else keys.get(name.casefold())
            if key is None:
                raise InputError(f"the observation lacks {name!r}: it needs {self._observations}")
            columns.append(row[key])
        return np.stack(columns, -1)

    def _worded(self, name: str, action: Any) -> Any:
        return self._words[name][action] if name in self._words else action
