"""The spaces that logged values suggest, and the check of actions against a given one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.descriptions.spaces import space_leaves
from rlkit.envs.boundary import whole_range
from rlkit.envs.masks import MASK

MOST_CHOICES = 20


def observation_space_of(observations: Any, key: Any = None) -> spaces.Space:
    """An unbounded space for observations `[steps, ...]`, or for a dict of such arrays."""
    if isinstance(observations, Mapping):
        parts = observations.items()
        return spaces.Dict({key: observation_space_of(part, key) for key, part in parts})
    shape = observations.shape[1:]
    if key == MASK:
        return spaces.MultiBinary(shape[0])
    if observations.dtype == np.uint8:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape)


def action_space_of(actions: Any) -> spaces.Space:
    """The smallest space that holds actions `[steps, ...]`, or a dict of such arrays.

    Integers are choices if they span at most `MOST_CHOICES` values, and else amounts.
    """
    if isinstance(actions, Mapping):
        return spaces.Dict({key: action_space_of(part) for key, part in actions.items()})
    is_whole = actions.dtype.kind != "f"
    dtype = np.int64 if is_whole else np.float32
    low = np.asarray(actions.min(0), dtype)
    high = np.asarray(actions.max(0), dtype)
    if not (is_whole and np.all(high - low < MOST_CHOICES)):
        return spaces.Box(low, high, dtype=dtype)
    if actions.ndim == 1:
        return spaces.Discrete(int(high - low) + 1, start=int(low))
    return spaces.MultiDiscrete(high - low + 1, start=low)


def holds(outer: spaces.Space, inner: spaces.Space) -> bool:
    """Whether every action of `inner` is one of `outer`, in the same form."""
    outer_parts = dict(space_leaves(outer))
    inner_parts = dict(space_leaves(inner))
    if outer_parts.keys() != inner_parts.keys():
        return False
    return all(_holds_part(outer_parts[path], part) for path, part in inner_parts.items())


def union(first: spaces.Space, second: spaces.Space) -> spaces.Space | None:
    """The smallest space that holds the actions of both; None if those differ in form."""
    if type(first) is not type(second) or first.shape != second.shape:
        return None
    if isinstance(first, spaces.Dict) and isinstance(second, spaces.Dict):
        parts = {key: union(first[key], second[key]) for key in first.keys() & second.keys()}
        is_whole = len(parts) == len(first) == len(second) and None not in parts.values()
        return spaces.Dict(parts) if is_whole else None  # type: ignore[arg-type]
    if isinstance(first, spaces.Tuple | spaces.MultiBinary):
        return first if holds(first, second) else None
    ends = np.array([_bounds(first), _bounds(second)])
    low = ends.min((0, 1))
    high = ends.max((0, 1))
    if isinstance(first, spaces.Box):
        return spaces.Box(np.asarray(low, np.float32), np.asarray(high, np.float32))
    return type(first)(high - low + 1, start=low)  # type: ignore[call-arg]


def _holds_part(outer: Any, inner: Any) -> bool:
    if type(outer) is not type(inner) or outer.shape != inner.shape:
        return False
    if inner.dtype.kind == "f" and outer.dtype.kind != "f":
        return False
    low, high = _bounds(outer)
    ends = np.stack(np.broadcast_arrays(*_bounds(inner)))
    return bool(np.allclose(ends, ends.clip(low, high), 1e-6, 0))


def _bounds(space: Any) -> tuple[Any, Any]:
    return (space.low, space.high) if isinstance(space, spaces.Box) else whole_range(space)


def is_outside(space: Any, actions: np.ndarray) -> np.ndarray:
    """For each number of actions `[steps, ...]`, whether a leaf space lacks it."""
    low, high = _bounds(space)
    if space.dtype.kind == "f":  # they may have been stored in float32
        is_inside = np.isclose(actions, actions.clip(low, high), 1e-6, 0)
    else:
        is_inside = actions == np.floor(actions, dtype=float).clip(low, high)
    return ~(is_inside & np.isfinite(actions))


def as_stored(space: spaces.Space, actions: np.ndarray) -> np.ndarray:
    """The actions of a leaf space in the dtype that a dataset keeps."""
    return actions.astype(np.float32 if isinstance(space, spaces.Box) else np.int32, copy=False)
