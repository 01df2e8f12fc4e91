"""A one-step actor-critic that learns from a replay buffer, often copied under the name A3C."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from rlkit.algorithms.common.advantages import prepare_batch
from rlkit.algorithms.common.chunks import encode_rows
from rlkit.algorithms.common.commit import commit
from rlkit.algorithms.common.repetition import repeat
from rlkit.algorithms.common.rewards import in_learning_units
from rlkit.algorithms.common.sgd import GradientAlgorithm, apply_gradient, gradient_of
from rlkit.algorithms.common.validation import refuse_idle, require_actor_critic
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.state import LearnerState
from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputError
from rlkit.hyperparameters import setting
from rlkit.masking import select
from rlkit.networks import Prediction
from rlkit.networks.training_mode import held
from rlkit.pytrees import Normalizers, Observation, Params, take
from rlkit.replay import ReplayBuffer
from rlkit.returns import explained_variance
from rlkit.trajectory import Trajectory

Weights = tuple[Any, Any]  # the parameters, and each optimiser's state by name


class Transition(NamedTuple):
    """One stored step, with its raw reward. It fills one row, so `capacity` counts steps."""

    observation: Observation
    action: Array
    log_prob: Array
    reward: Array
    terminated: Array
    next_observation: Any


def replay_losses(
    algo: "ReplayA3C", params: Params, normalizer: Normalizers, sample: Transition
) -> Parts:
    """The means of -w d log p(a), w d^2, the entropy and w over a `sample` of `[n, ...]`.

    d is the TD error and w the truncated importance weight. w and the target are constants.
    """
    row = jnp.ones((1, len(sample.reward)), bool)

    def predict(weights: Params, observation: Observation, acted: Array) -> Prediction:
        encoded = encode_rows(algo.model, normalizer, take(observation, None), row, acted)
        return algo.model.apply(weights, (), encoded, row)

    now = predict(params, sample.observation, acted=row)
    after = predict(held(params), sample.next_observation, acted=~row)
    policy = now.distribution[0]
    fitted = now.fitted(sample.action[None])[0]
    log_prob = policy.unsquashed.log_prob(sample.action)

    bootstrapped = sample.reward + algo.gamma * after.value[0]
    target = jnp.where(sample.terminated, algo.terminal_value(sample.reward), bootstrapped)
    weight = jnp.ones_like(log_prob)
    if algo.importance_weighting:
        weight = jnp.minimum(jnp.exp(log_prob - sample.log_prob), algo.max_importance_weight)
    advantage = target - now.value[0]
    target, advantage, weight = jax.lax.stop_gradient((target, advantage, weight))
    return {
        "policy_loss": -jnp.mean(weight * advantage * log_prob),
        "value_loss": jnp.mean(weight * jnp.square(fitted - target)),
        "entropy": jnp.mean(policy.entropy()),
        "importance_weight": jnp.mean(weight),
    }


@jax.jit
def replay_a3c_update(
    algo: "ReplayA3C", state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, Info]:
    """Store the trajectory's valid steps, then learn from minibatches of the whole buffer."""
    batch = prepare_batch(algo, state, trajectory, lam=0.0)
    data = batch.trajectory
    buffer = state.buffer.stage(_transitions(data), data.valid.ravel())

    def loss(params: Params, head: str, sample: Transition) -> tuple[Array, Parts]:
        parts = replay_losses(algo, params, batch.normalizer, sample)
        actor = parts["policy_loss"] - algo.entropy_coef * parts["entropy"]
        return (actor if head == "policy" else parts["value_loss"]), parts

    def step(weights: Weights, key: Array) -> tuple[Weights, Parts]:
        """One step of the actor's optimiser and one of the critic's, both from the same weights."""
        sample = buffer.sample(key, algo.batch_size)
        sample = sample._replace(reward=in_learning_units(algo, sample.reward, batch.rewards.unit))
        differentiate = gradient_of(loss, jax.random.fold_in(key, 1))
        params, opt_state = weights
        for head, optimizer in algo.optimizers(state.updates).items():
            gradient, parts = differentiate(weights[0], head, sample)
            stepped, moments = apply_gradient(
                optimizer, _reached_by(head, gradient), _reached_by(head, params), opt_state[head]
            )
            params = params | stepped
            opt_state = opt_state | {head: moments}
        has_steps = buffer.size > 0
        return select(has_steps, (params, opt_state), weights), select(has_steps, parts, 0)

    weights = state.params, state.opt_state
    (params, opt_state), parts = repeat(step, weights, key, algo.gradient_steps)
    state, outcome = commit(
        state, batch.experience, loss=parts, params=params, opt_state=opt_state, buffer=buffer
    )
    # The critic is judged against the targets that it is fitted to.
    target = jnp.where(data.terminated, algo.terminal_value(batch.target), batch.target)
    outcome["explained_variance"] = explained_variance(batch.value, target, data.valid)
    return state, Info.of(parts, outcome)


