"""Action masks from `info` or from sb3-contrib's `action_masks()`, moved into the observation."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv, VectorWrapper

from rlkit.descriptions.spaces import choice_sizes, has_parts, map_space, parts_of, space_leaves
from rlkit.envs.boundary import Info, ResetResult, StepResult, reset_env, step_env, step_single
from rlkit.envs.gymnasium_vectors import call_instances, is_same_step
from rlkit.envs.layers import method_of
from rlkit.errors import InputError

MASK = "action_mask"
MASK_METHOD = "action_masks"
_TURN_OFF = "to let the policy take any action, pass action_mask=False to rlkit.envs.make"
LATE_MASK = (
    "step reports info['action_mask'] but reset does not, so the policy was built without a mask: "
    f"report it from reset too; {_TURN_OFF}"
)


def has_mask(observation_space: spaces.Space) -> bool:
    """Whether observations of this space hold an action mask."""
    return isinstance(observation_space, spaces.Dict) and MASK in observation_space.spaces


def may_be_masked(observation_space: spaces.Space, action_space: spaces.Space) -> bool:
    """Whether some actions are choices, and the observation holds no mask for them yet."""
    has_choices = any(not isinstance(leaf, spaces.Box) for _, leaf in space_leaves(action_space))
    return has_choices and not has_mask(observation_space)


def check_mask_is_read(model_space: spaces.Space, env_space: spaces.Space) -> None:
    """Raise if an environment's observation space has an action mask, and a model's has none."""
    if has_mask(env_space) and not has_mask(model_space):
        raise InputError(
            "the environment has an action mask and this model has none, so it would take banned "
            f"actions: build the model from the spaces of rlkit.envs.make(env); {_TURN_OFF}"
        )


def reported_mask(info: Info, method: Callable[[], Any] | None) -> Any:
    """One environment's mask: from its `info`, or else from its `MASK_METHOD`; or None."""
    return method() if method and MASK not in info else info.get(MASK)


def masked_space(observation_space: spaces.Space, action_space: Any, *masks: Any) -> spaces.Dict:
    """The space of an observation that has a mask beside it, with each part that a mask has."""
    return spaces.Dict(observation=observation_space, action_mask=_mask_space(action_space, masks))


def _mask_space(action_space: Any, masks: Sequence[Any]) -> spaces.Space:
    parts = collections.defaultdict(list)
    for mask in filter(_is_by_part, masks):
        for key, part in _given_parts(mask).items():
            parts[key].append(part)
    if parts and has_parts(action_space):
        known = parts_of(action_space)
        unknown = [key for key in parts if key not in known]
        if unknown:
            raise InputError(f"the mask names {unknown[0]!r}, which is no part of {action_space}")
        return spaces.Dict({key: _mask_space(known[key], part) for key, part in parts.items()})
    if not choice_sizes(action_space):
        raise InputError(
            f"a mask of {type(action_space).__name__} actions cannot be obeyed: declare them as "
            f"Discrete or MultiDiscrete, such as [2, 2, ...] for bits; {_TURN_OFF}"
        )
    return spaces.MultiBinary(sum(choice_sizes(action_space)))


def _is_by_part(mask: Any) -> bool:
    """Whether a mask is a dict, or a sequence of anything but single flags."""
    is_sequence = isinstance(mask, tuple | list)
    return isinstance(mask, Mapping) or (is_sequence and not all(map(np.isscalar, mask)))


def _given_parts(mask: Any) -> dict[Any, Any]:
    """The parts of a mask by their keys or indices, without those that are None."""
    parts = mask.items() if isinstance(mask, Mapping) else enumerate(mask)
    return {key: part for key, part in parts if part is not None}


def _flat(mask: Any) -> np.ndarray:
    """A mask as one row. For a `MultiDiscrete`, it may come as one array for each choice."""
    is_nested = isinstance(mask, tuple | list) and any(map(np.iterable, mask))
    return np.concatenate(list(map(_flat, mask))) if is_nested else np.ravel(mask)


def usable_mask(mask: Any, space: Any, is_final: bool = False) -> Any:
    """`mask` as a value of a mask's `space`. None allows every action, also in one part."""
    if isinstance(space, spaces.Dict):
        parts = {} if mask is None else _given_parts(mask)
        late = [key for key in parts if key not in space.spaces]
        if late:
            raise InputError(f"step reports a mask for {late[0]!r}: report it from reset too")
        return {key: usable_mask(parts.get(key), part, is_final) for key, part in space.items()}
    flags = None if mask is None else _flat(mask)
    # The policy reads a final observation too, and no choice at all would make it NaN.
    if flags is None or (is_final and not flags.any()):
        return np.ones(space.shape, np.int8)
    return flags


