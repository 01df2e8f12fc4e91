"""A trajectory with its advantages, ready to be read whole, in blocks or in minibatches."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.common.chunks import Chunks, block_chunks, encode_rows
from rlkit.algorithms.common.commit import Experience, NonFinite, first_fault
from rlkit.algorithms.state import LearnerState
from rlkit.distributions import Distribution
from rlkit.masking import masked_mean, select
from rlkit.networks import Model
from rlkit.networks.observations import Encoded
from rlkit.optim.blocks import Blocks
from rlkit.pytrees import Carry, Normalizers, Params, take
from rlkit.trajectory import Trajectory
from rlkit.trajectory.packing import STEP_FIELDS


class Steps(NamedTuple):
    """Some sequence chunks of a batch, `[length, n]`, with zeros at every padding step.

    Attributes:
        observation: Encoded and normalised; the networks read its `inputs`.
        log_prob: Under the weights that acted.
        value: Likewise.
        reward: As the trajectory holds it, before scaling and clipping.
        signals: By name.
        next_observation: Like `observation`. It is zeros after a termination, which has none.
        extra: The batch's, by name.
    """

    model: Model
    carry: Carry
    observation: Encoded
    first: Array
    valid: Array
    action: Array
    log_prob: Array
    value: Array
    advantage: Array
    target: Array
    reward: Array
    terminated: Array
    signals: Mapping[str, Array]
    next_observation: Encoded
    extra: Mapping[str, Array]

    def policy(self, params: Params) -> Distribution:
        """The policy at these steps."""
        return self.model.policy(params, self.carry, self.observation, self.first)

    def critic(self, params: Params) -> Array:
        """The critic's estimate of `target`."""
        return self.model.critic(params, self.carry, self.observation, self.first, self.action)

    def policy_and_critic(self, params: Params) -> tuple[Distribution, Array]:
        """The policy and the critic's estimate, from one pass of a shared torso."""
        out = self.model.apply(params, self.carry, self.observation, self.first)
        return out.distribution, out.fitted(self.action)

    def torso(self, params: Params) -> Array:
        """The features of the policy's torso, `[length, n, features]`."""
        return self.model.torso(params, self.carry, self.observation, self.first)

    def run(self, network: str, params: Params) -> Any:
        """The output of the model's network of that name, on the inputs that it declares."""
        return self.model.run(
            network, params, self.carry, self.observation, self.first, self.action
        )

    def log_ratio(self, policy: Distribution) -> Array:
        """log(new probability / old probability) of each action taken; 0 at padding steps."""
        return jnp.where(self.valid, policy.unsquashed.log_prob(self.action) - self.log_prob, 0)

    def mean(self, x: Array) -> Array:
        """The mean of `x`, `[length, n]`, over the valid steps."""
        return masked_mean(x, self.valid)


