"""From a new rollout, a replay buffer and logs to minibatches, for an `OffPolicyAlgorithm`."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.common.advantages import prepare_batch
from rlkit.algorithms.common.batch import Batch
from rlkit.algorithms.common.commit import NonFinite
from rlkit.algorithms.common.logged import replay_of, with_raw_samples
from rlkit.algorithms.common.rewards import in_learning_units
from rlkit.algorithms.common.sample import Sample, sequences, single_steps
from rlkit.algorithms.common.validation import check_trajectory
from rlkit.algorithms.state import LearnerState, RewardUnit
from rlkit.errors import InputError
from rlkit.pytrees import Normalizers
from rlkit.replay import Logs, Replay, hindsight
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
    batch = prepare_batch(algo, state, relabelled, lam=0.0).replace(trajectory=rollout)
    return batch.requiring(hindsight.pays_as_computed(rollout, goals), NonFinite.COMPUTED_REWARD)


class Replaying(NamedTuple):
    """What the minibatches of one update are drawn from, and the units that they are given in.

    With both a `buffer` and `logs`, half of each minibatch comes from each.
    """

    algo: Any
    state: LearnerState
    normalizer: Normalizers
    unit: RewardUnit
    buffer: Ring | None = None
    logs: Logs | None = None

    def sample(self, key: Array) -> Sample:
        """A minibatch of `batch_size` steps, or just over."""
        algo = self.algo
        n_step = algo.n_step or _N_STEP
        if algo.model.is_recurrent:
            length = algo.sequence_length or _SEQUENCE_LENGTH
            window = self._windows(key, math.ceil(algo.batch_size / length), length, algo.burn_in)
            return sequences(algo.model, self.normalizer, window, algo.gamma, n_step, algo.burn_in)
        window = self._windows(key, algo.batch_size, n_step, burn_in=0)
        if algo.n_step is None:
            window = steps_from(window, 0, n_step, count=_usual_steps(self.state))
        return single_steps(algo.model, self.normalizer, window, algo.gamma)

    def _windows(self, key: Array, count: int, length: int, burn_in: int) -> Trajectory:
        """`count` windows of `length` steps after their burn-in, with the learner's rewards."""
        algo = self.algo
        if self.buffer is not None and self.logs is not None:
            count = math.ceil(count / 2)

        def draw(replay: Replay, ring: Ring, key: Array) -> Trajectory:
            starts = replay.starts(ring, key, count)
            window = replay.window(ring, starts, length, before=burn_in)
            if not algo.hindsight:
                return window
            choice_key, goal_key = jax.random.split(side_key(key))
            later, has_later = replay.later(ring, starts, goal_key, algo.goal_horizon)
            is_chosen = has_later & jax.random.bernoulli(choice_key, algo.hindsight, (count,))
            goal = later[hindsight.ACHIEVED]
            return hindsight.relabel(window, goal, is_chosen, algo.model.goals, burn_in)

        windows = []
        if self.buffer is not None:
            windows.append(draw(algo.replay, self.buffer, key))
        if self.logs is not None:
            logged = draw(replay_of(algo.model), self.logs, side_key(side_key(key)))
            windows.append(with_raw_samples(algo.model, logged))
        window = jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), *windows)
        return window.replace(reward=in_learning_units(algo, window.reward, self.unit))


def _usual_steps(state: LearnerState) -> Any:
    """The rewards in a target, if `n_step` is None.

    The cause of an early ending, such as a fall, lies several steps before it, and a longer target
    finds that sooner. Without such endings its bias towards older policies outweighs the gain.
    """
    if state.centering is None:
        return 1
    return jnp.where(state.centering.ends_early, _N_STEP, 1)
