"""Behaviour cloning: fit a policy to logged actions, and leave it able to explore."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.common import logged
from rlkit.algorithms.common.repetition import repeat
from rlkit.algorithms.common.sample import Sample, sequences, single_steps
from rlkit.algorithms.common.sgd import apply_gradient, clipped, gradient_of
from rlkit.algorithms.info import Info
from rlkit.algorithms.state import LearnerState
from rlkit.descriptions.limits import LIMITS
from rlkit.distributions import Distribution, Gaussian
from rlkit.distributions.product import factors_of
from rlkit.hyperparameters import setting
from rlkit.masking import select
from rlkit.networks import Critics
from rlkit.networks.actions import bounded_components
from rlkit.pytrees import Params
from rlkit.replay import Logs

_SEQUENCE_LENGTH = 32
_FEWEST_HELD_OUT = 20  # steps: the loss on fewer says nothing about which weights are best
_MOST_TEST_BATCHES = 64
_DEVIATION = 0.6  # the least that a Gaussian keeps, unless its model has an `initial_log_std`
_SMOOTHING = 0.05  # the share of any other policy that stays as undecided as a new one
_NEAREST_TO_BOUND = 0.98  # tanh reaches a bound only at infinity, which would outweigh all else
_GOLDEN = np.uint32(2654435769)  # its multiples spread evenly over the 32-bit numbers


class BC(Algorithm):
    """Maximum likelihood for any policy. It keeps the weights that do best on held-out steps.

    Example:
        >>> list(BC.for_env("CartPole-v1").model.networks)
        ['policy']
    """

    default_critics = Critics(count=0, is_followed=False)
    model_defaults: ClassVar = {"hidden": (128, 128), "activation": "relu"}
    default_steps = 20_000
    default_num_envs = 1
    search_space: ClassVar = {"learning_rate": (1e-4, 5e-3, "log")}
    learns_from_logs = True
    learns_online = False

    schedule: Any = "cosine"
    scale_rewards: bool = False
    warmup_steps: float | None = None
    batch_size: int = setting(
        default=256, at_least=1, at_most=LIMITS["batch"], help="steps in a minibatch"
    )
    held_out: float = setting(
        default=0.1, at_least=0, below=1, help="share of the steps that only judge the weights"
    )

    @property
    def chunk_length(self) -> int:
        """The steps that are learnt in one piece. A recurrent model reads as many before them."""
        return (self.sequence_length or _SEQUENCE_LENGTH) if self.model.is_recurrent else 1

    def init_optimizer(self, params: Params) -> Any:
        return clipped(self.optimizer_at(jnp.int32(0)), 1.0).init(self._own(params))

    def init_extra(self, params: Params) -> dict[str, Any]:
        lowest = jnp.finfo(jnp.float32).max
        return {"first": self._own(params), "latest": self._own(params), "lowest": lowest}

    def loss(self, params: Params, state: LearnerState, sample: Sample) -> tuple[Array, Array]:
        """What to descend, and its plain part: the mean of -log p(a), or the squared error."""
        policy = sample.policy(params, sample.observation).unsquashed
        action = self._reachable(sample.action)
        if not policy.has_density:
            error = sample.mean(jnp.square(policy.mode() - action).sum(-1))
            return error, error
        surprise = -sample.mean(policy.log_prob(action))
        undecided = sample.policy(state.extra["first"], sample.observation).unsquashed
        certainty: Any = sum(map(self._certainty, factors_of(policy), factors_of(undecided)))
        return surprise + sample.mean(certainty), surprise

    @jax.jit
    def update_on_logs(
        self, state: LearnerState, logs: Logs, key: Array, steps: Any
    ) -> tuple[LearnerState, Info]:
        state = logged.with_statistics(self, state, logs)
        logs = logs.with_every_action()
        count = math.ceil(self.batch_size / self.chunk_length)
        optimizer = clipped(self.optimizer_at(state.updates), 1.0)

        def step(learner: tuple[Params, Any], key: Array) -> tuple[Any, Array]:
            rows_key, dropout_key = jax.random.split(key)
            rows = logged.replay_of(self.model).starts(logs, rows_key, count)
            sample = self._sample(state, logs, rows, held_out=False)
            gradient, loss = gradient_of(self.loss, dropout_key)(learner[0], state, sample)
            return apply_gradient(optimizer, gradient, *learner), loss

        learner, loss = repeat(step, (state.extra["latest"], state.opt_state), key, steps)
        latest, opt_state = learner
        held_out_loss = self._held_out_loss(latest, state, logs, count)
        is_best = ~(held_out_loss > state.extra["lowest"])  # as when it is NaN, with none held out
        best = select(is_best, latest, self._own(state.params))
        lowest = jnp.fmin(held_out_loss, state.extra["lowest"])
        state, outcome = logged.commit_steps(
            self,
            state,
            steps,
            {"loss": loss},
            params=state.params | best,
            opt_state=opt_state,
            extra=state.extra | {"latest": latest, "lowest": lowest},
        )
        return state, Info.of({"loss": loss, "held_out_loss": held_out_loss}, outcome)

    def _own(self, params: Params) -> Params:
        return {name: params[name] for name in self.model.policy_networks}

    def _sample(self, state: LearnerState, logs: Logs, rows: Array, held_out: bool) -> Sample:
        """The chunks that hold these rows, with either the held-out steps in use or the others."""
        model = self.model
        length = self.chunk_length
        burn_in = length if model.is_recurrent else 0
        starts = rows - logs.elapsed[rows] % length
        window = logged.replay_of(model).window(logs, starts, length, burn_in)
        window = logged.with_raw_samples(model, window)
        if model.is_recurrent:
            sample = sequences(model, state.normalizer, window, self.gamma, 1, burn_in)
        else:
            sample = single_steps(model, state.normalizer, window, self.gamma)

        numbers = (starts[None] + jnp.arange(length)[:, None]).astype(jnp.uint32)
        has_enough = self.held_out * logs.size >= _FEWEST_HELD_OUT
        is_held_out = has_enough & (numbers * _GOLDEN > (1 - jnp.float32(self.held_out)) * 2.0**32)
        used = window.valid[burn_in:] & (is_held_out == held_out)
        return sample._replace(observation=sample.observation._replace(used=used))

    def _held_out_loss(self, params: Params, state: LearnerState, logs: Logs, count: int) -> Array:
        """Over the same steps every time, from all over the logs; NaN if none is held out."""
        batches = min(math.ceil(logs.capacity / count), _MOST_TEST_BATCHES)
        rows = np.linspace(0, logs.capacity - 1, batches * count).round().astype(np.int32)

        def measure(rows: Array) -> tuple[Array, Array]:
            sample = self._sample(state, logs, rows, held_out=True)
            return self.loss(params, state, sample)[1], jnp.float32(sample.observation.used).sum()

        losses, counts = jax.lax.map(measure, rows.reshape(batches, count))
        return jnp.sum(losses * counts) / counts.sum()

    def _reachable(self, action: Array) -> Array:
        """Raw samples, of which those on a bound are moved to where tanh can reach them."""
        model = self.model
        if not model.is_squashed and model.distribution_type.has_density:
            return action
        limit = math.atanh(_NEAREST_TO_BOUND) if model.is_squashed else _NEAREST_TO_BOUND
        is_bounded = bounded_components(model.action_space) & model.scale_actions
        return jnp.where(
            is_bounded[None, None] | model.is_squashed, action.clip(-limit, limit), action
        )

    def _certainty(self, policy: Distribution, undecided: Distribution) -> Array:
        """A loss `[T, n]` that keeps one part of a policy exploring."""
        if not isinstance(policy, Gaussian):
            return _SMOOTHING * undecided.kl(policy)
        log_std = (self.model.recipe or {}).get("initial_log_std")
        least = _DEVIATION if log_std is None else math.exp(log_std)
        # This is what such noise on each action would add.
        return jnp.square(least / policy.std).sum(-1) / 2


def bc_update(
    bc: BC, state: LearnerState, logs: Logs, key: Array, steps: int
) -> tuple[LearnerState, Info]:
    """Descend `BC.loss` on so many minibatches, and keep the result if it is the best so far."""
    return BC.update_on_logs(bc, state, logs, key, steps)
