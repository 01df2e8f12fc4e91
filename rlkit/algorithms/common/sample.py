"""A replayed minibatch as a loss reads it: single steps, or sequences for a recurrent model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.algorithms.common.chunks import encode_rows
from rlkit.algorithms.info import Parts
from rlkit.distributions import Distribution
from rlkit.masking import masked_mean
from rlkit.networks import Model
from rlkit.networks.observations import Encoded
from rlkit.networks.training_mode import held
from rlkit.pytrees import Carry, Normalizers, Params, take
from rlkit.replay import n_step_returns
from rlkit.replay.windows import steps_from
from rlkit.runtime.devices import spread
from rlkit.trajectory import Trajectory


class Replayed(NamedTuple):
    """Encoded observations `[T, n]`, with what a recurrent network needs to read them.

    Attributes:
        inputs: What the networks read, normalised by today's statistics.
        mask: Of the actions, or None.
        used: False in the rows that are padding; None if there are none.
        first: The carry resets before this row.
        past: The rows before these, from which a network gets its carry; None for single steps.
    """

    inputs: Any
    mask: Array | None
    used: Array | None
    first: Array
    past: Any = None

    @property
    def encoded(self) -> Encoded:
        return Encoded(self.inputs, self.mask, self.used)

    def beside(self, other: "Replayed") -> "Replayed":
        """Both as one batch, `[T, 2 n]`."""
        return jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), self, other)


class Sample(NamedTuple):
    """A replayed minibatch, `[T, n]`. For a feed-forward model T is 1, and there is no padding.

    Attributes:
        observation: Before each step.
        action: Raw.
        reward: The discounted sum of up to `n_step` rewards, in the learner's units.
        discount: Gamma to the number of those steps; 0 after a termination.
        next_observation: The observations whose values `target` needs.
        bootstrap_row: The row of `next_observation` after those steps; None for the step's own.
    """

    model: Model
    observation: Replayed
    action: Array
    reward: Array
    discount: Array
    next_observation: Replayed
    bootstrap_row: Array | None = None

    def policy(self, params: Params, x: Replayed) -> Distribution:
        """The policy at `observation` or `next_observation`."""
        return self.run("policy", params, x)

    def critics(self, params: Params, x: Replayed, action: Array) -> Array:
        """Each critic's value of actions in [-1, 1], `[critics, T, n]`."""
        carry = self._carry(self.model.ensemble, params, x)
        return self.model.advance_critics(params, carry, x.encoded, x.first, action)[1]

    def run(self, network: str, params: Params, x: Replayed, action: Any = None) -> Any:
        """The output of the model's network of that name."""
        carry = self._carry([network], params, x)
        return self.model.run(network, params, carry, x.encoded, x.first, action)

    def _carry(self, networks: Sequence[str], params: Params, x: Replayed) -> Carry:
        """What these very weights remember of the burn-in, with no gradient."""
        carry = self.model.initial_carry(x.first.shape[1])
        if x.past is None:
            return carry
        return self.model.advance(networks, held(params), carry, x.past.encoded, x.past.first)

    def target(self, next_value: Array) -> Array:
        """The critic's target as a constant, from a value for each row of `next_observation`.

        After a termination that value may be anything.
        """
        if self.bootstrap_row is not None:
            next_value = jnp.take_along_axis(next_value, self.bootstrap_row, 0)
        future = jnp.where(self.discount > 0, self.discount * next_value, 0)
        return jax.lax.stop_gradient(self.reward + future)

    def critic_error(self, q: Array, next_value: Array) -> tuple[Array, Parts]:
        """The mean squared error of the critics' values `q`, `[critics, T, n]`, and its parts."""
        error = self.mean(jnp.square(q - self.target(next_value)[None]))
        return error, {"value_loss": error, "q_mean": self.mean(q)}

    def mean(self, x: Array) -> Array:
        """The mean of `x`, `[..., T, n]`, over the steps that are no padding."""
        used = self.observation.used
        if used is None:
            return x.mean()
        return masked_mean(x, jnp.broadcast_to(used, x.shape))


def single_steps(model: Model, normalizer: Normalizers, window: Trajectory, gamma: Any) -> Sample:
    """Each window as one step, from its first observation to its last."""
    everywhere = jnp.ones_like(window.first[:1])

    def replayed(rows: slice, acted: Array) -> Replayed:
        observation = jax.tree.map(spread, take(window.observation, rows))
        x = encode_rows(model, normalizer, observation, everywhere, acted)
        return Replayed(x.inputs, x.mask, used=None, first=everywhere)

    reward, discount = n_step_returns(window, gamma)
    return Sample(
        model=model,
        observation=replayed(np.s_[:1], acted=everywhere),
        action=spread(window.action[:1]),
        reward=spread(reward[None]),
        discount=spread(discount[None]),
        next_observation=replayed(np.s_[-1:], acted=~everywhere),
    )


def sequences(
    model: Model, normalizer: Normalizers, window: Trajectory, gamma: Any, n_step: int, burn_in: int
) -> Sample:
    """Each window's steps after the `burn_in`. Near its end a target has fewer rewards."""
    window = jax.tree.map(spread, window)
    steps = steps_from(window, burn_in, len(window.reward) - burn_in)
    everywhere = jnp.ones_like(window.first)
    acted = jnp.pad(window.valid, ((0, 1), (0, 0)))
    x = encode_rows(model, normalizer, window.observation, everywhere, acted)
    rows = Replayed(x.inputs, x.mask, used=None, first=window.first)

    def replayed(some: slice, used: Array) -> Replayed:
        both = take(rows, some)
        return take(both, np.s_[burn_in:])._replace(used=used, past=take(both, np.s_[:burn_in]))

    def returns_from(time: Array) -> tuple[Array, Array, Array]:
        later = steps_from(steps, time, n_step)
        return *n_step_returns(later, gamma), time + jnp.maximum(later.valid.sum(0) - 1, 0)

    reward, discount, bootstrap_row = jax.vmap(returns_from)(jnp.arange(len(steps.reward)))
    return Sample(
        model=model,
        observation=replayed(np.s_[:-1], used=steps.valid),
        action=steps.action,
        reward=reward,
        discount=discount,
        next_observation=replayed(np.s_[1:], used=steps.valid & ~steps.terminated),
        bootstrap_row=bootstrap_row,
    )
