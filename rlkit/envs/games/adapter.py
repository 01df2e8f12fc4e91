"""One PettingZoo game as one Gymnasium environment, which a `SinglePool` can run and restore."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import gymnasium
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from rlkit.envs.boundary import Observations, as_number, reset_env, step_env
from rlkit.envs.games.observations import STATE, Agents, about, own_parts
from rlkit.envs.games.scores import Scores
from rlkit.envs.host import action_splitter
from rlkit.envs.masks import LATE_MASK, MASK, usable_mask
from rlkit.errors import InputError

_DICTS = (dict, Mapping)  # the first is the usual one, and much quicker to test for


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


class Turn:
    """What one step of a game did to its agents, and the `scores` of its episode after that.

    Attributes:
        rewards: By the row of each agent that acted.
        signals: Likewise.
        terminated: The rows of those whose stay has ended.
        truncated: The rows of those that were cut off.
        reported: The keys of their `info`.
    """

    def __init__(self, scores: Scores) -> None:
        self.scores = scores
        self.rewards: dict[int, float] = {}
        self.signals: dict[int, Mapping[str, float]] = {}
        self.terminated: list[int] = []
        self.truncated: list[int] = []
        self.reported: set[str] = set()


class GameAdapter(gymnasium.Env):
    """Its observations and actions have a row for each agent, and it ends when the game does.

    It is truncated if some agent was, since that agent's final observation needs a row.

    Args:
        watched: Gives the keys of each agent's `info` that are signals.

    Attributes:
        turn: Of the latest step, until the pool takes it.
    """

    def __init__(self, game: Any, layout: Layout, watched: Callable[[], tuple[str, ...]]) -> None:
        self.game = game
        self.turn: Turn | None = None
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
        self._watched = watched

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        # PettingZoo has no common generator to save, so each episode gets a seed from ours.
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**31))
        observations, infos = reset_env(self.game, seed=seed)
        self._present = self._listed()
        if not self._present:
            raise InputError("the game's reset left `agents` empty: list the agents that begin")
        self._scores: Scores | None = None  # the signals may be named until the first step
        self._arrivals = len(self._present)  # how many of them have yet to make their first step
        self._lingering: Agents = []  # those that have ended, and that the game still lists
        self._observe(observations, infos, self._present, final=[])
        return self._observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminations, truncations, infos = self._play(action)
        listed = self._listed()
        for agent in self._lingering:
            if agent in listed and not (terminations.get(agent) or truncations.get(agent)):
                raise _still_playing(agent)
        self._scores = scores = self._scores or Scores(self._watched())
        self.turn = turn = Turn(scores)
        self._collect_earnings(turn, rewards, infos)
        scores.add(turn.rewards, turn.signals, arrivals=self._arrivals)

        self._lingering = [x for x in listed if terminations.get(x) or truncations.get(x)]
        self._arrivals = 0
        cut: Agents = []
        if self._lingering or listed != self._present:
            cut = self._change_players(turn, listed, terminations, truncations)
        if self._present or cut:
            self._observe(observations, infos, self._present, final=cut)
        is_over = not self._present
        return self._observation, 0.0, is_over and not cut, is_over and bool(cut), {}

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _play(self, action: Any) -> Any:
        """Send each present agent its row of `action`, and return the game's five dicts."""
        rows = list(self._action_rows(action))
        try:
            results = step_env(self.game, {x: rows[self._rows[x]] for x in self._present})
        except KeyError as error:
            for agent in self._lingering:
                if error.args == (agent,):
                    raise _still_playing(agent) from error
            raise
        for result in results:
            if not isinstance(result, _DICTS):
                raise InputError(f"a game's step must return five dicts, got {results!r:.200}")
        return results

    def _listed(self) -> list[Hashable]:
        """The game's `agents`, in a list of our own."""
        listed = list(self.game.agents)
        for agent in listed:
            if agent not in self._rows:
                raise InputError(f"the game's agent {agent!r} is not among its possible_agents")
        return listed

    def _collect_earnings(self, turn: Turn, rewards: Any, infos: Any) -> None:
        """Put the reward and the signals of each agent that acted into `turn`."""
        names = self._watched()
        for agent in self._present:
            row = self._rows[agent]
            try:
                turn.rewards[row] = as_number("the reward", _entry(rewards, agent, "reward"))
                if names:
                    info = infos.get(agent) or {}
                    turn.reported.update(info)
                    turn.signals[row] = _signals(names, info)
            except InputError as error:
                raise about(agent, error) from error

    def _change_players(
        self, turn: Turn, listed: Agents, terminations: Any, truncations: Any
    ) -> Agents:
        """Note who has ended and who has joined, and return those that were cut off."""
        acted = self._present
        cut = [x for x in acted if truncations.get(x) and not terminations.get(x)]
        self._present = [x for x in listed if x not in self._lingering]
        self._arrivals = len(set(self._present) - set(acted))
        turn.truncated = [self._rows[x] for x in cut]
        turn.terminated = [self._rows[x] for x in acted if x not in self._present and x not in cut]
        return cut

    def _observe(self, observations: Any, infos: Any, present: Agents, final: Agents) -> None:
        """Make the observation, with a row for each agent. An absent one has a copy of another."""
        reader = self._reader
        reader.begin(len(self._rows))
        unread = set(self._rows.values())
        for agent in (*present, *final):
            try:
                observation = _entry(observations, agent, "observation")
                parts = self._parts(observation, infos.get(agent) or {}, agent in final)
                reader.put(self._rows[agent], parts)
            except InputError as error:
                raise about(agent, error) from error
            unread.remove(self._rows[agent])
        for row in unread:
            reader.put(row, parts)
        self._observation = reader.finish()
        if self._layout.state_space is not None:
            self._observation[STATE] = self.game.state()

    def _parts(self, observation: Any, info: Mapping[str, Any], is_final: bool) -> dict[str, Any]:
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


def _signals(names: tuple[str, ...], info: Mapping[str, Any]) -> dict[str, float]:
    return {name: as_number(f"the signal {name!r}", info.get(name, 0)) for name in names}


def _entry(results: Any, agent: Hashable, what: str) -> Any:
    try:
        return results[agent]
    except (LookupError, TypeError) as error:
        raise InputError(f"the game gave it no {what}: return a dict by agent") from error
