"""Action masks from `info` or from sb3-contrib's `action_masks()`, moved into the observation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from rlkit.envs.boundary import reset_env, single_step, step_result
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
UNASKED_FINAL_MASK = (
    "a same-step vector environment resets before action_masks() can be asked about the final "
    "observation: pass autoreset_mode='NextStep', or report the mask as info['action_mask']"
)
MODEL_WITHOUT_MASK = (
    "the environment has an action mask and this model has none, so it would take banned actions: "
    f"build the model from the spaces of rlkit.envs.make(env); {_TURN_OFF}"
)


def may_be_masked(observation_space: spaces.Space, action_space: spaces.Space) -> bool:
    """Whether the actions are choices, and the observation holds no mask for them yet."""
    has_mask = isinstance(observation_space, spaces.Dict) and MASK in observation_space.spaces
    choices = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    return isinstance(action_space, choices) and not has_mask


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
    counts = action_space.n if isinstance(action_space, spaces.Discrete) else action_space.nvec
    mask = spaces.MultiBinary(int(np.sum(counts)))
    return spaces.Dict(observation=observation_space, action_mask=mask)


def flat_mask(mask: Any) -> np.ndarray:
    """A mask may come as one array for each choice of a `MultiDiscrete`, as Gymnasium's do."""
    is_nested = isinstance(mask, tuple | list) and any(np.iterable(part) for part in mask)
    return np.concatenate(list(map(flat_mask, mask))) if is_nested else np.ravel(mask)


def _usable(mask: Any, space: spaces.Dict, is_final: bool) -> np.ndarray:
    """`mask` as one row of flags. None allows every action."""
    flags = None if mask is None else flat_mask(mask)
    # The policy reads a final observation too, and no choice at all would make it NaN.
    if flags is None or (is_final and not flags.any()):
        return np.ones(space[MASK].shape or (), np.int8)
    return flags


class MaskInObservation(gymnasium.Wrapper):
    """Moves an environment's action mask into a `Dict` observation, where a policy reads it."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_space = self._space = masked_space(env.observation_space, env.action_space)
        self._method = mask_method(layers_of(env))

    def _mask(self, info: Mapping[str, Any]) -> Any:
        return self._method() if self._method and MASK not in info else info.get(MASK)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = reset_env(self.env, **arguments)
        mask = _usable(self._mask(info), self._space, is_final=False)
        return {"observation": observation, MASK: mask}, dict(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = single_step(self.env.step(action))
        # sb3-contrib never asks for the mask of a terminal state, so the method may have none.
        given = info.get(MASK) if terminated else self._mask(info)
        mask = _usable(given, self._space, is_final=terminated or truncated)
        return {"observation": observation, MASK: mask}, reward, terminated, truncated, info


class VectorMaskInObservation(VectorWrapper):
    """`MaskInObservation` for a vector environment.

    Args:
        asks_instances: The masks come from the `action_masks` method of each instance.
    """

    def __init__(self, env: VectorEnv, asks_instances: bool) -> None:
        super().__init__(env)
        self._space = masked_space(env.single_observation_space, env.single_action_space)
        self.single_observation_space = self._space
        self.observation_space = batch_space(self._space, env.num_envs)
        self._method = mask_method(layers_of(env))
        self._asks_instances = asks_instances
        self._is_same_step = autoreset_mode(env) == AutoresetMode.SAME_STEP

    def _masks(
        self, info: Mapping[str, Any], is_final: np.ndarray, terminated: Any = False
    ) -> np.ndarray:
        if MASK in info:
            present = np.broadcast_to(info.get(f"_{MASK}", True), self.num_envs)
            given = [mask if has else None for mask, has in zip(info[MASK], present, strict=True)]
        elif self._method:
            given = self._method()
        else:  # as in a single environment, a terminal state may have no mask
            asked = np.full(self.num_envs, self._asks_instances) & np.logical_not(terminated)
            given = call_instances(self.env.unwrapped, _METHOD, asked)
        rows = zip(given, is_final, strict=True)
        return np.array([_usable(mask, self._space, final) for mask, final in rows])

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = reset_env(self.env, **arguments)
        masks = self._masks(info, np.zeros(self.num_envs, bool))
        return {"observation": observation, MASK: masks}, dict(info)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, reward, terminated, truncated, info = step_result(self.env.step(actions))
        ended = np.logical_or(terminated, truncated).reshape(self.num_envs)
        masks = self._masks(info, ended & (not self._is_same_step), np.ravel(terminated))
        if self._is_same_step and "final_obs" in info:
            final_masks = self._masks(info.get("final_info", {}), ended, np.ravel(terminated))
            info = {**info, "final_obs": {"observation": info["final_obs"], MASK: final_masks}}
        return {"observation": observation, MASK: masks}, reward, terminated, truncated, info
