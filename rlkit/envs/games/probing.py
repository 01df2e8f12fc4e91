"""A `HostEnv` from a look at one built game, and the refusal of what is no such game."""

import contextlib
import functools
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.descriptions.spaces import describe_space
from rlkit.envs import masks
from rlkit.envs.boundary import reset_env
from rlkit.envs.games.adapter import Layout
from rlkit.envs.games.observations import AGENT, STATE, Agents, own_parts
from rlkit.envs.games.pool import GamePool
from rlkit.envs.host import Build, HostEnv
from rlkit.envs.layers import is_a
from rlkit.envs.traits import env_traits
from rlkit.errors import InputError, InputTypeError

_PASS = "pass a function that returns a PettingZoo ParallelEnv"


def is_game(env: Any) -> bool:
    """Whether it is a PettingZoo `ParallelEnv`."""
    return is_a(env, "ParallelEnv", package="pettingzoo")


def refuse_other_games(env: Any) -> None:
    """Raise for a game that is turn-based, or that SuperSuit has made a vector environment of."""
    if is_a(env, "AECEnv", package="pettingzoo"):
        raise InputTypeError(
            f"this game has PettingZoo's turn-based AEC API: {_PASS}, such as its module's "
            "parallel_env. If the agents move at once, pettingzoo.utils.aec_to_parallel converts it"
        )
    if is_a(env, package="supersuit.vector"):
        raise InputTypeError(
            f"{type(env).__name__} is a vector environment of SuperSuit, which hides who has left "
            f"the game: {_PASS}, without pettingzoo_env_to_vec_env_v1 and concat_vec_envs_v1"
        )


def from_game_probe(probe: Any, build: Build, wants_mask: bool, wants_state: bool) -> HostEnv:
    """The `HostEnv` whose games come from `build(render)`, as `probe` did. It closes that."""
    with contextlib.closing(probe):
        traits = env_traits(probe.unwrapped, is_fresh=True)
        layout = _layout(probe, wants_mask, wants_state)
    row: dict[str, Any] = {**layout.own_space, AGENT: spaces.Discrete(len(layout.agents))}
    if layout.state_space is not None:
        row[STATE] = layout.state_space
    return HostEnv(
        spaces.Dict(row),
        layout.action_space,
        functools.partial(GamePool, build, layout),
        traits=traits,
        render_fps=getattr(probe, "metadata", {}).get("render_fps"),
        agents=tuple(layout.agents),
    )


def _layout(game: Any, wants_mask: bool, wants_state: bool) -> Layout:
    agents = _possible_agents(game)
    observed = _shared_space(game, agents, "observation_space")
    action_space = _shared_space(game, agents, "action_space")
    _, infos = reset_env(game, seed=0)
    state_space = _state_space(game) if wants_state else None
    source = "observation" if masks.has_mask(observed) else None
    if wants_mask and masks.may_be_masked(observed, action_space):
        first_infos = [infos.get(agent) or {} for agent in agents]
        given = [info[masks.MASK] for info in first_infos if masks.MASK in info]
        source = "info" if given else "refused"
        if given:
            observed = masks.masked_space(observed, action_space, *given)
    own_space = spaces.Dict(own_parts(observed, masks.has_mask(observed)))
    return Layout(agents, own_space, action_space, state_space, source)


def _possible_agents(game: Any) -> Agents:
    agents = getattr(game, "possible_agents", None)
    if agents is None or len(agents) == 0:
        raise InputError(
            "the game has no possible_agents: list there every agent that can ever take part"
        )
    agents = tuple(x.item() if isinstance(x, np.generic) else x for x in agents)
    for agent in agents:
        if not isinstance(agent, str | int):
            raise InputTypeError(f"the agent {agent!r} must be named by text or a whole number")
        if agents.count(agent) > 1:
            raise InputError(f"the agent {agent!r} is in possible_agents twice")
    return agents


def _shared_space(game: Any, agents: Agents, name: str) -> spaces.Space:
    """The space that the method `name` gives for every agent."""
    method = getattr(game, name)
    if not callable(method):
        raise InputTypeError(f"the game's {name} must be a method that takes an agent")
    first, *others = agents
    space = method(first)
    description = describe_space(space, f"the {name} of {first!r}")
    for agent in others:
        if describe_space(method(agent), f"the {name} of {agent!r}") != description:
            raise InputError(
                f"the agents share one policy, but the {name} of {agent!r} is {method(agent)}, "
                f"and that of {first!r} is {space}: give them one space, as SuperSuit's "
                "pad_observations_v0 and pad_action_space_v0 do"
            )
    return space


def _state_space(game: Any) -> spaces.Space | None:
    """The space of what `state()` returns in a game that has begun; None if it has no state."""
    if not callable(game.unwrapped.state):  # many games keep their own data under that name
        return None
    try:
        state = game.state()
    except NotImplementedError:
        return None
    except Exception as error:
        error.add_note("To train without the game's state(), pass game_state=False to make.")
        raise
    declared = getattr(game, "state_space", None)
    if isinstance(declared, spaces.Space):
        return declared
    if np.asarray(state).dtype.kind not in "biuf":
        raise InputTypeError(
            "the game's state() is no array of numbers: declare its state_space, or pass "
            "game_state=False to rlkit.envs.make"
        )
    return spaces.Box(-np.inf, np.inf, np.shape(state))
