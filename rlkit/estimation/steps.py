"""Logged steps as plain numbers without units, beside what a policy would have done in them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.algorithms.common.chunks import encode_rows
from rlkit.logs import Dataset
from rlkit.logs.rows import Rows
from rlkit.logs.spaces import union
from rlkit.networks.actions import encode_action, leaves_of, to_raw_action
from rlkit.networks.layers import join
from rlkit.networks.observations import Encoder
from rlkit.normalization import Normalizer
from rlkit.pytrees import take

_MOST_ROWS = 100_000


class Steps(NamedTuple):
    """Arrays with a row for each observation.

    Attributes:
        rows: As they were logged.
        state: The standardised observation, `[rows, n]`.
        logged: The logged action as a raw sample, `[rows, m]`.
        chosen: The policy's, likewise.
        is_amount: Which of those `m` numbers are no choices.
        as_logged: The state and the logged action, as a network reads them.
        as_chosen: The state and the policy's action.
    """

    rows: Rows
    state: np.ndarray
    logged: np.ndarray
    chosen: np.ndarray
    is_amount: np.ndarray
    as_logged: np.ndarray
    as_chosen: np.ndarray

    @classmethod
    def of(cls, data: Dataset, rows: Rows, chosen: Any, policy_space: spaces.Space) -> "Steps":
        """For some `rows` of the data, in which the policy has `chosen` actions of its space."""
        encoder = Encoder(data.observation_space, data.action_space, features=None, normalize=True)
        observation = take(rows.observation, None)
        everywhere = jnp.ones((1, len(rows.first)), bool)
        statistics = encoder.observe(encoder.initial_normalizer(), observation, everywhere)
        state = np.asarray(join(encoder.encode(statistics, observation).inputs)[0])

        space = spaces.Tuple(map(union, leaves_of(policy_space), leaves_of(data.action_space)))
        is_amount = np.hstack([np.full(x.shape, isinstance(x, spaces.Box)).ravel() for x in space])
        raw = [to_raw_action(space, jax.tree.leaves(x), False, True) for x in (rows.action, chosen)]
        codes = [encode_action(space, x[None])[0] for x in raw]
        scale = Normalizer.create(codes[0].shape[1:]).update(codes[0])
        inputs = [np.hstack([state, scale.normalize(code)]) for code in codes]
        logged, own = map(np.asarray, raw)
        return cls(rows, state, logged, own, is_amount, *inputs)


def some_episodes(rows: Rows, generator: np.random.Generator) -> Rows:
    """Random whole episodes, until there are enough rows."""
    episode = rows.episode
    sizes = np.bincount(episode)
    order = generator.permutation(len(sizes))
    rows_before = np.cumsum(sizes[order]) - sizes[order]
    return take(rows, np.isin(episode, order[rows_before < _MOST_ROWS]))


@jax.jit(static_argnames="deterministic")
def actions_of(
    algo: Algorithm, state: LearnerState, rows: Rows, key: Array, deterministic: bool
) -> Any:
    """What the policy does in each row, in the task's units, having seen the rows before it."""
    model = algo.model
    one_sequence = np.s_[:, None]
    observation, _ = model.completed(take(rows.observation, one_sequence), (len(rows.first), 1))
    first = ~jnp.roll(rows.goes_on, 1)[one_sequence]
    acted = jnp.asarray(rows.acted)[one_sequence]
    x = encode_rows(model, state.normalizer, observation, jnp.ones_like(first), acted)
    policy = model.policy(state.params, model.initial_carry(1), x, first).unsquashed[:, 0]
    raw = policy.mode() if deterministic else algo.explore(state, policy, key)[0]
    return model.env_action(raw)
