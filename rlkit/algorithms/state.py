"""The learner state, and the unit in which its critic counts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rlkit.centering import Centering
from rlkit.normalization import Normalizer


class WarmStart(NamedTuple):
    """How far a learner that began with another's policy has moved on from it.

    Attributes:
        steps: The transitions learnt from since its policy was free to move. It is negative while
            only the critic learns.
        params: The weights of the policy that it began with.
    """

    steps: Array
    params: Any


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

    params: Any
    opt_state: Any
    normalizer: Any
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


class RewardUnit(NamedTuple):
    """A learner sees the reward r as `(r - center) * scale`."""

    center: Array
    scale: Array


def reward_unit(returns: Normalizer | None, centering: Centering | None) -> RewardUnit:
    """From a learner state's `return_normalizer` and `centering`."""
    if returns is None:
        return RewardUnit(jnp.float32(0), jnp.float32(1))
    if centering is None:
        return RewardUnit(jnp.float32(0), _inverse_spread(returns))
    centered = _inverse_spread(centering.returns)
    raw = _inverse_spread(returns)
    return RewardUnit(centering.center, jnp.where(centering.applies, centered, raw))


def _inverse_spread(returns: Normalizer) -> Array:
    """1 over the standard deviation. Returns that have not varied go by their size instead."""
    square = jnp.where(returns.var > 1e-12 * returns.mean**2, returns.var, returns.mean**2)
    return jax.lax.rsqrt(jnp.where(square > 0, square, 1))


def merge_statistics(a: Any, b: Any) -> Any:
    """Merge two like pytrees of `Normalizer`s or `Centering`s."""

    def is_statistic(x: Any) -> bool:
        return isinstance(x, Normalizer | Centering)

    return jax.tree.map(lambda x, y: x.merge(y), a, b, is_leaf=is_statistic)
