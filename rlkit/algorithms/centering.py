"""The steady part of the rewards, which a learner subtracts where no policy can change its sum.

A constant added to every reward pays for staying alive. That matters if the policy decides when an
episode terminates. If every episode lasts alike it adds the same to each return, and would only
drown what the actions earn.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from rlkit.algorithms.clock import Clock
from rlkit.normalization import Normalizer
from rlkit.pytrees import Observation
from rlkit.returns import running_returns
from rlkit.trajectory import Trajectory

_NEVER = 1e30  # in place of infinity, which a learner state must not hold
_PHASES = 240  # of an episode, for a mean over its steps


class Centering(struct.PyTreeNode):
    """What a learner has seen of the rewards and of the episodes' lengths.

    Attributes:
        rewards: The statistics of single rewards.
        returns: Those of the running discounted return, with the mean reward subtracted.
        has_terminated: Some episode has terminated.
        shortest: The fewest steps of an episode that terminated and whose start is known.
        longest: The most steps that an episode is known to last.
        clock: Tells from an observation how many steps are left to pay the steady part.
    """

    rewards: Normalizer
    returns: Normalizer
    has_terminated: Array
    shortest: Array
    longest: Array
    clock: Clock

    @classmethod
    def create(cls, observation: Observation) -> "Centering":
        """Before any step. `observation` has the shapes and dtypes of one, as `[1, 1, ...]`."""
        clock = jax.eval_shape(Clock.of, observation, jnp.zeros((1, 1)), jnp.ones((1, 1), bool))
        return cls(
            rewards=Normalizer.create(),
            returns=Normalizer.create(),
            has_terminated=jnp.bool_(False),
            shortest=jnp.float32(_NEVER),
            longest=jnp.float32(0),
            clock=optax.tree.zeros_like(clock, jnp.float32),
        )

    def measure(
        self, trajectory: Trajectory, times: tuple[Array, Array], gamma: Any
    ) -> "Centering":
        """What one checked trajectory adds, for `merge`. `times` are its `episode_times`."""
        valid = trajectory.valid
        terminated = trajectory.terminated
        time, is_known = times
        rewards = Normalizer.create().update(trajectory.reward, valid)
        mean = self.rewards.merge(rewards).mean
        before: Any = 0.0
        if trajectory.running_return is not None and trajectory.elapsed is not None:
            before = trajectory.running_return - mean * discounted_count(time[0], gamma)
        last_row = (0, 1), (0, 0)  # masked, since leaving it out would copy the observations
        is_timed = jnp.pad(valid & is_known, last_row)
        return Centering(
            rewards=rewards,
            returns=return_statistics(trajectory, trajectory.reward - mean, before, gamma),
            has_terminated=terminated.any(),
            shortest=jnp.min(time + 1, where=terminated & is_known, initial=_NEVER),
            longest=jnp.max(jnp.where(terminated, time + 1, time + 2), where=valid, initial=0),
            clock=Clock.of(trajectory.observation, jnp.pad(time, last_row), is_timed),
        )

    def merge(self, other: "Centering") -> "Centering":
        """What both have seen."""
        return Centering(
            rewards=self.rewards.merge(other.rewards),
            returns=self.returns.merge(other.returns),
            has_terminated=self.has_terminated | other.has_terminated,
            shortest=jnp.minimum(self.shortest, other.shortest),
            longest=jnp.maximum(self.longest, other.longest),
            clock=self.clock.merge(other.clock),
        )

    def weighted(self, weight: Array) -> "Centering":
        """The same, with each reward counting `weight` times in a `merge`."""
        return self.replace(
            rewards=self.rewards.weighted(weight), returns=self.returns.weighted(weight)
        )

    @property
    def ends_early(self) -> Array:
        """Whether some episode may have terminated sooner than another."""
        has_one_length = (self.shortest < _NEVER) & (self.shortest >= self.longest)
        return self.has_terminated & ~has_one_length

    @property
    def applies(self) -> Array:
        """Whether the rewards vary, and no episode terminated sooner than another."""
        return self.rewards.is_measured & ~self.ends_early

    @property
    def center(self) -> Array:
        """What to subtract from every reward: their mean, or 0."""
        return jnp.where(self.applies, self.rewards.mean, 0)

    def steady_value(self, time: Array, gamma: Any) -> Array:
        """The discounted sum of `center` over what is left of an episode after `time` steps."""
        steps_left = jnp.clip(self.longest - time, 1, self.longest)
        endless = jnp.where(gamma < 1, _NEVER, self.longest)
        steps_left = jnp.where(self.has_terminated, steps_left, endless)
        return jnp.where(self.applies, self.center * discounted_count(steps_left, gamma), 0)

    def mean_steady_value(self, gamma: Any) -> Array:
        """The mean of `steady_value` over the steps of an episode."""
        phases = (jnp.arange(_PHASES, dtype=jnp.float32) + 0.5) / _PHASES
        return self.steady_value(jnp.floor(phases * self.longest), gamma).mean()


def return_statistics(trajectory: Trajectory, reward: Array, before: Any, gamma: Any) -> Normalizer:
    """Those of the running discounted sum of `reward`, `[T, B]`, which starts from `before`."""
    reward = jnp.where(trajectory.valid, reward, 0)
    returns = running_returns(reward, trajectory.first[:-1], before, gamma=gamma)
    return Normalizer.create().update(returns, trajectory.valid)


def episode_times(trajectory: Trajectory) -> tuple[Array, Array]:
    """The steps that each episode took before each step, `[T, B]`, and whether that is known.

    Without `trajectory.elapsed`, an episode that began earlier counts from the first row.
    """
    first = trajectory.first[:-1]
    ones = jnp.ones(first.shape, jnp.float32)
    if trajectory.elapsed is None:
        return running_returns(ones, first, 0.0, gamma=1.0) - 1, jnp.cumsum(first, 0) > 0
    elapsed = jnp.asarray(trajectory.elapsed, jnp.float32)
    return running_returns(ones, first, elapsed, gamma=1.0) - 1, jnp.ones_like(first)


def discounted_count(steps: Array, gamma: Any) -> Array:
    """1 + gamma + gamma^2 + ..., for so many steps."""
    gamma = jnp.asarray(gamma, jnp.float32)
    partial_sum = -jnp.expm1(steps * jnp.log(gamma)) / (1 - gamma)
    return jnp.where((gamma == 1) | (steps == 0), steps, partial_sum)
