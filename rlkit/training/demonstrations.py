"""Demonstrations as users hold them, checked and packed into one trajectory."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import spaces

from rlkit.descriptions.spaces import choice_sizes, map_space, part_at, part_name, space_leaves
from rlkit.distributions import Deterministic
from rlkit.envs.boundary import Observations, whole_range
from rlkit.envs.masks import usable_mask
from rlkit.errors import InputError, InputTypeError
from rlkit.networks import Model
from rlkit.networks.actions import bounded_components, is_bounded, leaves_of
from rlkit.networks.masks import MASK, mask_row
from rlkit.pytrees import take
from rlkit.trajectory.packing import Episode, pack, padded_length
from rlkit.trajectory.trajectory import Trajectory, recorded_fields, recorded_masks

_MOST_SIDE_BY_SIDE = 16
# Tanh reaches a bound only at infinity, so an action on the bound would outweigh all the others.
_NEAREST_TO_BOUND = 0.98


class Demonstrations(NamedTuple):
    """Episodes with raw actions.

    Attributes:
        trajectory: All of them, with little padding.
        lack_masks: The model has a mask, and some episode does not say what was allowed.
    """

    trajectory: Trajectory
    lack_masks: bool


def read_demonstrations(model: Model, episodes: Iterable[Any]) -> Demonstrations:
    """Check each episode against the model's spaces, and pack them."""
    if isinstance(episodes, Mapping | str) or not isinstance(episodes, Iterable):
        raise InputTypeError(
            f"episodes must be an iterable of episodes, got {type(episodes).__name__}: "
            "put a single one in a list, and load a file or a dataset first"
        )
    read, lack_masks = [], False
    for index, given in enumerate(episodes):
        try:
            observations, actions = recorded_fields(given, "observations", "actions")
            raw = _raw_actions(model, actions)
            if _keeps_mask_apart(model, observations):
                masks = recorded_masks(given)
                lack_masks |= not masks
                observation = _with_masks(model.observation_space, observations, masks, len(raw))
            else:
                observation = _observations(model.observation_space, observations, len(raw))
            if model.encoder.has_mask:
                _check_allowed(model, take(observation[MASK], np.s_[None, :-1]), raw)
        except ValueError as error:
            raise InputError(f"in episode {index}: {error}") from error
        unused = np.zeros(len(raw))
        read.append(Episode(observation, raw, unused, unused, terminated=True))
    if not read:
        raise InputError("episodes is empty")
    return Demonstrations(_packed(read), lack_masks)


