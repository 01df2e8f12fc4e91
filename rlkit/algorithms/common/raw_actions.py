"""The actions of a trajectory that no driver collected, which may be in the task's own units."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.common.batch import Batch, Steps
from rlkit.algorithms.common.commit import NonFinite
from rlkit.descriptions.spaces import has_parts, map_space
from rlkit.errors import InputError
from rlkit.networks.actions import is_scalable, join
from rlkit.pytrees import Params
from rlkit.trajectory import Trajectory

_ROUNDING = 1e-4  # of a bound, as a share of the space's width
_SATURATED = 7.5  # tanh of it is within 1e-6 of 1, which no action of the space maps beyond
_IMPLAUSIBLE = 20  # below the mode's log-density, for each number: over six standard deviations


def with_raw_actions(algo: Algorithm, recorded: Trajectory) -> Trajectory:
    """Map a recorded trajectory's actions to raw samples; to NaN where they are outside a `Box`."""
    model = algo.model
    space: Any = model.action_space
    if not model.has_action_values:
        raise InputError(
            f"{type(algo).__name__} learns from the actions of its own policy, and these episodes "
            "were recorded: use rlkit.clone, or SAC, TD3, DQN or PQN"
        )
    leading = np.shape(recorded.reward)
    action = recorded.action
    if isinstance(action, tuple) and not has_parts(space):  # each step's numbers were a tuple
        action = jnp.stack(action, axis=2)
    action = map_space(_recorded_part, space, action)
    raw = model.raw_action(action)
    if model.is_continuous:
        is_inside = join(space, map_space(_is_inside, space, action))
        raw = jnp.where(is_inside, raw, jnp.nan)
    return recorded.replace(action=raw.reshape(*leading, *raw.shape[1:]), is_recorded=False)


def _recorded_part(space: Any, action: Any) -> Array:
    """Actions `[T, B, ...]` of one part as `[T * B, ...]`."""
    action = jnp.asarray(action)
    if action.shape[2:] != space.shape:
        raise ValueError(f"the episodes' actions must be in {space}, got shape {action.shape[2:]}")
    return action.reshape(-1, *space.shape)


def _is_inside(box: Any, action: Array) -> Array:
    slack = _ROUNDING * (box.high - box.low)
    return (action >= (box.low - slack)[None]) & (action <= (box.high + slack)[None])


def rejecting_foreign_actions(batch: Batch, params: Params) -> Batch:
    """The batch, with the code `ACTION` if a step's action cannot be a raw sample of the policy.

    A deterministic policy's lie in [-1, 1]. A density has no bounds, so there the action must
    also be one that the policy would never draw.
    """
    model = batch.model
    has_density = model.distribution_type.has_density
    is_mapped = model.is_squashed or model.scale_actions
    if not is_mapped or (has_density and not is_scalable(model.action_space)):
        return batch
    reach = _SATURATED if model.is_squashed else 1 + 3 * _ROUNDING

    def share_of_foreign(steps: Steps) -> Array:
        is_foreign = (jnp.abs(steps.action) > reach).any(-1)
        if has_density:
            policy = steps.policy(params).unsquashed
            surprise = policy.log_prob(policy.mode()) - policy.log_prob(steps.action)
            is_foreign &= surprise > _IMPLAUSIBLE * steps.action.shape[-1]
        return steps.mean(is_foreign)

    return batch.requiring(batch.mean(share_of_foreign) == 0, NonFinite.ACTION)
