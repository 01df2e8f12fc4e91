"""A one-step actor-critic that learns from a replay memory, often copied under the name A3C."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from rlkit.algorithms.base import LearnerState
from rlkit.algorithms.descent import GradientAlgorithm
from rlkit.algorithms.outcome import commit
from rlkit.algorithms.pieces import encode_rows
from rlkit.algorithms.preparation import learning_reward, prepare_batch
from rlkit.algorithms.replay_buffer import ReplayBuffer
from rlkit.hyperparameters import setting
from rlkit.masking import select
from rlkit.trajectory import Trajectory


class ReplayA3CInfo(NamedTuple):
    """One update's diagnostics. The first four are means over its replayed minibatches."""

    policy_loss: Array
    value_loss: Array
    entropy: Array
    importance_weight: Array
    value_mean: Array
    explained_variance: Array
    finite: Array
    nonfinite: Array


class Transition(NamedTuple):
    """One stored step, with its raw reward."""

    observation: Any
    action: Array
    log_prob: Array
    reward: Array
    terminated: Array
    next_observation: Any


def replay_losses(
    algo: "ReplayA3C", params: Any, normalizer: Any, sample: Transition
) -> tuple[tuple[Array, Array], dict[str, Array]]:
    """The actor's -w d log p(a) - entropy_coef H and the critic's w d^2, with their parts.

    d is the TD error and w the truncated importance weight. `sample` is `[n, ...]`.
    """
    pair = jax.tree.map(lambda *x: jnp.stack(x), sample.observation, sample.next_observation)
    everywhere = jnp.ones((2, len(sample.reward)), bool)
    encoded = encode_rows(algo.model, normalizer, pair, everywhere, everywhere.at[1].set(False))
    out = algo.model.apply(params, (), encoded, everywhere)
    policy = out.distribution[0]
    log_prob = policy.unsquashed.log_prob(sample.action)

    ending = sample.reward / (1 - algo.gamma) if algo.absorbing_terminals else sample.reward
    target = jnp.where(sample.terminated, ending, sample.reward + algo.gamma * out.value[1])
    weight = jnp.ones_like(log_prob)
    if algo.importance_weighting:
        weight = jnp.minimum(jnp.exp(log_prob - sample.log_prob), algo.max_importance_weight)
    target, advantage, weight = jax.lax.stop_gradient((target, target - out.value[0], weight))
    fitted = out.fitted(jnp.stack([sample.action] * 2))[0]
    parts = {
        "policy_loss": -jnp.mean(weight * advantage * log_prob),
        "value_loss": jnp.mean(weight * jnp.square(fitted - target)),
        "entropy": jnp.mean(policy.entropy()),
        "importance_weight": jnp.mean(weight),
    }
    return (parts["policy_loss"] - algo.entropy_coef * parts["entropy"], parts["value_loss"]), parts


@jax.jit
def replay_a3c_update(
    algo: "ReplayA3C", state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, ReplayA3CInfo]:
    """Store the trajectory's valid steps, then learn from minibatches of the whole memory."""
    batch = prepare_batch(algo, state, trajectory, lam=0.0)
    buffer = state.buffer.add(_transitions(batch.trajectory), batch.trajectory.valid.ravel())
    optimizers = algo.optimizers(state.updates)

    def learn(current: tuple[Any, Any], key: Array) -> tuple[Any, dict[str, Array]]:
        params, opt_states = dict(current[0]), dict(current[1])
        sample = buffer.sample(key, algo.batch_size)
        sample = sample._replace(reward=learning_reward(algo, sample.reward, batch.reward_scale))
        for index, (head, optimizer) in enumerate(optimizers.items()):
            gradient, parts = jax.grad(_pick(index), argnums=1, has_aux=True)(
                algo, current[0], state.normalizer, sample
            )
            own = _reached_by(head, params)
            updates, opt_states[head] = optimizer.update(
                _reached_by(head, gradient), opt_states[head], own
            )
            params |= optax.apply_updates(own, updates)  # type: ignore[arg-type]
        return select(buffer.size > 0, (params, opt_states), current), parts

    keys = jax.random.split(key, algo.gradient_steps)
    (params, opt_state), parts = jax.lax.scan(learn, (state.params, state.opt_state), keys)
    parts = select(buffer.size > 0, jax.tree.map(jnp.mean, parts), 0)
    state, outcome = commit(
        state, batch.experience, loss=parts, params=params, opt_state=opt_state, buffer=buffer
    )
    return state, ReplayA3CInfo(**parts, **outcome)


def _pick(index: int) -> Any:
    """`replay_losses` with only the actor's loss (0) or the critic's (1)."""

    def loss(*arguments: Any) -> tuple[Array, dict[str, Array]]:
        losses, parts = replay_losses(*arguments)
        return losses[index], parts

    return loss


def _reached_by(head: str, params: dict[str, Any]) -> dict[str, Any]:
    return {name: params[name] for name in (head, "shared") if name in params}


def _transitions(data: Trajectory) -> Transition:
    before, after = (
        jax.tree.map(lambda x, rows=rows: x[rows], data.observation)
        for rows in (slice(-1), slice(1, None))
    )
    after = select(data.terminated, before, after)  # what follows an ending may be anything
    steps = Transition(before, data.action, data.log_prob, data.reward, data.terminated, after)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), steps)


class ReplayA3C(GradientAlgorithm):
    """The actor and the critic have an optimiser each, and both move a shared torso.

    The original's network is `actor_critic(..., value_network="shared", activation="relu")`.
    """

    capacity: int = setting(4096, at_least=1, help="steps that the memory holds")
    batch_size: int = setting(128, at_least=1, help="steps in a replayed minibatch")
    gradient_steps: int = setting(2, at_least=1, help="minibatches in each update")
    importance_weighting: bool = setting(True, help="correct for the age of replayed actions")
    max_importance_weight: float = setting(1.0, above=0, help="where that weight is truncated")
    absorbing_terminals: bool = setting(False, help="value a terminal step at r / (1 - gamma)")

    update = replay_a3c_update

    def check(self) -> None:
        super().check()
        if self.model.is_recurrent:
            raise ValueError(
                "ReplayA3C replays single steps, so it cannot train a recurrent model; "
                "use a feed-forward network, or A3C, PPO or TRPO"
            )
        concrete = not isinstance(self.gamma, jax.core.Tracer)
        if self.absorbing_terminals and concrete and np.any(np.equal(self.gamma, 1)):
            raise ValueError("gamma must be below 1 with absorbing_terminals")

    def rollout_length(self, num_envs: int) -> int:
        """A few steps between updates."""
        return 4

    def optimizers(self, updates: Array) -> dict[str, optax.GradientTransformation]:
        """The actor's and the critic's."""
        rates = {"policy": self.learning_rate, "value": self.value_learning_rate}
        return {name: self.clipped(self.optimizer_at(updates, rates[name])) for name in rates}

    def init_optimizer(self, params: Any) -> Any:
        optimizers = self.optimizers(jnp.int32(0))
        return {head: optimizers[head].init(_reached_by(head, params)) for head in optimizers}

    @jax.jit
    def init(self, key: Array) -> LearnerState:
        """A fresh learner state, with an empty memory."""
        observation, number = self.model.encoder.example(), jnp.float32(0)
        kind = jnp.float32 if self.model.is_continuous else jnp.int32
        action = jnp.zeros(self.model.action_shape, kind)
        example = Transition(observation, action, number, number, jnp.bool_(False), observation)
        return super().init(key).replace(buffer=ReplayBuffer.create(example, self.capacity))