class Batch(struct.PyTreeNode):
    """What `prepare_batch` makes of a trajectory.

    Attributes:
        value: The critic's estimate of `target` before the update, `[T, B]`.
        advantage: `[T, B]`. Like `value` and `target`, it is in the learner's units.
        target: What the critic should learn, `[T, B]`.
        rewards: The rewards as the learner sees them, and their unit.
        experience: What `commit` needs.
        cut: The sequence chunks: there are `cut.count`, each of `cut.length` steps.
        extra: Name -> `[T, B]`: whatever else an algorithm's losses read at each step.
    """

    trajectory: Trajectory
    normalizer: Normalizers
    carries: Any
    value: Array
    advantage: Array
    target: Array
    experience: Experience
    model: Model = struct.field(pytree_node=False)
    cut: Chunks = struct.field(pytree_node=False)
    block_size: int = struct.field(pytree_node=False)  # in chunks
    rewards: Any = None
    extra: dict[str, Array] = struct.field(default_factory=dict)

    @classmethod
    def create(
        cls,
        algo: Algorithm,
        state: LearnerState,
        trajectory: Trajectory,
        *,
        experience: Experience,
        minibatches: int = 1,
        **fields: Any,
    ) -> "Batch":
        """Split a checked trajectory into chunks.

        `fields` are `value`, `advantage` and `target`, and perhaps `rewards`.
        """
        model = algo.model
        state = state.replace(normalizer=experience.reading_normalizer)
        steps, width = trajectory.valid.shape
        chunks = Chunks.fitting(model, steps, width, algo.sequence_length, minibatches)
        return cls(
            trajectory=trajectory,
            normalizer=state.normalizer,
            carries=_carries(model, state, trajectory, chunks),
            experience=experience,
            model=model,
            cut=chunks,
            block_size=block_chunks(algo, chunks),
            **fields,
        )

    def requiring(self, passed: Array, fault: NonFinite) -> "Batch":
        """The batch, whose update `commit` rejects for this `fault` unless a check has `passed`."""
        code = first_fault(self.experience.nonfinite, {fault: passed})
        return self.replace(experience=self.experience._replace(nonfinite=code))

    def steps(self, pieces: Array | None = None) -> Steps:
        """Read the chunks with the numbers `pieces`, `[1, n]`; all of them by default."""
        chunks = self.cut
        data = self.trajectory
        numbers = chunks.numbers() if pieces is None else pieces
        valid = chunks.read_mask(data.valid, numbers)
        observation, first = chunks.read((data.observation, data.first), numbers)
        fields = {name: getattr(data, name) for name in STEP_FIELDS}
        fields |= {name: getattr(self, name) for name in ("value", "advantage", "target", "extra")}
        fields = select(valid, chunks.read(fields, numbers), 0)
        after = chunks.read(data.observation, numbers, ahead=1)
        continues = valid & ~fields["terminated"]
        nobody = jnp.zeros_like(valid)
        return Steps(
            self.model,
            select(valid[0], chunks.read_carry(self.carries, numbers), 0),
            encode_rows(self.model, self.normalizer, observation, valid, valid),
            first,
            valid,
            **fields,
            next_observation=encode_rows(self.model, self.normalizer, after, continues, nobody),
        )

    def blocks(self, pieces: Array | None = None) -> dict[str, Any]:
        """The arguments that make the functions of `rlkit.optim` work through this batch.

        Their `policy` and `objective` then get chunk numbers, to pass to `steps`.
        """
        numbers = self.cut.numbers() if pieces is None else pieces
        mask = self.cut.read_mask(self.trajectory.valid, numbers)
        return {"batch": numbers, "mask": mask, "block_size": self.block_size, "axis": 1}

    def policy(self, weights: Any, pieces: Array) -> Distribution:
        """The `policy` for those functions, of the weights of a policy that shares no torso."""
        return self.steps(pieces).policy({"policy": weights})

    def on_chunks(self, objective: Callable[[Distribution, Steps], Array]) -> Callable[..., Array]:
        """An `objective` for those functions, from one that takes a policy and steps."""
        return lambda policy, pieces: objective(policy, self.steps(pieces))

    def mean(self, f: Callable[[Steps], Any], pieces: Array | None = None) -> Any:
        """The mean over the valid steps of `f`, a pytree of means, taken block by block."""
        return Blocks(**self.blocks(pieces)).mean(lambda block, _: f(self.steps(block)))

    def map(self, f: Callable[[Steps], Array]) -> Array:
        """`f`, which gives one number a step, over the whole trajectory: `[T, B]`."""
        blocks = self.cut.groups(self.cut.numbers(), min(self.block_size, self.cut.count))
        return self.cut.join(jax.lax.map(lambda block: f(self.steps(block)), blocks))


def _carries(model: Model, state: LearnerState, data: Trajectory, chunks: Chunks) -> Any:
    """The carry before each chunk. The weights that acted give those of the rollout again."""
    if chunks.length == chunks.rows or not model.is_recurrent:
        return take(data.carry, None)

    def advance(carry: Carry, numbers: Array) -> tuple[Any, Any]:
        observation, first = chunks.read((data.observation, data.first), numbers)
        valid = chunks.read_mask(data.valid, numbers)
        encoded = encode_rows(model, state.normalizer, observation, valid, valid)
        return model.apply(state.params, carry, encoded, first).carry, carry

    _, carries = jax.lax.scan(advance, data.carry, chunks.groups(chunks.numbers(), chunks.width))
    return carries
