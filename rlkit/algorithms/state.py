"""The learner state, and the unit in which its critic counts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rlkit.algorithms.centering import Centering
from rlkit.networks.observations import map_normalizers
from rlkit.normalization import Normalizer
from rlkit.pytrees import Normalizers, Params


class WarmStart(NamedTuple):
    """How far a learner that began with another's policy has moved on from it.

    Attributes:
        steps: The transitions learnt from since its policy was free to move. It is negative while
            only the critic learns.
        params: The weights of the policy that it began with.
    """

    steps: Array
    params: Params


class RewardUnit(NamedTuple):
    """A learner sees the reward r as `(r - center) * scale`."""

    center: Array
    scale: Array


class LearnerState(struct.PyTreeNode):
    """Everything that an update changes. Nothing in it belongs to one environment.

    Attributes:
        params: Weights under the name of each of the model's networks.
        opt_state: The optimisers' states.
        normalizer: A `Normalizer` for each part of the observation that has one.
        return_normalizer: Of the running discounted return, if rewards are scaled.
        updates: How many updates were applied.
        buffer: The replay buffer, if the algorithm has one.
        extra: What else the algorithm keeps: target weights, a temperature, a multiplier.
        centering: What decides the rewards' steady part, with `normalize_values`.
        start: Only in a learner that began with a clone or with another run's weights.
        description: Of the networks that the weights belong to, as JSON. It is static, and leaves
            out the spaces, so that the states of one task in several units have one structure.
    """

    params: Params
    opt_state: Any
    normalizer: Normalizers
    return_normalizer: Normalizer | None
    updates: Array
    buffer: Any = None
    extra: Any = None
    centering: Centering | None = None
    start: WarmStart | None = None
    description: str = struct.field(pytree_node=False, default="{}", repr=False)

    def for_acting(self) -> "LearnerState":
        """Without the optimiser's state and the replay buffer: the part that a worker needs."""
        start = None if self.start is None else self.start._replace(params=None)
        return self.replace(opt_state=None, buffer=None, start=start)

    def with_rewards(self, returns: Normalizer | None, seen: Centering | None) -> "LearnerState":
        """This state, having taken in the statistics of a trajectory's returns and rewards."""
        centering = self.centering
        if centering is not None and seen is not None:
            centering = centering.merge(seen)
        returns = map_normalizers(Normalizer.merge, self.return_normalizer, returns)
        return self.replace(return_normalizer=returns, centering=centering)

    @property
    def reward_unit(self) -> RewardUnit:
        """What centres and scales a reward, by the statistics so far."""
        if self.return_normalizer is None:
            return RewardUnit(jnp.float32(0), jnp.float32(1))
        raw = _inverse_spread(self.return_normalizer)
        if self.centering is None:
            return RewardUnit(jnp.float32(0), raw)
        centered = _inverse_spread(self.centering.returns)
        return RewardUnit(self.centering.center, jnp.where(self.centering.applies, centered, raw))


def _inverse_spread(returns: Normalizer) -> Array:
    """1 over the standard deviation. Returns that have not varied go by their size instead."""
    square = jnp.where(returns.var > 1e-12 * returns.mean**2, returns.var, returns.mean**2)
    return jax.lax.rsqrt(jnp.where(square > 0, square, 1))
