"""Steps as they would have been with another goal (Andrychowicz et al., 2017).

A step that terminated is never relabelled, since the goal that it achieved is not observed.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.errors import InputError
from rlkit.masking import select
from rlkit.pytrees import take
from rlkit.trajectory import Trajectory

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"

# From raw achieved and desired goals `[T, B, ...]` to rewards and terminations `[T, B]`.
Outcomes = Callable[[Array, Array], tuple[Array, Array]]


def check_goal_spaces(space: Any) -> None:
    """Raise unless a goal that was achieved can take the place of the desired one."""
    shapes = {space[key].shape if key in space.spaces else None for key in (ACHIEVED, DESIRED)}
    if len(shapes) > 1 or None in shapes:
        raise InputError(
            f"hindsight needs {ACHIEVED} and {DESIRED} as arrays of one shape, at the top of the "
            f"observation with any action mask beside them, got {space}: or pass hindsight=0"
        )


def relabel(
    window: Trajectory, goal: Array, is_chosen: Array, outcomes: Outcomes, burn_in: int = 0
) -> Trajectory:
    """Replayed windows, of which the chosen ones have another goal in every observation.

    Their rewards and terminations are computed anew, and they stop before a step that terminated.

    Args:
        window: From `Replay.window`.
        goal: `[B, ...]`.
        is_chosen: `[B]`.
        outcomes: The task's own.
        burn_in: The first steps, which only give a carry, and so never end the window.
    """
    desired = window.observation[DESIRED]
    is_chosen = jnp.broadcast_to(is_chosen, window.first.shape)
    goal = jnp.broadcast_to(goal.astype(desired.dtype), desired.shape)
    desired = select(is_chosen, goal, desired)
    reward, terminates = outcomes(window.observation[ACHIEVED][1:], desired[1:])

    is_relabelled = is_chosen[1:]
    is_learnt = jnp.arange(len(reward))[:, None] >= burn_in
    terminates &= is_relabelled & is_learnt & ~window.first[1:]
    endings = jnp.cumsum(terminates, 0)
    return window.replace(
        observation=window.observation | {DESIRED: desired},
        reward=jnp.where(is_relabelled, reward, window.reward),
        terminated=jnp.where(is_relabelled, terminates & (endings == 1), window.terminated),
        first=window.first | jnp.pad(endings > 0, ((1, 0), (0, 0))),
    )


def with_final_goals(
    rollout: Trajectory, key: Array, share: float, outcomes: Outcomes
) -> Trajectory:
    """A rollout in which a `share` of the episodes wanted the last goal that they achieve in it.

    Its goals and rewards are like those of relabelled samples, so a learner takes its statistics
    from it. A real goal may never vary, and may never be reached.
    """
    times = jnp.arange(len(rollout.first))[:, None]
    is_last = jnp.pad(rollout.first[1:], ((0, 1), (0, 0)), constant_values=True)
    last_time = jax.lax.cummin(jnp.where(is_last, times, len(times)), reverse=True)
    last = last_time, jnp.arange(is_last.shape[1])[None]
    achieved, desired = rollout.observation[ACHIEVED], rollout.observation[DESIRED]

    is_chosen = jax.random.bernoulli(key, share, is_last.shape)[last]
    # A goal that is not finite must stay, for the update to find.
    is_chosen &= jnp.isfinite(desired).reshape(*is_last.shape, -1).all(-1)
    desired = select(is_chosen, achieved[last].astype(desired.dtype), desired)
    reward, _ = outcomes(achieved[1:], desired[1:])
    is_relabelled = is_chosen[1:] & ~rollout.first[1:] & jnp.isfinite(rollout.reward)
    return rollout.replace(
        observation=rollout.observation | {DESIRED: desired},
        reward=jnp.where(is_relabelled, reward, rollout.reward),
    )


def pays_as_computed(rollout: Trajectory, outcomes: Outcomes) -> Array:
    """Whether the steps that did not terminate paid what `outcomes` gives for their own goals.

    One step may differ, since a goal rounded to float32 can fall on the other side of a threshold.
    A step that changed the goal may have paid for either.
    """
    after = take(rollout.observation, np.s_[1:])
    computed, _ = outcomes(after[ACHIEVED], after[DESIRED])
    is_same_goal = after[DESIRED] == rollout.observation[DESIRED][:-1]
    goes_on = ~rollout.first[1:] & is_same_goal.reshape(*computed.shape, -1).all(-1)
    size = jnp.max(jnp.abs(rollout.reward), where=goes_on, initial=0)
    differs = goes_on & ~(jnp.abs(computed - rollout.reward) <= 0.01 * size)
    return differs.sum() <= 1
