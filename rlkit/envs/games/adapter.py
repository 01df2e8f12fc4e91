"""One PettingZoo game as one Gymnasium environment, which a `SinglePool` can run and restore."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import gymnasium
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from rlkit.envs.boundary import (
    Info,
    Observations,
    ResetResult,
    StepResult,
    as_number,
    reset_env,
    step_env,
)
from rlkit.envs.games.observations import STATE, Agents, about, own_parts
from rlkit.envs.games.scores import Move, Scores
from rlkit.envs.host import Pool, action_splitter
from rlkit.envs.masks import LATE_MASK, MASK, usable_mask
from rlkit.errors import InputError

_DICTS = (dict, Mapping)  # the first is the usual one, and much quicker to test for

Rows = dict[Hashable, int]  # some agents, each with its place in `possible_agents`


class Layout(NamedTuple):
    """What a look at one game found.

    Attributes:
        agents: Its `possible_agents`.
        own_space: Of each agent's `own_parts`.
        action_space: Of each agent.
        state_space: Of `state()`; None if that is not read.
        masks: Where an agent's mask is: in its "observation" or its "info". With "refused", one
            in an `info` is an error, since nothing would obey it. With None it is ignored.
    """

    agents: Agents
    own_space: spaces.Dict
    action_space: spaces.Space
    state_space: spaces.Space | None
    masks: str | None


class GameAdapter(gymnasium.Env):
    """Its observations and actions have a row for each agent, and it ends when the game does.

    It is truncated if some agent was, since that agent's final observation needs a row.

    Args:
        pool: It says which keys of `info` are signals, and is told those that were reported.

    Attributes:
        scores: Of the episode that its latest step was in, until the pool takes them.
    """

    def __init__(self, game: Any, layout: Layout, pool: Pool) -> None:
        self.game = game
        self.scores: Scores | None = None
        self.render_mode = getattr(game.unwrapped, "render_mode", None)
        parts = dict(batch_space(layout.own_space, len(layout.agents)))  # type: ignore[call-overload]
        if layout.state_space is not None:
            parts[STATE] = layout.state_space
        self.observation_space = spaces.Dict(parts)
        self.action_space = batch_space(layout.action_space, len(layout.agents))
        self._layout = layout
        self._action_rows = action_splitter(layout.action_space)
        self._rows = {agent: row for row, agent in enumerate(layout.agents)}
        self._reader = Observations(layout.own_space)
        self._attributes = vars(game.unwrapped)  # so that comparing two adapters compares the games
        self._pool = pool

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        # PettingZoo has no common generator to save, so each episode gets a seed from ours.
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**31))
        observations, infos = reset_env(self.game, seed=seed)
        self._present = self._listed()
        if not self._present:
            raise InputError("the game's reset left `agents` empty: list the agents that begin")
        self._episode: Scores | None = None  # the signals may be named until the first step
        self._lingering: set[Hashable] = set()  # those that have ended, and are still listed
        self._observe(observations, infos, final={})
        return self._observation, {}

    def step(self, action: Any) -> StepResult:
        observations, rewards, terminations, truncations, infos = self._play(action)
        acted = self._present
        listed = self._listed()
        self._present = {
            x: row for x, row in listed.items() if not (terminations.get(x) or truncations.get(x))
        }
        for agent in self._lingering:
            if agent in self._present:
                raise _still_playing(agent)
        self._lingering = listed.keys() - self._present

        moves = {}
        cut: Rows = {}
        for agent, row in acted.items():
            has_left = agent not in self._present
            is_cut = has_left and bool(truncations.get(agent)) and not terminations.get(agent)
            if is_cut:
                cut[agent] = row
            try:
                reward = as_number("the reward", _entry(rewards, agent, "reward"))
                signals = self._signals(infos.get(agent) or {}) if self._pool.signals else {}
            except InputError as error:
                raise about(agent, error) from error
            moves[row] = Move(reward, signals, has_left and not is_cut, is_cut)
        self.scores = self._episode = self._episode or Scores(self._pool.signals)
        self.scores.add(moves)

        if self._present or cut:
            self._observe(observations, infos, final=cut)
        is_over = not self._present
        return self._observation, 0.0, is_over and not cut, is_over and bool(cut), {}

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _play(self, action: Any) -> Any:
        """Send each present agent its row of `action`, and return the game's five dicts."""
        actions = list(self._action_rows(action))
        try:
            results = step_env(self.game, {x: actions[row] for x, row in self._present.items()})
        except KeyError as error:
            for agent in self._lingering:
                if error.args == (agent,):
                    raise _still_playing(agent) from error
            raise
        for result in results:
            if not isinstance(result, _DICTS):
                raise InputError(f"a game's step must return five dicts, got {results!r:.200}")
        return results

    def _listed(self) -> Rows:
        """The game's `agents`."""
        agents = self.game.agents
        try:
            return {agent: self._rows[agent] for agent in agents}
        except KeyError as error:
            raise InputError(f"the game's agent {error} is not among its possible_agents") from None

    def _signals(self, info: Info) -> dict[str, float]:
        pool = self._pool
        pool.reported = pool.reported.union(info)
        return {name: as_number(f"the signal {name!r}", info.get(name, 0)) for name in pool.signals}

    def _observe(self, observations: Any, infos: Any, final: Rows) -> None:
        """Make the observation, with a row for each agent. An absent one has a copy of another."""
        reader = self._reader
        reader.begin(len(self._rows))
        seen = self._present | final
        for agent, row in seen.items():
            try:
                observation = _entry(observations, agent, "observation")
                parts = self._parts(observation, infos.get(agent) or {}, agent in final)
                reader.put(row, parts)
            except InputError as error:
                raise about(agent, error) from error
        for agent in self._rows.keys() - seen:
            reader.put(self._rows[agent], parts)
        self._observation = reader.finish()
        if self._layout.state_space is not None:
            self._observation[STATE] = self.game.state()

    def _parts(self, observation: Any, info: Info, is_final: bool) -> dict[str, Any]:
        masks = self._layout.masks
        if masks == "refused" and MASK in info:
            raise InputError(LATE_MASK)
        parts = own_parts(observation, is_masked=masks == "observation")
        if masks == "info":
            parts[MASK] = usable_mask(info.get(MASK), self._layout.own_space[MASK], is_final)
        return parts


def _still_playing(agent: Hashable) -> InputError:
    return InputError(
        f"the agent {agent!r} was terminated or truncated, but goes on playing: take it out of "
        "`agents` for at least one step, or do not say that it has ended"
    )


def _entry(results: Any, agent: Hashable, what: str) -> Any:
    try:
        return results[agent]
    except (LookupError, TypeError) as error:
        raise InputError(f"the game gave it no {what}: return a dict by agent") from error
