"""Recorded episodes as users hold them, checked and laid end to end."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from rlkit.descriptions.spaces import choice_sizes, map_space, part_at, part_name, space_leaves
from rlkit.envs.boundary import Observations
from rlkit.envs.masks import MASK, has_mask, masked_space, may_be_masked, usable_mask
from rlkit.errors import InputError, InputTypeError
from rlkit.logs.rows import Rows
from rlkit.logs.spaces import action_space_of, as_stored, is_outside, observation_space_of
from rlkit.networks.actions import leaves_of
from rlkit.networks.masks import check_mask_space, mask_row
from rlkit.pytrees import take
from rlkit.trajectory.trajectory import recorded_field, recorded_fields, recorded_masks


def listed(episodes: Iterable[Any]) -> list[Any]:
    """The episodes as a list, which is not empty."""
    if isinstance(episodes, Mapping | str) or not isinstance(episodes, Iterable):
        raise InputTypeError(
            f"episodes must be an iterable of episodes, got {type(episodes).__name__}: "
            "put a single one in a list, and load a file or a dataset first"
        )
    episodes = list(episodes)
    if not episodes:
        raise InputError("episodes is empty")
    return episodes


def spaces_of(episodes: list[Any], observation_space: Any, action_space: Any) -> tuple[Any, Any]:
    """The spaces that are given, or else the data's. Masks in `infos` join the observation."""
    if observation_space is None:
        (observations,) = recorded_fields(episodes[0], "observations")
        observation_space = observation_space_of(_by_part(observations, "observations"))
    if action_space is None:
        each = [_by_part(recorded_fields(x, "actions")[0], "actions") for x in episodes]
        try:
            action_space = action_space_of(_joined(each))
        except ValueError as error:
            raise InputError(f"all actions must be finite, and of one shape: {error}") from error
    masks = recorded_masks(episodes[0])
    if masks and may_be_masked(observation_space, action_space):
        observation_space = masked_space(observation_space, action_space, masks[0])
    if has_mask(observation_space):
        check_mask_space(observation_space[MASK], action_space)
    return observation_space, action_space


def read_episodes(episodes: list[Any], observation_space: Any, action_space: Any) -> Rows:
    """Check each episode against the spaces, and join them."""
    read = []
    for index, episode in enumerate(episodes):
        try:
            read.append(_read(episode, observation_space, action_space))
        except ValueError as error:
            raise InputError(f"in episode {index}: {error}") from error
    has_rewards = [rows.reward is not None for rows in read]
    if any(has_rewards) and not all(has_rewards):
        raise InputError(f"episode {has_rewards.index(False)} has no rewards, and others have")
    rows = _joined(read)
    if has_mask(observation_space):
        _check_allowed(rows, observation_space[MASK], action_space)
    return rows


def lacks_masks(episode: Any, observation_space: spaces.Space) -> bool:
    """Whether the space has a mask, and the episode does not say what was allowed."""
    (observations,) = recorded_fields(episode, "observations")
    return _keeps_mask_apart(observation_space, observations) and not recorded_masks(episode)


def _by_part(steps: Any, name: str) -> Any:
    """A sequence of steps, or a dict of them, as an array or a dict of arrays."""
    if isinstance(steps, Mapping):
        return {key: _by_part(part, name) for key, part in steps.items()}
    if len(steps) and isinstance(steps[0], Mapping):
        return {key: _by_part([step[key] for step in steps], name) for key in steps[0]}
    array = np.asarray(steps)
    if array.dtype.kind not in "biuf":
        raise InputError(f"the {name} must be numbers, or dicts of them, got {steps!r:.200}")
    return array


