"""The policy that a game's agents share, for a dict of their observations."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from rlkit.deploy.policy import Policy
from rlkit.envs.boundary import Observations
from rlkit.envs.games.observations import AGENT, Agents, about, own_parts
from rlkit.envs.host import action_splitter
from rlkit.envs.masks import has_mask
from rlkit.errors import InputError, InputTypeError


class GamePolicy:
    """Maps a dict of observations by agent to a dict of actions. `run.policy()` makes one.

    Each agent has a carry of its own. An agent that a call leaves out has left the game, and gets
    a fresh carry if it joins again. A key that is no agent is ignored.

    Args:
        policy: The policy for a batch of rows.
        agents: The game's `possible_agents`.
    """

    def __init__(self, policy: Policy, agents: Agents) -> None:
        self._policy = policy
        self._action_rows = action_splitter(policy.action_space)
        self._rows = {agent: row for row, agent in enumerate(agents)}
        self._reader = Observations(policy.observation_space)
        self._is_masked = has_mask(policy.observation_space)

    def reset(self, agents: Iterable[Hashable] | None = None) -> None:
        """Begin a new episode, for everyone or for some `agents`."""
        try:
            rows = None if agents is None else [self._rows[agent] for agent in agents]
        except KeyError as error:
            raise InputError(f"{error} is no agent: they are {list(self._rows)}") from None
        self._policy.reset(rows)

    def __call__(self, observations: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """An action for each agent that has an observation."""
        if not isinstance(observations, Mapping):
            raise InputTypeError(f"pass a dict of observations by agent: {list(self._rows)}")
        present = {agent: row for agent, row in self._rows.items() if agent in observations}
        if not present:
            raise InputError(f"none of {list(observations)} is an agent: {list(self._rows)}")
        self._reader.begin(len(self._rows))
        for agent, row in present.items():
            try:
                parts = own_parts(observations[agent], self._is_masked) | {AGENT: row}
                self._reader.put(row, parts)
            except InputError as error:
                raise about(agent, error) from error
        absent = [row for agent, row in self._rows.items() if agent not in present]
        for row in absent:  # every call has one size, so that one program serves all
            self._reader.put(row, parts)
        batch = self._policy(self._reader.finish())
        self._policy.reset(absent)
        actions = list(self._action_rows(batch))
        return {agent: actions[row] for agent, row in present.items()}
