"""What the shared policy and its critic read for one agent of a game."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from gymnasium import spaces

from rlkit.envs.masks import MASK
from rlkit.errors import InputError

AGENT = "agent"  # the agent's place in `possible_agents`
STATE = "privileged_state"  # only critics read it

Agents = Sequence[Hashable]


def own_parts(observation: Any, is_masked: bool) -> dict[str, Any]:
    """An agent's own observation, or its space, under "observation", with any mask beside it."""
    if not is_masked:
        return {"observation": observation}
    if not isinstance(observation, Mapping) or MASK not in observation.keys():  # noqa: SIM118
        raise InputError(
            f"the observation needs its mask: pass {{'observation': ..., {MASK!r}: ...}}"
        )
    rest = {key: part for key, part in observation.items() if key != MASK}
    if rest.keys() == {"observation"}:
        return {**rest, MASK: observation[MASK]}
    inner = spaces.Dict(rest) if isinstance(observation, spaces.Dict) else rest
    return {"observation": inner, MASK: observation[MASK]}


def about(agent: Hashable, error: InputError) -> InputError:
    """The error, saying which agent it concerns."""
    return InputError(f"for the agent {agent!r}, {error}")
