"""A pool of games, whose rows are their agents."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rlkit.envs.games.adapter import GameAdapter, Layout
from rlkit.envs.games.observations import AGENT, STATE
from rlkit.envs.games.scores import Moves, no_results
from rlkit.envs.host import Build, Pool, Snapshot, Step
from rlkit.envs.single_pool import SinglePool


class GamePool(Pool):
    """Game g has the rows from `g * agents` on. An absent agent's steps are padding steps.

    Args:
        build: `render -> a PettingZoo ParallelEnv`.
    """

    def __init__(self, build: Build, layout: Layout, games: int, seed: int, render: bool) -> None:
        def adapted(render: bool) -> GameAdapter:
            return GameAdapter(build(render), layout, self)

        self._games = SinglePool(adapted, games, seed, render)
        self._agents = len(layout.agents)
        self._indices = np.tile(np.arange(self._agents), games)

    def reset(self) -> Any:
        return self._by_agent(self._games.reset())

    def hold(self, which: np.ndarray) -> None:
        self._games.hold(which[:: self._agents])

    def step(self, actions: Any) -> Step:
        for adapter in self._games.envs:
            adapter.scores = None  # as they stay in a game that waits or begins anew
        played = self._games.step(jax.tree.map(self._by_game, actions))
        size = len(self._indices)
        step = Step(
            observation=self._by_agent(played.observation),
            reward=np.zeros(size, np.float32),
            terminated=np.zeros(size, bool),
            truncated=np.zeros(size, bool),
            first=np.ones(size, bool),
            signals={name: np.zeros(size, np.float32) for name in self.signals},
            games=no_results(len(played.first), self.signals) | {"ended": played.ended},
        )
        for game, adapter in enumerate(self._games.envs):
            if adapter.scores:
                adapter.scores.write(step.games, game)
                _write_moves(adapter.scores.moves, game * self._agents, step)
        return step

    def _by_game(self, actions: np.ndarray) -> np.ndarray:
        return actions.reshape(-1, self._agents, *actions.shape[1:])

    def _by_agent(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """The games' observations, `[games, agents, ...]`, with one row for each agent."""
        own = {name: part for name, part in observation.items() if name != STATE}
        rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), own)
        rows[AGENT] = self._indices.copy()
        if STATE in observation:
            rows[STATE] = jax.tree.map(lambda x: x.repeat(self._agents, 0), observation[STATE])
        return rows

    def render(self) -> np.ndarray:
        return self._games.render()

    def close(self) -> None:
        self._games.close()

    def snapshot(self) -> Snapshot | None:
        return self._games.snapshot()

    def restore(self, snapshot: Snapshot) -> bool:
        return self._games.restore(snapshot)

    def outlives_episodes(self) -> bool:
        return self._games.outlives_episodes()


def _write_moves(moves: Moves, start: int, step: Step) -> None:
    """Put one game's moves into its rows of `step`, which begin at `start`."""
    for place, move in moves.items():
        row = start + place
        step.reward[row] = move.reward
        step.first[row] = step.terminated[row] = move.terminated
        step.truncated[row] = move.truncated
        for name, value in move.signals.items():
            step.signals[name][row] = value
