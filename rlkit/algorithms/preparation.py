"""The start of every update: check a trajectory, value it, and estimate its advantages."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.algorithms.base import Algorithm, LearnerState
from rlkit.algorithms.batch import Batch
from rlkit.algorithms.outcome import Experience, NonFinite, first_fault, merge_statistics
from rlkit.algorithms.pieces import Cut, encode_rows
from rlkit.masking import masked_mean, standardize
from rlkit.networks import ActorCritic
from rlkit.normalization import Normalizer
from rlkit.returns import explained_variance, gae, running_returns
from rlkit.trajectory import Trajectory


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
        algo: Gives the model, the discount, the treatment of rewards and the sizes of the pieces.
        state: The state that acted.
        trajectory: `T` steps of `B` environments.
        lam: Lambda of GAE.
        standardize_advantages: To mean 0 and deviation 1 over the valid steps.
        minibatches: How many the batch must fill. If that is more than `B`, and
            `algo.sequence_length` is None, a recurrent model's columns are cut in time.
    """
    _check_learner(algo, state)
    model = algo.model
    data = _checked(model, trajectory)
    valid, (steps, width) = data.valid, data.reward.shape
    block_rows = algo.block_size or default_block_size(model)

    values, fitted, statistics, observations_finite = _survey(model, state, data, block_rows)
    reward = jnp.where(valid, data.reward, 0)
    scale, return_statistics = _reward_scale(algo, state, data, reward)
    advantage = gae(
        learning_reward(algo, reward, scale),
        values[:-1],
        values[1:],
        data.terminated,
        data.truncated,
        gamma=algo.gamma,
        lam=lam,
    )
    target = advantage + values[:-1]

    def where_valid(holds: Array) -> Array:
        return (holds.reshape(steps, width, -1).all(-1) | ~valid).all()

    nonfinite = first_fault(
        {
            NonFinite.OBSERVATION: observations_finite,
            NonFinite.REWARD: where_valid(jnp.isfinite(reward)),
            NonFinite.ACTION: where_valid(_is_raw_action(model, data.action)),
            NonFinite.LOG_PROB: where_valid(jnp.isfinite(data.log_prob)),
            NonFinite.VALUE: where_valid(jnp.isfinite(target)),
        }
    )
    summary = masked_mean(values[:-1], valid), explained_variance(fitted, target, valid)
    cut = _cut(model, steps, width, algo.sequence_length, minibatches)
    return Batch(
        trajectory=data,
        normalizer=state.normalizer,
        carries=_carries(model, state, data, cut),
        value=fitted,
        advantage=standardize(advantage, valid) if standardize_advantages else advantage,
        target=target,
        reward_scale=scale,
        experience=Experience(statistics, return_statistics, valid.sum(), nonfinite, *summary),
        model=model,
        cut=cut,
        block_size=max(block_rows // cut.length, 1),
    )


def default_block_size(model: ActorCritic) -> int:
    """As many rows as hold 2^23 observed numbers (297 Atari frames), and at most 32,768."""
    return min(max(2**23 // model.encoder.size, 1), 2**15)


def learning_reward(algo: Algorithm, reward: Array, scale: Array) -> Array:
    """Rewards as the learner sees them: scaled, then clipped."""
    reward = reward * scale
    return reward if algo.reward_clip is None else reward.clip(-algo.reward_clip, algo.reward_clip)


def _cut(model: ActorCritic, rows: int, width: int, length: int | None, count: int = 1) -> Cut:
    """Without a length: single rows, or with memory as few pieces as give about `count`."""
    if length is None:
        per_column = -(-count // width)
        length = -(-rows // per_column) if model.is_recurrent else 1
    return Cut(rows, width, min(length, rows))


def _is_raw_action(model: ActorCritic, action: Array) -> Array:
    """Finite, or one of the choices. Any other would get the ratio 0 and drop out in silence."""
    space = model.action_space
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return (action >= 0) & (action < np.reshape(sizes, (1, 1, *model.action_shape)))
    return jnp.isfinite(action) if model.is_continuous else (action == 0) | (action == 1)


def _check_learner(algo: Algorithm, state: LearnerState) -> None:
    if not isinstance(state, LearnerState):
        raise TypeError(f"state must come from the algorithm's init, got {type(state).__name__}")
    if algo.scale_rewards != (state.return_normalizer is not None):
        raise ValueError(f"state was not made with scale_rewards={algo.scale_rewards}; call init")
    for path, value in jax.tree.leaves_with_path(algo):
        if np.ndim(value):
            raise ValueError(
                f"{jax.tree_util.keystr(path, simple=True)} must be a scalar in an update, got "
                f"shape {np.shape(value)}; use jax.vmap or rlkit.sweep to try several values"
            )


def _checked(model: ActorCritic, trajectory: Trajectory) -> Trajectory:
    if not isinstance(trajectory, Trajectory):
        raise TypeError(f"trajectory must be an rlkit.Trajectory, got {type(trajectory).__name__}")
    steps, width = trajectory.check()
    model.encoder.check(trajectory.observation, (steps + 1, width), "trajectory.observation")
    if (shape := jnp.shape(trajectory.action)) != (wanted := (steps, width, *model.action_shape)):
        raise ValueError(f"trajectory.action must have shape {wanted}, got {shape}")
    carry = model.initial_carry(width) if trajectory.carry is None else trajectory.carry
    model.check_carry(carry, width)
    floats = {
        name: jnp.asarray(getattr(trajectory, name), jnp.float32)
        for name in ("reward", "log_prob", *["action"] * model.is_continuous)
    }
    return jax.tree.map(jnp.asarray, trajectory.replace(carry=carry, **floats))


def _survey(
    model: ActorCritic, state: LearnerState, data: Trajectory, block_rows: int
) -> tuple[Array, Array, Any, Array]:
    """Read each observation once, in blocks: values, fitted values, statistics, finiteness."""
    rows, width = data.first.shape
    cut = _cut(model, rows, width, None)
    acted = jnp.pad(data.valid, ((0, 1), (0, 0)))
    used = acted | jnp.pad(data.valid & ~data.terminated, ((1, 0), (0, 0)))
    carries = jax.tree.map(lambda x: x[None], data.carry)
    fresh = model.encoder.initial_normalizer()

    def read(so_far: tuple[Any, Array], pieces: Array) -> tuple[Any, tuple[Array, Array]]:
        observation, first = cut.read((data.observation, data.first), pieces)
        is_acted, is_used = cut.read_mask(acted, pieces), cut.read_mask(used, pieces)
        encoded = encode_rows(model, state.normalizer, observation, is_used, is_acted)
        out = model.apply(state.params, cut.read_carry(carries, pieces), encoded, first)
        action = Cut(rows - 1, width, cut.length).read(data.action, pieces)
        statistics = model.encoder.observe(so_far[0], observation, is_acted)
        finite = so_far[1] & (model.encoder.is_finite(observation) | ~is_used).all()
        return (statistics, finite), (out.value, out.fitted(action))

    groups = -(-cut.count // max(block_rows // cut.length, 1))
    blocks = cut.groups(cut.numbers(), -(-cut.count // groups))
    (statistics, finite), outputs = jax.lax.scan(read, (fresh, jnp.bool_(True)), blocks)
    values, fitted = (jnp.where(used, cut.join(x), 0).astype(jnp.float32) for x in outputs)
    return values, fitted[:-1], statistics, finite


def _carries(model: ActorCritic, state: LearnerState, data: Trajectory, cut: Cut) -> Any:
    """The carry before each piece. The weights that acted give those of the rollout again."""
    if cut.length == cut.rows or not model.is_recurrent:
        return jax.tree.map(lambda x: x[None], data.carry)

    def advance(carry: Any, pieces: Array) -> tuple[Any, Any]:
        observation, first = cut.read((data.observation, data.first), pieces)
        valid = cut.read_mask(data.valid, pieces)
        encoded = encode_rows(model, state.normalizer, observation, valid, valid)
        return model.apply(state.params, carry, encoded, first).carry, carry

    return jax.lax.scan(advance, data.carry, cut.groups(cut.numbers(), cut.width))[1]


def _reward_scale(
    algo: Algorithm, state: LearnerState, data: Trajectory, reward: Array
) -> tuple[Array, Normalizer | None]:
    """1 / the running return's deviation, this trajectory included, and its own statistics."""
    if not algo.scale_rewards:
        return jnp.float32(1), None
    before = jnp.zeros_like(reward[0]) if data.running_return is None else data.running_return
    returns = running_returns(reward, data.first[:-1], before, gamma=algo.gamma)
    statistics = Normalizer.create().update(returns, data.valid)
    merged = merge_statistics(state.return_normalizer, statistics)
    # Returns that have not varied yet say nothing about the scale.
    varies = merged.var > 1e-12 * merged.mean**2
    return jax.lax.rsqrt(jnp.where(varies, merged.var, 1)), statistics
