"""From a new rollout and a replay buffer to minibatches, for an `OffPolicyAlgorithm`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.common.advantages import prepare_batch
from rlkit.algorithms.common.batch import Batch
from rlkit.algorithms.common.commit import NonFinite, first_fault
from rlkit.algorithms.common.rewards import in_learning_units
from rlkit.algorithms.common.sample import Sample, sequences, single_steps
from rlkit.algorithms.common.validation import check_trajectory
from rlkit.algorithms.state import LearnerState
from rlkit.errors import InputError
from rlkit.replay import hindsight
from rlkit.replay.ring import Ring
from rlkit.replay.windows import steps_from
from rlkit.trajectory import Trajectory

_SEQUENCE_LENGTH = 16
_N_STEP = 3


def side_key(key: Array) -> Array:
    """A key unlike those that `key` gives when it is split, or a count is folded into it."""
    return jax.random.fold_in(key, jnp.uint32(2**31))


def prepare_rollout(algo: Any, state: LearnerState, rollout: Trajectory, key: Array) -> Batch:
    """The new rollout with its statistics, which with hindsight are those of relabelled goals."""
    if not algo.hindsight:
        return prepare_batch(algo, state, rollout, lam=0.0)
    goals = algo.model.goals
    if goals is None:
        raise InputError("hindsight needs the task's compute_reward: call algo.for_task(env)")
    rollout = check_trajectory(algo, state, rollout)
    relabelled = hindsight.with_final_goals(rollout, key, algo.hindsight, goals)
    batch = prepare_batch(algo, state, relabelled, lam=0.0)
    fault = batch.experience.nonfinite
    mismatch = first_fault({NonFinite.COMPUTED_REWARD: hindsight.pays_as_computed(rollout, goals)})
    experience = batch.experience._replace(nonfinite=jnp.where(fault > 0, fault, mismatch))
    return batch.replace(trajectory=rollout, experience=experience)


def draw_sample(algo: Any, state: LearnerState, buffer: Ring, batch: Batch, key: Array) -> Sample:
    """A minibatch of `batch_size` steps, or just over, in the units that `batch` has measured."""
    is_recurrent = algo.model.is_recurrent
    n_step = algo.n_step or _N_STEP
    if is_recurrent:
        length = algo.sequence_length or _SEQUENCE_LENGTH
        count = math.ceil(algo.batch_size / length)
        burn_in = algo.burn_in
    else:
        length = n_step
        count = algo.batch_size
        burn_in = 0

    starts = algo.replay.starts(buffer, key, count)
    window = algo.replay.window(buffer, starts, length, before=burn_in)
    if algo.hindsight:
        choice_key, goal_key = jax.random.split(side_key(key))
        later, has_later = algo.replay.later(buffer, starts, goal_key, algo.goal_horizon)
        is_chosen = has_later & jax.random.bernoulli(choice_key, algo.hindsight, (count,))
        goal = later[hindsight.ACHIEVED]
        window = hindsight.relabel(window, goal, is_chosen, algo.model.goals, burn_in)
    window = window.replace(reward=in_learning_units(algo, window.reward, batch.rewards.unit))

    if is_recurrent:
        return sequences(algo.model, batch.normalizer, window, algo.gamma, n_step, burn_in)
    if algo.n_step is None:
        window = steps_from(window, 0, n_step, count=_usual_steps(state))
    return single_steps(algo.model, batch.normalizer, window, algo.gamma)


def _usual_steps(state: LearnerState) -> Any:
    """The rewards in a target, if `n_step` is None.

    The cause of an early ending, such as a fall, lies several steps before it, and a longer target
    finds that sooner. Without such endings its bias towards older policies outweighs the gain.
    """
    if state.centering is None:
        return 1
    return jnp.where(state.centering.ends_early, _N_STEP, 1)
