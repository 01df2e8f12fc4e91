"""The start of an on-policy update: value a trajectory, and estimate its advantages."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.common.batch import Batch
from rlkit.algorithms.common.chunks import Chunks, block_chunks, encode_rows
from rlkit.algorithms.common.commit import Experience
from rlkit.algorithms.common.raw_actions import rejecting_foreign_actions
from rlkit.algorithms.common.rewards import Rewards, learning_rewards
from rlkit.algorithms.common.validation import check_trajectory, first_nonfinite
from rlkit.algorithms.state import LearnerState
from rlkit.masking import masked_mean, standardize
from rlkit.networks.observations import map_normalizers
from rlkit.normalization import Normalizer
from rlkit.pytrees import Normalizers, take
from rlkit.returns import explained_variance, gae
from rlkit.trajectory import Trajectory

_SETTLED_COUNT = 100_000  # observations


class Values(NamedTuple):
    """What one pass over a trajectory's observations finds.

    Attributes:
        value: Of each state, `[T + 1, B]`; 0 where no valid step leaves it or bootstraps from it.
        fitted: What the critic is fitted at, `[T, B]`: the value, or Q of the action taken.
        normalizer: The statistics of the observations that valid steps leave, for `commit`.
        reading_normalizer: The learner's, completed by those where it has measured nothing.
        finite: Whether every observation in use is finite.
        paces: After a warm start: by network, the share of its step that it takes.
    """

    value: Array
    fitted: Array
    normalizer: Normalizers
    reading_normalizer: Normalizers
    finite: Array
    paces: Mapping[str, Array] = {}


def prepare_batch(
    algo: Algorithm,
    state: LearnerState,
    trajectory: Trajectory,
    *,
    lam: Any,
    standardize_advantages: bool = False,
    minibatches: int = 1,
) -> Batch:
    """One pass of the critic over the `T + 1` observations, then GAE(`algo.gamma`, `lam`).

    Args:
        algo: Gives the model, the discount, the treatment of rewards and the chunks' length.
        state: The state that acted.
        trajectory: `T` steps of `B` environments.
        lam: Lambda of GAE.
        standardize_advantages: To mean 0 and standard deviation 1 over the valid steps.
        minibatches: How many the batch must fill. If that is more than `B`, and
            `algo.sequence_length` is None, a recurrent model's sequences are split in time.
    """
    data = check_trajectory(algo, state, trajectory)
    values = value_pass(algo, state, data)
    rewards = learning_rewards(algo, state, data)
    advantage, target = estimate_advantages(
        data, rewards.reward, values.value, gamma=algo.gamma, lam=lam
    )
    batch = Batch.create(
        algo,
        state,
        data,
        value=values.fitted,
        advantage=standardize(advantage, data.valid) if standardize_advantages else advantage,
        target=target,
        rewards=rewards,
        experience=summarize_experience(algo, data, values, rewards, target),
        minibatches=minibatches,
    )
    is_from_a_driver = data.ended is not None
    return batch if is_from_a_driver else rejecting_foreign_actions(batch, state.params)


def value_pass(
    algo: Algorithm, state: LearnerState, trajectory: Trajectory, network: str = "value"
) -> Values:
    """Read each observation of a checked trajectory once, in blocks.

    A number that the normaliser has not measured yet is read by this trajectory's statistics.
    `network` may name a second critic, which returns one number a step.
    """
    model = algo.model
    chunks = Chunks.fitting(model, *trajectory.first.shape)
    block_count = math.ceil(chunks.count / block_chunks(algo, chunks))
    blocks = chunks.groups(chunks.numbers(), math.ceil(chunks.count / block_count))
    acted = jnp.pad(trajectory.valid, ((0, 1), (0, 0)))
    used = acted | jnp.pad(trajectory.valid & ~trajectory.terminated, ((1, 0), (0, 0)))

    def measure(so_far: tuple[Normalizers, Array], block: Array) -> tuple[Any, None]:
        statistics, finite = so_far
        observation = chunks.read(trajectory.observation, block)
        statistics = model.encoder.observe(statistics, observation, chunks.read_mask(acted, block))
        is_sound = model.encoder.is_finite(observation) | ~chunks.read_mask(used, block)
        return (statistics, finite & is_sound.all()), None

    def read(block: Array) -> tuple[Array, Array]:
        observation, first = chunks.read((trajectory.observation, trajectory.first), block)
        is_acted = chunks.read_mask(acted, block)
        is_used = chunks.read_mask(used, block)
        encoded = encode_rows(model, reading, observation, is_used, is_acted)
        carry = chunks.read_carry(take(trajectory.carry, None), block)
        if network != "value":
            value = model.run(network, state.params, carry, encoded, first).reshape(first.shape)
            return value, value
        out = model.apply(state.params, carry, encoded, first)
        action = Chunks(chunks.rows - 1, chunks.width, chunks.length).read(trajectory.action, block)
        return out.value, out.fitted(action)

    start = model.encoder.initial_normalizer(), jnp.bool_(True)
    (statistics, finite), _ = jax.lax.scan(measure, start, blocks)
    weighted = functools.partial(_weighted, algo, state)
    statistics = map_normalizers(weighted, state.normalizer, statistics)
    reading = model.encoder.completed(state.normalizer, statistics)
    outputs = jax.lax.map(read, blocks)
    value, fitted = (jnp.where(used, chunks.join(x), 0).astype(jnp.float32) for x in outputs)
    return Values(value, fitted[:-1], statistics, reading, finite, algo.warmup_paces(state))


def _weighted(
    algo: Algorithm, state: LearnerState, known: Normalizer, seen: Normalizer
) -> Normalizer:
    """`seen`, with the weight that it gets beside the statistics that the weights depend on."""
    is_blank = known.count == 0
    if "normalizer" in algo.freeze:  # one that has measured nothing would leave the policy blind
        return seen.weighted(jnp.float32(is_blank & (not algo.model.encoder.clip)))
    if state.start is None:
        return seen
    # A few demonstrations' statistics would give way to the first rollout, and change the policy.
    settled = jnp.minimum(known.count / _SETTLED_COUNT, 1)
    return seen.weighted(jnp.where(is_blank, 1, algo.warmup_pace(state) * settled))


def estimate_advantages(
    trajectory: Trajectory, reward: Array, value: Array, *, gamma: Any, lam: Any
) -> tuple[Array, Array]:
    """GAE for any `reward`, `[T, B]`, and its critic's `value`, `[T + 1, B]`.

    Returns:
        The advantages and the critic's targets, both `[T, B]`.
    """
    chex.assert_equal_shape([value, trajectory.first])
    endings = trajectory.terminated, trajectory.truncated
    reward = jnp.where(trajectory.valid, reward, 0)
    advantage = gae(reward, value[:-1], value[1:], *endings, gamma=gamma, lam=lam)
    return advantage, advantage + value[:-1]


def summarize_experience(
    algo: Algorithm, trajectory: Trajectory, values: Values, rewards: Rewards, target: Array
) -> Experience:
    """What `commit` needs to know of a trajectory."""
    valid = trajectory.valid
    return Experience(
        normalizer=values.normalizer,
        reading_normalizer=values.reading_normalizer,
        return_normalizer=rewards.normalizer,
        steps=valid.sum(),
        nonfinite=first_nonfinite(algo.model, trajectory, values.finite, target),
        value_mean=rewards.value_unit.of_trajectory(masked_mean(values.value[:-1], valid)),
        explained_variance=explained_variance(values.fitted, target, valid),
        frozen=algo.model.frozen,
        centering=rewards.centering,
        paces=values.paces,
    )