def _joined(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def _read(episode: Any, observation_space: Any, action_space: spaces.Space) -> Rows:
    observations, actions = recorded_fields(episode, "observations", "actions")
    action = map_space(_checked_part, action_space, _arrays(action_space, actions, "actions"))
    lengths = list(map(len, jax.tree.leaves(action)))
    steps = lengths[0]
    if len(set(lengths)) > 1:
        raise InputError(f"the parts of its actions differ in length: {lengths}")
    if _keeps_mask_apart(observation_space, observations):
        observation = _with_masks(observation_space, observations, recorded_masks(episode), steps)
    else:
        observation = _observations(observation_space, observations, steps)
    terminates = _ends(episode, "terminations", steps)
    _ends(episode, "truncations", steps)

    count = steps if terminates else min(map(len, jax.tree.leaves(observation)))
    times = np.arange(count)
    is_last = times == count - 1
    reward = _rewards(episode, steps)
    return Rows(
        observation=take(observation, slice(count)),
        action=take(action, np.minimum(times, steps - 1)),
        reward=None if reward is None else np.pad(reward, (0, count - steps)),
        acted=times < steps,
        terminated=is_last & terminates,
        goes_on=~is_last,
        first=times == 0,
    )


def _rewards(episode: Any, steps: int) -> np.ndarray | None:
    given = recorded_field(episode, "rewards")
    if given is None:
        return None
    rewards = np.ravel(np.asarray(given, np.float64))
    if len(rewards) != steps:
        raise InputError(f"it has {steps} actions, and {len(rewards)} rewards")
    is_finite = np.abs(rewards) <= np.finfo(np.float32).max
    if not is_finite.all():
        raise InputError(f"the reward of step {is_finite.argmin()} is not finite")
    return rewards.astype(np.float32)


def _ends(episode: Any, name: str, steps: int) -> bool:
    """Whether an episode's last step has the flag, which no other may have."""
    given = recorded_field(episode, name)
    flags = np.ravel(False if given is None else given)
    if len(flags) not in (1, steps) or not np.isin(flags, (0, 1)).all():
        raise InputError(f"its {name} must be a flag for each of its {steps} steps")
    if flags[:-1].any():
        raise InputError(f"its {name} end it at step {flags.argmax()}, but it goes on: split it")
    return bool(flags[-1])


def _keeps_mask_apart(space: Any, observations: Any) -> bool:
    """Whether these are the task's own observations, to which rlkit adds the mask of its `info`."""
    if not has_mask(space) or set(space) != {"observation", MASK}:
        return False
    is_sequence = not isinstance(observations, Mapping) and np.iterable(observations)
    first = next(iter(observations), None) if is_sequence else observations
    return not (isinstance(first, Mapping) and MASK in first)


def _with_masks(space: Any, given: Any, masks: list[Any], steps: int) -> Any:
    """The observations with their masks, or else with masks that allow everything."""
    masks = [
        usable_mask(mask, space[MASK], is_final=time == steps)
        for time, mask in enumerate(masks or [None] * steps)
    ]
    if len(masks) == steps:  # nothing was chosen at a final observation
        masks.append(usable_mask(None, space[MASK]))
    return {
        "observation": _observations(space["observation"], given, steps),
        MASK: _observations(space[MASK], masks, steps, "masks"),
    }


def _check_allowed(rows: Rows, mask_space: spaces.Space, space: spaces.Space) -> None:
    """Raise if a row's mask bans its action."""
    flags = np.asarray(mask_row(mask_space, space, take(rows.observation[MASK], None)))[0]
    parts = zip(leaves_of(space), jax.tree.leaves(rows.action), strict=True)
    choices = [(x - leaf.start).reshape(len(x), -1) for leaf, x in parts if choice_sizes(leaf)]
    sizes = choice_sizes(space)
    places = np.hstack(choices).astype(int) + np.cumsum(sizes) - sizes
    is_banned = rows.acted & ~np.take_along_axis(flags, places, -1).all(-1)
    if is_banned.any():
        row = is_banned.argmax()
        raise InputError(
            f"in episode {rows.episode[row]}: the action of step {rows.elapsed[row]} is one that "
            "its mask bans"
        )


def _arrays(space: spaces.Space, given: Any, name: str) -> Any:
    """A pytree of `[steps, ...]`, from a sequence of steps or from dicts and tuples of arrays."""
    if isinstance(given, np.ndarray) and given.dtype == object:
        given = given.tolist()
    # A tuple holds the steps too, unless it stands for the parts of a `Tuple`.
    if isinstance(given, tuple) and not isinstance(space, spaces.Tuple):
        given = list(given)
    arrays = []
    for path, _ in space_leaves(space):
        try:
            if path and isinstance(given, list | np.ndarray):
                arrays.append(np.asarray([part_at(step, path) for step in given]))
            else:
                arrays.append(np.asarray(part_at(given, path)))
        except (LookupError, TypeError) as error:
            raise InputError(f"it lacks {part_name(path, name)}") from error
        except ValueError as error:
            raise InputError(
                f"the shape of {part_name(path, name)} changes from step to step"
            ) from error
    return map_space(lambda _: arrays.pop(0), space)


def _checked_part(space: Any, actions: np.ndarray) -> np.ndarray:
    if actions.shape[:1] == (0,):
        raise InputError("it has no actions")
    if actions.shape[1:] != space.shape or not actions.ndim or actions.dtype.kind not in "biuf":
        raise InputError(
            f"its actions must be numbers of shape [steps, *{space.shape}], "
            f"got {actions.dtype} {actions.shape}"
        )
    outside = np.argwhere(is_outside(space, actions))
    if len(outside):
        step = outside[0, 0]
        raise InputError(f"the action {actions[step]} of step {step} is outside {space}")
    return as_stored(space, actions)


def _observations(space: spaces.Space, given: Any, steps: int, name: str = "observations") -> Any:
    """A pytree of `[steps, ...]`, or of `[steps + 1, ...]` if the final one is there."""
    arrays = _arrays(space, given, name)
    reader = Observations(space)
    count = reader.size_of(arrays)
    if count is None or count not in (steps, steps + 1):
        raise InputError(
            f"it has {steps} actions, so it needs {steps} or {steps + 1} {name} from the reset on, "
            f"each of the shape of {space}, got {count or 'no axis of steps'}"
        )
    checked = reader.copy(arrays, count)
    if not reader.is_finite():
        raise InputError("an observation holds NaN or infinity")
    return checked