def _packed(episodes: list[Episode]) -> Trajectory:
    """Only as many episodes side by side as the rest can fill, end to end."""
    episodes = sorted(episodes, key=lambda episode: -len(episode.reward))
    steps = sum(len(episode.reward) for episode in episodes)
    width = min(steps // len(episodes[0].reward), _MOST_SIDE_BY_SIDE)
    columns: list[list[Episode]] = [[] for _ in range(width)]
    lengths = np.zeros(width, int)
    for episode in episodes:
        shortest = int(lengths.argmin())
        columns[shortest].append(episode)
        lengths[shortest] += len(episode.reward)
    return Trajectory(**pack(columns), carry=None)


def _keeps_mask_apart(model: Model, observations: Any) -> bool:
    """Whether these are the task's own observations, to which rlkit adds the mask of its `info`."""
    space: Any = model.observation_space
    if not model.encoder.has_mask or set(space) != {"observation", MASK}:
        return False
    is_sequence = not isinstance(observations, Mapping) and np.iterable(observations)
    first = next(iter(observations), None) if is_sequence else observations
    return not (isinstance(first, Mapping) and MASK in first)


def _with_masks(space: Any, given: Any, masks: list[Any], steps: int) -> Any:
    """The observations with their masks, or else with masks that allow everything."""
    masks = [usable_mask(mask, space[MASK]) for mask in masks or [None] * steps]
    return {
        "observation": _observations(space["observation"], given, steps),
        MASK: _observations(space[MASK], masks, steps, "masks, beginning with that of the reset"),
    }


def _check_allowed(model: Model, masks: Any, raw: np.ndarray) -> None:
    """Raise if one of the `masks`, `[1, steps, ...]`, bans the raw action of its step."""
    space: Any = model.observation_space
    padded = jax.tree.map(lambda x: _padded(x[0])[None], masks)
    flags = np.asarray(mask_row(space[MASK], model.action_space, padded))[0, : len(raw)]
    leaves = leaves_of(model.action_space)
    is_choice = np.concatenate([np.full(x.shape, bool(choice_sizes(x))).ravel() for x in leaves])
    sizes = choice_sizes(model.action_space)
    places = raw.reshape(len(raw), -1)[:, is_choice].astype(int) + np.cumsum(sizes) - sizes
    allowed = np.take_along_axis(flags, places, -1).all(-1)
    if not allowed.all():
        raise InputError(f"the action of step {allowed.argmin()} is one that its mask bans")


def _raw_actions(model: Model, given: Any) -> np.ndarray:
    space = model.action_space
    parts = [_checked_part(leaf, _actions_at(given, path)) for path, leaf in space_leaves(space)]
    steps = len(parts[0])
    if any(len(part) != steps for part in parts):
        raise InputError(f"the parts of its actions differ in length: {list(map(len, parts))}")
    padded = map(_padded, parts)
    raw = np.asarray(_to_raw(model, map_space(lambda _: next(padded), space)))[:steps]
    limit = math.atanh(_NEAREST_TO_BOUND) if model.is_squashed else _NEAREST_TO_BOUND
    is_scaled = model.scale_actions and is_bounded(space)
    if model.is_squashed or (is_scaled and issubclass(model.distribution_type, Deterministic)):
        return np.where(bounded_components(space), raw.clip(-limit, limit), raw)
    return raw


def _padded(steps: np.ndarray) -> np.ndarray:
    """With more rows, so that episodes of many lengths need only a few compiled programs."""
    return np.resize(steps, (padded_length(len(steps)), *steps.shape[1:]))


def _actions_at(given: Any, path: tuple[Any, ...]) -> np.ndarray:
    """One part of the actions, from a list of steps or from dicts and tuples of arrays."""
    try:
        if isinstance(given, list | np.ndarray) and path:
            return np.asarray([part_at(step, path) for step in given])
        return np.asarray(part_at(given, path))
    except (LookupError, TypeError) as error:
        raise InputError(f"it lacks {part_name(path, 'actions')}") from error


def _checked_part(space: Any, actions: np.ndarray) -> np.ndarray:
    """The actions of one leaf space, if that contains them."""
    if actions.shape[:1] == (0,):
        raise InputError("it has no actions")
    if actions.shape[1:] != space.shape or not actions.ndim or actions.dtype.kind not in "biuf":
        raise InputError(
            f"its actions must be numbers of shape [steps, *{space.shape}], "
            f"got {actions.dtype} {actions.shape}"
        )
    low, high = (space.low, space.high) if isinstance(space, spaces.Box) else whole_range(space)
    if space.dtype.kind == "f":  # they may have been stored in float32
        inside = np.isclose(actions, actions.clip(low, high), 1e-6, 0)
    else:
        inside = actions == np.floor(actions, dtype=float).clip(low, high)
    if len(outside := np.argwhere(~(inside & np.isfinite(actions)))):
        step = outside[0, 0]
        raise InputError(f"the action {actions[step]} of step {step} is outside {space}")
    # A narrower dtype may not hold the space's start.
    return actions if isinstance(space, spaces.Box) else actions.astype(np.int32)


_to_raw = jax.jit(Model.raw_action, static_argnums=0)


def _observations(space: spaces.Space, given: Any, steps: int, name: str = "observations") -> Any:
    """`steps + 1` of them. One that follows the last action is never read, so it may be absent."""
    reader = Observations(space)
    # A tuple holds the steps too, unless it stands for the parts of a `Tuple`.
    is_parts = isinstance(space, spaces.Tuple)
    is_objects = isinstance(given, np.ndarray) and given.dtype == object and given.ndim
    if is_objects or (isinstance(given, tuple) and not is_parts):
        given = list(given)
    count = len(given) if isinstance(given, list) else reader.size_of(given)
    if count not in (steps, steps + 1):
        raise InputError(
            f"it has {steps} actions, so it needs {steps} or {steps + 1} {name}, each of the shape "
            f"of {space}, got {count or 'no axis of steps'}"
        )
    reader.begin(count)
    if isinstance(given, list):
        for row, observation in enumerate(given):
            reader.put(row, observation)
    else:
        reader.put(slice(None), given, (count,))
    batch = jax.tree.map(lambda x: np.concatenate([x[:steps], x[:1]]), reader.finish())
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(batch)):
        raise InputError("an observation holds NaN or infinity")
    return batch
