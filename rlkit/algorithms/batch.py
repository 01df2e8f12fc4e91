"""A trajectory with its advantages, ready to be read whole, in blocks or in minibatches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import struct
from jax import Array

from rlkit.algorithms.outcome import Experience
from rlkit.algorithms.pieces import Cut, encode_rows
from rlkit.distributions import Distribution
from rlkit.masking import masked_mean, select
from rlkit.networks import ActorCritic
from rlkit.networks.observations import Encoded
from rlkit.optim.blocks import Blocks
from rlkit.trajectory import Trajectory


class Steps(NamedTuple):
    """Some pieces of a batch, `[length, n]`, with every filler replaced by zeros.

    `log_prob` and `value` are those of the weights that acted.
    """

    model: ActorCritic
    carry: Any
    observation: Encoded
    first: Array
    valid: Array
    action: Array
    log_prob: Array
    value: Array
    advantage: Array
    target: Array

    def policy(self, params: Any) -> Distribution:
        """The policy at these steps."""
        return self.model.policy(params, self.carry, self.observation, self.first)

    def critic(self, params: Any) -> Array:
        """The critic's estimate of `target`."""
        return self.model.critic(params, self.carry, self.observation, self.first, self.action)

    def policy_and_critic(self, params: Any) -> tuple[Distribution, Array]:
        """Both, from one pass of a shared torso."""
        out = self.model.apply(params, self.carry, self.observation, self.first)
        return out.distribution, out.fitted(self.action)

    def log_ratio(self, policy: Distribution) -> Array:
        """log(new probability / old probability) of each action taken; 0 at fillers."""
        return jnp.where(self.valid, policy.unsquashed.log_prob(self.action) - self.log_prob, 0)

    def mean(self, x: Array) -> Array:
        """The mean of `x`, `[length, n]`, over the valid steps."""
        return masked_mean(x, self.valid)


class Batch(struct.PyTreeNode):
    """What `prepare_batch` makes of a trajectory.

    Attributes:
        value: The critic's estimate of `target` before the update, `[T, B]`.
        advantage: `[T, B]`.
        target: What the critic should learn, `[T, B]`.
        reward_scale: What the rewards were multiplied by.
        experience: What `commit` needs.
    """

    trajectory: Trajectory
    normalizer: Any
    carries: Any
    value: Array
    advantage: Array
    target: Array
    reward_scale: Array
    experience: Experience
    model: ActorCritic = struct.field(pytree_node=False)
    cut: Cut = struct.field(pytree_node=False)
    block_size: int = struct.field(pytree_node=False)  # in pieces

    def steps(self, pieces: Array | None = None) -> Steps:
        """Read the pieces with the numbers `[1, n]`; all of them by default."""
        cut, data = self.cut, self.trajectory
        pieces = cut.numbers() if pieces is None else pieces
        valid = cut.read_mask(data.valid, pieces)
        observation, first = cut.read((data.observation, data.first), pieces)
        numbers = (data.action, data.log_prob, self.value, self.advantage, self.target)
        return Steps(
            self.model,
            select(valid[0], cut.read_carry(self.carries, pieces), 0),
            encode_rows(self.model, self.normalizer, observation, valid, valid),
            first,
            valid,
            *select(valid, cut.read(numbers, pieces), 0),
        )

    def blocks(self, pieces: Array | None = None) -> dict[str, Any]:
        """The arguments that make the functions of `rlkit.optim` work through this batch.

        Their `policy` and `objective` then get piece numbers, to pass to `steps`.
        """
        pieces = self.cut.numbers() if pieces is None else pieces
        mask = self.cut.read_mask(self.trajectory.valid, pieces)
        return {"batch": pieces, "mask": mask, "block_size": self.block_size, "axis": 1}

    def mean(self, f: Callable[[Steps], Any], pieces: Array | None = None) -> Any:
        """The mean over the valid steps of `f`, a pytree of means, taken block by block."""
        return Blocks(**self.blocks(pieces)).mean(lambda block, _: f(self.steps(block)))
