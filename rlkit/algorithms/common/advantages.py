"""The start of an on-policy update: value a trajectory, and estimate its advantages."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.base import Algorithm, LearnerState
from rlkit.algorithms.common.batch import Batch
from rlkit.algorithms.common.chunks import Chunks, block_rows, encode_rows
from rlkit.algorithms.common.commit import Experience, merge_statistics
from rlkit.algorithms.common.validation import check_trajectory, first_nonfinite
from rlkit.masking import masked_mean, standardize
from rlkit.normalization import Normalizer
from rlkit.returns import explained_variance, gae, running_returns
from rlkit.trajectory import Trajectory


class Values(NamedTuple):
    """What one pass over a trajectory's observations finds.

    Attributes:
        value: Of each state, `[T + 1, B]`; 0 where no valid step leaves it or bootstraps from it.
        fitted: What the critic is fitted at, `[T, B]`: the value, or Q of the action taken.
        normalizer: The statistics of the observations that valid steps leave.
        finite: Whether every observation in use is finite.
    """

    value: Array
    fitted: Array
    normalizer: Any
    finite: Array


class Rewards(NamedTuple):
    """A trajectory's rewards as the learner sees them.

    Attributes:
        reward: Scaled and then clipped, `[T, B]`; 0 at padding steps.
        scale: 1, or with `scale_rewards` 1 over the running return's standard deviation.
        normalizer: The statistics of this trajectory's running returns, if rewards are scaled.
    """

    reward: Array
    scale: Array
    normalizer: Normalizer | None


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
    values, rewards = value_pass(algo, state, data), learning_rewards(algo, state, data)
    advantage, target = estimate_advantages(
        data, rewards.reward, values.value, gamma=algo.gamma, lam=lam
    )
    return Batch.create(
        algo,
        state,
        data,
        value=values.fitted,
        advantage=standardize(advantage, data.valid) if standardize_advantages else advantage,
        target=target,
        reward_scale=rewards.scale,
        experience=summarize_experience(algo, data, values, rewards, target),
        minibatches=minibatches,
    )


def value_pass(
    algo: Algorithm, state: LearnerState, trajectory: Trajectory, network: str = "value"
) -> Values:
    """Read each observation of a checked trajectory once, in blocks.

    `network` may name a second critic, which returns one number a step.
    """
    model, data = algo.model, trajectory
    rows, width = data.first.shape
    chunks = Chunks.fitting(model, rows, width)
    acted = jnp.pad(data.valid, ((0, 1), (0, 0)))
    used = acted | jnp.pad(data.valid & ~data.terminated, ((1, 0), (0, 0)))
    carries = jax.tree.map(lambda x: x[None], data.carry)

    def read(so_far: tuple[Any, Array], block: Array) -> tuple[Any, tuple[Array, Array]]:
        observation, first = chunks.read((data.observation, data.first), block)
        is_acted, is_used = chunks.read_mask(acted, block), chunks.read_mask(used, block)
        encoded = encode_rows(model, state.normalizer, observation, is_used, is_acted)
        inputs = state.params, chunks.read_carry(carries, block), encoded, first
        if network == "value":
            out = model.apply(*inputs)
            action = Chunks(rows - 1, width, chunks.length).read(data.action, block)
            value, fitted = out.value, out.fitted(action)
        else:
            value = fitted = model.run(network, *inputs).reshape(first.shape)
        statistics = model.encoder.observe(so_far[0], observation, is_acted)
        finite = so_far[1] & (model.encoder.is_finite(observation) | ~is_used).all()
        return (statistics, finite), (value, fitted)

    count = -(-chunks.count // max(block_rows(algo) // chunks.length, 1))
    blocks = chunks.groups(chunks.numbers(), -(-chunks.count // count))
    start = model.encoder.initial_normalizer(), jnp.bool_(True)
    (statistics, finite), outputs = jax.lax.scan(read, start, blocks)
    value, fitted = (jnp.where(used, chunks.join(x), 0).astype(jnp.float32) for x in outputs)
    return Values(value, fitted[:-1], statistics, finite)


def learning_rewards(algo: Algorithm, state: LearnerState, trajectory: Trajectory) -> Rewards:
    """Apply `algo.scale_rewards`, with this trajectory in the statistics, and `reward_clip`."""
    data, scale, statistics = trajectory, jnp.float32(1), None
    reward = jnp.where(data.valid, data.reward, 0)
    if algo.scale_rewards:
        before = jnp.zeros_like(reward[0]) if data.running_return is None else data.running_return
        returns = running_returns(reward, data.first[:-1], before, gamma=algo.gamma)
        statistics = Normalizer.create().update(returns, data.valid)
        merged = merge_statistics(state.return_normalizer, statistics)
        # Returns that have not varied yet say nothing about the scale.
        varies = merged.var > 1e-12 * merged.mean**2
        scale = jax.lax.rsqrt(jnp.where(varies, merged.var, 1))
    return Rewards(scale_and_clip(algo, reward, scale), scale, statistics)


def scale_and_clip(algo: Algorithm, reward: Array, scale: Array) -> Array:
    """Raw rewards as the learner sees them."""
    reward = reward * scale
    return reward if algo.reward_clip is None else reward.clip(-algo.reward_clip, algo.reward_clip)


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
        normalizer=None if "normalizer" in algo.freeze else values.normalizer,
        return_normalizer=rewards.normalizer,
        steps=valid.sum(),
        nonfinite=first_nonfinite(algo.model, trajectory, values.finite, target),
        value_mean=masked_mean(values.value[:-1], valid),
        explained_variance=explained_variance(values.fitted, target, valid),
        frozen=algo.model.frozen,
    )