def _reached_by(head: str, params: dict[str, Any]) -> dict[str, Any]:
    return {name: params[name] for name in (head, "shared") if name in params}


def _transitions(data: Trajectory) -> Transition:
    before = take(data.observation, np.s_[:-1])
    after = take(data.observation, np.s_[1:])
    after = select(data.terminated, before, after)  # what follows an ending may be anything
    steps = Transition(before, data.action, data.log_prob, data.reward, data.terminated, after)
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), steps)


class ReplayA3C(GradientAlgorithm):
    """The actor and the critic have an optimiser each, and both move a shared torso.

    The original's network is `actor_critic(..., value_network="shared", activation="relu")`.
    """

    default_steps = 500_000

    learning_rate: float = 3e-4
    value_learning_rate: float | None = 2e-3
    schedule: Any = "linear"
    capacity: int = setting(default=4096, at_least=1, help="steps that the replay buffer holds")
    batch_size: int = setting(
        default=128, at_least=1, at_most=LIMITS["batch"], help="steps in a replayed minibatch"
    )
    gradient_steps: int = setting(
        default=2, at_least=1, at_most=LIMITS["iterations"], help="minibatches in each update"
    )
    importance_weighting: bool = setting(
        default=True, help="weight replayed actions by their probability ratio"
    )
    max_importance_weight: float = setting(default=1.0, above=0, help="largest importance weight")
    absorbing_terminals: bool = setting(
        default=False, help="value a terminal step at r / (1 - gamma)"
    )

    update = replay_a3c_update

    def check(self) -> None:
        super().check()
        require_actor_critic(self)
        if self.model.is_recurrent:
            raise InputError(
                "ReplayA3C replays single steps, so it cannot train a recurrent model; "
                "use a feed-forward network, or A3C, PPO or TRPO"
            )
        refuse_idle(self, "sequence_length", "in ReplayA3C, which replays single steps")
        if not self.importance_weighting:
            refuse_idle(self, "max_importance_weight", "with importance_weighting=False")
        concrete = not isinstance(self.gamma, jax.core.Tracer)
        if self.absorbing_terminals and concrete and np.any(np.equal(self.gamma, 1)):
            raise InputError("gamma must be below 1 with absorbing_terminals")

    def default_rollout_length(self, num_envs: int) -> int:
        """A few steps between updates."""
        return 4

    def terminal_value(self, reward: Array) -> Array:
        """The critic's target for a step that terminates with `reward`."""
        return reward / (1 - self.gamma) if self.absorbing_terminals else reward

    def optimizers(self, updates: Array) -> dict[str, optax.GradientTransformation]:
        """The actor's and the critic's."""
        rates = {"policy": self.learning_rate, "value": self.value_learning_rate}
        return {name: self.clipped(self.optimizer_at(updates, rates[name])) for name in rates}

    def init_optimizer(self, params: Params) -> Any:
        optimizers = self.optimizers(jnp.int32(0))
        return {head: optimizers[head].init(_reached_by(head, params)) for head in optimizers}

    def init_buffer(self) -> ReplayBuffer:
        observation = self.model.encoder.example()
        example = Transition(
            observation=observation,
            action=self.model.blank_action(),
            log_prob=jnp.float32(0),
            reward=jnp.float32(0),
            terminated=jnp.bool_(False),
            next_observation=observation,
        )
        return ReplayBuffer.create(example, self.capacity)
