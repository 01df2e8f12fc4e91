"""The spaces that logged values suggest, and the check of actions against a given one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.descriptions.spaces import space_leaves
from rlkit.envs.boundary import whole_range
from rlkit.envs.masks import MASK
from rlkit.networks.actions import leaves_of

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
    low = np.asarray(np.fmin.reduce(actions), dtype)  # `is_outside` finds any NaN, with its step
    high = np.asarray(np.fmax.reduce(actions), dtype)
    if not (is_whole and np.all(high - low < MOST_CHOICES)):
        return spaces.Box(low, high, dtype=dtype)
    if actions.ndim == 1:
        return spaces.Discrete(int(high - low) + 1, start=int(low))
    return spaces.MultiDiscrete(high - low + 1, start=low)


def have_one_form(first: spaces.Space, second: spaces.Space) -> bool:
    """Whether two spaces differ at most in their bounds and their dtypes."""
    return _form(first) == _form(second)


def _form(space: spaces.Space) -> dict[Any, Any]:
    return {path: (type(leaf), leaf.shape) for path, leaf in space_leaves(space)}


def holds(outer: spaces.Space, inner: spaces.Space) -> bool:
    """Whether every action of `inner` is one of `outer`, in the same form."""
    if not have_one_form(outer, inner):
        return False
    return all(map(_holds_part, leaves_of(outer), leaves_of(inner)))


def _holds_part(outer: Any, inner: Any) -> bool:
    if inner.dtype.kind == "f" and outer.dtype.kind != "f":
        return False
    ends = np.array(_bounds(inner))
    return np.allclose(ends, ends.clip(*_bounds(outer)), 1e-6, 0)


def union(first: Any, second: Any) -> spaces.Space:
    """The smallest space that holds the actions of two leaf spaces of one form."""
    if isinstance(first, spaces.MultiBinary):
        return first
    ends = np.array([*_bounds(first), *_bounds(second)])
    low = ends.min(0)
    high = ends.max(0)
    if isinstance(first, spaces.Box):
        return spaces.Box(np.asarray(low, np.float32), np.asarray(high, np.float32))
    return type(first)(high - low + 1, start=low)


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
