"""Action masks from `info` or from sb3-contrib's `action_masks()`, moved into the observation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from rlkit.envs.boundary import reset_env, step_env, step_single
from rlkit.envs.gymnasium_vectors import autoreset_mode, call_instances
from rlkit.envs.layers import layers_of
from rlkit.errors import InputError

MASK = "action_mask"
_METHOD = "action_masks"
_TURN_OFF = "to let the policy take any action, pass action_mask=False to rlkit.envs.make"
LATE_MASK = (
    "step reports info['action_mask'] but reset does not, so the policy was built without a mask: "
    f"report it from reset too; {_TURN_OFF}"
)


def _has_mask(observation_space: spaces.Space) -> bool:
    return isinstance(observation_space, spaces.Dict) and MASK in observation_space.spaces


def may_be_masked(observation_space: spaces.Space, action_space: spaces.Space) -> bool:
    """Whether the actions are choices, and the observation holds no mask for them yet."""
    choices = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    return isinstance(action_space, choices) and not _has_mask(observation_space)


def check_mask_is_read(model_space: spaces.Space, env_space: spaces.Space) -> None:
    """Raise if an environment's observation space has an action mask, and a model's has none."""
    if _has_mask(env_space) and not _has_mask(model_space):
        raise InputError(
            "the environment has an action mask and this model has none, so it would take banned "
            f"actions: build the model from the spaces of rlkit.envs.make(env); {_TURN_OFF}"
        )


def mask_method(layers: Sequence[Any]) -> Callable[[], Any] | None:
    """The outermost `action_masks` method among `layers`, if there is one."""
    methods = (getattr(layer, _METHOD, None) for layer in layers)
    return next(filter(callable, methods), None)


def masked_space(observation_space: spaces.Space, action_space: Any) -> spaces.Dict:
    """The space of an observation with a flag for each choice beside it."""
    if isinstance(action_space, spaces.MultiBinary):
        raise InputError(
            "a mask of MultiBinary actions cannot be obeyed: declare them as "
            f"MultiDiscrete([2, 2, ...]), which takes the same mask; {_TURN_OFF}"
        )
    mask = spaces.MultiBinary(int(spaces.flatdim(action_space)))
    return spaces.Dict(observation=observation_space, action_mask=mask)


def flat_mask(mask: Any) -> np.ndarray:
    """A mask as one row. For a `MultiDiscrete`, it may come as one array for each choice."""
    is_nested = isinstance(mask, tuple | list) and any(map(np.iterable, mask))
    return np.concatenate(list(map(flat_mask, mask))) if is_nested else np.ravel(mask)


def _usable(mask: Any, action_space: spaces.Space, is_final: bool = False) -> np.ndarray:
    """`mask` as one row of flags. None allows every action."""
    flags = None if mask is None else flat_mask(mask)
    # The policy reads a final observation too, and no choice at all would make it NaN.
    if flags is None or (is_final and not flags.any()):
        return np.ones(spaces.flatdim(action_space), np.int8)
    return flags


class MaskInObservation(gymnasium.Wrapper):
    """Moves an environment's action mask into a `Dict` observation, where a policy reads it."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = masked_space(env.observation_space, env.action_space)
        self._method = mask_method(layers_of(env))

    def _mask(self, info: Mapping[str, Any]) -> Any:
        return self._method() if self._method and MASK not in info else info.get(MASK)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = reset_env(self.env, **arguments)
        mask = _usable(self._mask(info), self.action_space)
        return {"observation": observation, MASK: mask}, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = step_single(self.env, action)
        # sb3-contrib never asks for the mask of a terminal state, so the method may have none.
        given = info.get(MASK) if terminated else self._mask(info)
        mask = _usable(given, self.action_space, is_final=terminated or truncated)
        return {"observation": observation, MASK: mask}, reward, terminated, truncated, info


class VectorMaskInObservation(VectorWrapper):
    """`MaskInObservation` for a vector environment.

    Args:
        asks_instances: The masks come from the `action_masks` method of each instance.
    """

    def __init__(self, env: VectorEnv, asks_instances: bool) -> None:
        super().__init__(env)
        self.single_observation_space = masked_space(
            env.single_observation_space, env.single_action_space
        )
        self._method = mask_method(layers_of(env))
        self._asks_instances = asks_instances
        self._is_same_step = autoreset_mode(env) == AutoresetMode.SAME_STEP

    def _with_masks(
        self, observation: Any, info: Mapping[str, Any], terminated: Any = 0, truncated: Any = 0
    ) -> dict[str, Any]:
        """A batch of observations with their masks. The flags say which of them are final."""
        everywhere = np.ones(self.num_envs, bool)
        goes_on = everywhere & (np.ravel(terminated) == 0)
        if MASK in info:
            pairs = zip(info[MASK], everywhere & info.get(f"_{MASK}", True), strict=True)
            given = [mask if is_reported else None for mask, is_reported in pairs]
        elif self._method:
            given = self._method()
        else:  # as in a single environment, a terminal state may have no mask
            given = call_instances(self.env.unwrapped, _METHOD, goes_on & self._asks_instances)
        rows = zip(given, np.logical_or(~goes_on, np.ravel(truncated)), strict=True)
        masks = [_usable(mask, self.single_action_space, is_final) for mask, is_final in rows]
        return {"observation": observation, MASK: np.array(masks)}

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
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