def allowed_action(space: Any, mask: Any) -> Any:
    """An action that a mask in any form allows, drawn with the generator of `space`."""
    sizes = choice_sizes(space)
    if mask is None or not sizes:
        return space.sample()
    if not has_parts(space):
        flags = _flat(mask)
        weights = flags * space.np_random.uniform(1, 2, flags.size)  # the largest is chosen
        choices = list(map(np.argmax, np.split(weights, np.cumsum(sizes)[:-1])))
        return (space.start + np.reshape(choices, space.shape)).astype(space.dtype)
    parts = parts_of(space)
    if not _is_by_part(mask):
        ends = np.cumsum([sum(choice_sizes(part)) for part in parts.values()])
        mask = dict(zip(parts, np.split(_flat(mask), ends[:-1]), strict=True))
    action = {key: allowed_action(x, _given_parts(mask).get(key)) for key, x in parts.items()}
    return action if isinstance(space, spaces.Dict) else tuple(action.values())


class MaskInObservation(gymnasium.Wrapper):
    """Moves an environment's action mask into an observation of a `masked_space`."""

    def __init__(self, env: gymnasium.Env, space: spaces.Dict) -> None:
        super().__init__(env)
        self.observation_space = space
        self._mask_space = space[MASK]
        self._method = method_of(env, MASK_METHOD)

    def reset(self, **arguments: Any) -> ResetResult:
        observation, info = reset_env(self.env, **arguments)
        mask = usable_mask(reported_mask(info, self._method), self._mask_space)
        return {"observation": observation, MASK: mask}, info

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = step_single(self.env, action)
        # sb3-contrib never asks for the mask of a terminal state, so the method may have none.
        given = reported_mask(info, None if terminated else self._method)
        mask = usable_mask(given, self._mask_space, is_final=terminated or truncated)
        return {"observation": observation, MASK: mask}, reward, terminated, truncated, info


def vector_masks(env: VectorEnv, info: Info, asked: np.ndarray) -> Sequence[Any]:
    """Each instance's mask or None: from `info`, or else from a method where it is `asked`."""
    if MASK in info:
        return [_reported(info, MASK, index) for index in range(env.num_envs)]
    method = method_of(env, MASK_METHOD)
    return method() if method else call_instances(env.unwrapped, MASK_METHOD, asked)


def _reported(info: Info, key: Any, index: int) -> Any:
    """What one instance reported under `key` in the `info` of a vector environment, or None."""
    if f"_{key}" in info and not info[f"_{key}"][index]:
        return None
    batch = info[key]
    if not isinstance(batch, Mapping):
        return batch[index]
    flags = {f"_{name}" for name in batch}
    return {name: _reported(batch, name, index) for name in batch if name not in flags}


class VectorMaskInObservation(VectorWrapper):
    """`MaskInObservation` for a vector environment.

    Args:
        asks_instances: The masks come from the `action_masks` method of each instance.
    """

    def __init__(self, env: VectorEnv, space: spaces.Dict, asks_instances: bool) -> None:
        super().__init__(env)
        self.single_observation_space = space
        self._mask_space = space[MASK]
        self._asks_instances = asks_instances
        self._is_same_step = is_same_step(env)

    def _with_masks(
        self, observation: Any, info: Info, terminated: Any = 0, truncated: Any = 0
    ) -> dict[str, Any]:
        """A batch of observations with their masks. The flags say which of them are final."""
        goes_on = np.ones(self.num_envs, bool) & (np.ravel(terminated) == 0)
        given = vector_masks(self.env, info, goes_on & self._asks_instances)
        rows = zip(given, np.logical_or(~goes_on, np.ravel(truncated)), strict=True)
        masks = [usable_mask(mask, self._mask_space, is_final) for mask, is_final in rows]
        batch = map_space(lambda _, *flags: np.array(flags), self._mask_space, *masks)
        return {"observation": observation, MASK: batch}

    def reset(self, **arguments: Any) -> ResetResult:
        observation, info = reset_env(self.env, **arguments)
        return self._with_masks(observation, info), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, reward, terminated, truncated, info = step_env(self.env, actions)
        if self._is_same_step:  # the ended instances are reset already
            observation = self._with_masks(observation, info)
            if "final_obs" in info:
                final_info = info.get("final_info", {})
                final = self._with_masks(info["final_obs"], final_info, terminated, truncated)
                info = {**info, "final_obs": final}
        else:
            observation = self._with_masks(observation, info, terminated, truncated)
        return observation, reward, terminated, truncated, info
