"""Rewards as a learner sees them: without their steady part, and without a unit."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.centering import Centering, episode_times, return_statistics
from rlkit.algorithms.state import LearnerState, RewardUnit
from rlkit.masking import masked_mean
from rlkit.normalization import Normalizer
from rlkit.trajectory import Trajectory

_LEAST_WEIGHT = 0.01


class Rewards(NamedTuple):
    """A trajectory's rewards as the learner sees them.

    Attributes:
        reward: Centred, scaled and then clipped, `[T, B]`; 0 at padding steps.
        unit: What centred and scaled them.
        normalizer: The statistics of this trajectory's running returns, if rewards are scaled.
        centering: What this trajectory adds to the learner's `Centering`, if it has one.
        value_unit: What turns a mean of the critic's values here into one that users read.
    """

    reward: Array
    unit: RewardUnit
    normalizer: Normalizer | None
    centering: Centering | None
    value_unit: "ValueUnit"


class ValueUnit(NamedTuple):
    """Turns means of a critic's values into the task's units.

    Attributes:
        size: Of the critic's 1, in the task's units.
        steady_here: The mean value of the rewards' steady part over this trajectory.
        steady_overall: Its mean over whole episodes, such as a replay buffer holds.
    """

    size: Array
    steady_here: Array
    steady_overall: Array

    @classmethod
    def of(cls, state: LearnerState, gamma: float) -> "ValueUnit":
        """By a learner's statistics, without a trajectory."""
        if state.centering is None:
            return cls(jnp.float32(1), jnp.float32(0), jnp.float32(0))
        steady = state.centering.mean_steady_value(gamma)
        return cls(1 / state.reward_unit.scale, steady, steady)

    def of_trajectory(self, mean: Array) -> Array:
        """For a mean over the valid steps of this trajectory."""
        return self.size * mean + self.steady_here

    def of_replay(self, mean: Array) -> Array:
        """For a mean over replayed steps."""
        return self.size * mean + self.steady_overall


def learning_rewards(algo: Algorithm, state: LearnerState, trajectory: Trajectory) -> Rewards:
    """Centre, scale and clip a checked trajectory's rewards, by statistics that include it."""
    gamma = algo.gamma
    returns = seen = None
    if algo.scale_rewards:
        before = 0.0 if trajectory.running_return is None else trajectory.running_return
        returns = return_statistics(trajectory, trajectory.reward, before, gamma)
    if returns is not None and state.centering is not None:
        times = episode_times(trajectory)
        # A critic whose learning rate has decayed could not follow a unit that kept drifting.
        weight = jnp.maximum(algo.learning_rate_at(state.updates, jnp.float32(1)), _LEAST_WEIGHT)
        returns = returns.weighted(weight)
        seen = state.centering.measure(trajectory, times, gamma).weighted(weight)

    state = state.with_rewards(returns, seen)
    unit = state.reward_unit
    reward = jnp.where(trajectory.valid, in_learning_units(algo, trajectory.reward, unit), 0)
    value_unit = ValueUnit.of(state, gamma)
    if state.centering is not None:
        time, _ = times
        steady = masked_mean(state.centering.steady_value(time, gamma), trajectory.valid)
        value_unit = value_unit._replace(steady_here=steady)
    return Rewards(reward, unit, returns, seen, value_unit)


def in_learning_units(algo: Algorithm, reward: Array, unit: RewardUnit) -> Array:
    """Raw rewards as the learner sees them."""
    reward = (reward - unit.center) * unit.scale
    return reward if algo.reward_clip is None else reward.clip(-algo.reward_clip, algo.reward_clip)
