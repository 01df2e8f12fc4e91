"""What an update needs in order to learn from `Logs`: their statistics, and windows of them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.common.chunks import block_rows
from rlkit.algorithms.common.commit import Experience, commit
from rlkit.algorithms.common.rewards import learning_rewards
from rlkit.algorithms.info import Parts
from rlkit.algorithms.state import LearnerState
from rlkit.masking import select
from rlkit.networks import Model
from rlkit.networks.observations import map_normalizers
from rlkit.normalization import Normalizer
from rlkit.pytrees import take
from rlkit.replay import Logs, Replay
from rlkit.trajectory import Trajectory


def with_statistics(algo: Algorithm, state: LearnerState, logs: Logs) -> LearnerState:
    """Before the first update, measure all the logs. A trained normaliser stays as it is."""
    if not isinstance(logs, Logs):
        raise TypeError(f"logs must be a dataset's, as in data.logs, got {type(logs).__name__}")
    encoder = algo.model.encoder
    encoder.check(logs.items.frame, (logs.capacity,), "the logs' observations")
    length = min(block_rows(algo), logs.capacity)

    def add(so_far: LearnerState, start: Array) -> tuple[LearnerState, None]:
        block = logs.block(start, length)
        rows = start + jnp.arange(length)[:, None]
        acted = logs.acted.at[rows].get(mode="fill", fill_value=False)
        seen = encoder.observe(so_far.normalizer, take(block.observation, slice(length)), acted)
        rewards = learning_rewards(algo, so_far, block)
        so_far = so_far.with_rewards(rewards.normalizer, rewards.centering)
        return so_far.replace(normalizer=seen), None

    def measure(before: LearnerState) -> LearnerState:
        blank = before.replace(normalizer=encoder.initial_normalizer())
        after, _ = jax.lax.scan(add, blank, jnp.arange(0, logs.capacity, length))
        return after.replace(normalizer=map_normalizers(kept, before.normalizer, after.normalizer))

    def kept(known: Normalizer, seen: Normalizer) -> Normalizer:
        return select(known.count > 0, known, seen)

    weights = {name: getattr(state, name) for name in ("params", "opt_state", "buffer", "extra")}
    statistics = state.replace(**dict.fromkeys(weights))
    return jax.lax.cond(state.updates == 0, measure, lambda x: x, statistics).replace(**weights)


def replay_of(model: Model) -> Replay:
    """The functions that draw windows from logs, which hold each stack of frames whole."""
    return Replay(model.observation_space, frame_stack=1)


def with_raw_samples(model: Model, window: Trajectory) -> Trajectory:
    """A window of logs, with the model's raw samples in place of the task's own actions."""
    raw = model.raw_action(jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), window.action))
    return window.replace(action=raw.reshape(window.reward.shape + model.action_shape))


def commit_steps(
    algo: Algorithm, state: LearnerState, steps: Any, loss: Parts, **new: Any
) -> tuple[LearnerState, Parts]:
    """`commit`, for so many gradient steps that brought no new experience."""
    nothing = Experience(
        normalizer=algo.model.encoder.initial_normalizer(),
        reading_normalizer=state.normalizer,
        return_normalizer=Normalizer.create() if algo.scale_rewards else None,
        steps=jnp.int32(steps),
        nonfinite=jnp.int32(0),
        value_mean=jnp.float32(jnp.nan),
        explained_variance=jnp.float32(jnp.nan),
        frozen=algo.model.frozen,
        paces=algo.warmup_paces(state),
    )
    state, outcome = commit(state, nothing, loss=loss, **new)
    return state, {name: outcome[name] for name in ("finite", "nonfinite")}
