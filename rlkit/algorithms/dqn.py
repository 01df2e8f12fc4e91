"""Deep Q-learning (Mnih et al., 2015), with double and mellowmax targets as options."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rlkit.algorithms.common.epsilon import EpsilonGreedy
from rlkit.algorithms.common.off_policy import OffPolicyAlgorithm
from rlkit.algorithms.common.sample import Sample
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.state import LearnerState
from rlkit.descriptions.limits import LIMITS
from rlkit.hyperparameters import setting
from rlkit.networks.model import at_action
from rlkit.pytrees import Params
from rlkit.trajectory import Trajectory


class DQN(EpsilonGreedy, OffPolicyAlgorithm):
    """DQN for `Discrete` actions. `for_env(env, head="dueling")` gives it a duelling network.

    Example:
        >>> DQN.for_env("CartPole-v1", head="dueling", n_step=3).double
        True
    """

    default_steps = 150_000
    default_num_envs = 4
    model_defaults: ClassVar = {"hidden": (64, 64), "activation": "relu"}

    schedule: Any = "linear"
    warmup_steps: float | None = 20_000.0
    batch_size: int = 128
    replay_ratio: float = 0.25
    n_step: int = 3
    tau: float = 1.0
    target_period: int = setting(
        default=100,
        at_least=1,
        at_most=LIMITS["capacity"],
        help="gradient steps between two moves of the target network",
    )
    double: bool = setting(
        default=True, help="choose the next action by the online network (van Hasselt, 2016)"
    )
    mellowmax: float | None = setting(
        default=None, above=0, help="omega of a mellowmax in place of the target's maximum"
    )
    huber_threshold: float | None = setting(
        default=None, above=0, help="error beyond which the loss is linear; none to learn the mean"
    )

    def optimizer_groups(self) -> dict[str, list[str]]:
        return {"all": list(self.model.networks)}

    def epsilon(self, state: LearnerState) -> Array:
        return jnp.where(self.is_warming_up(state), 1, super().epsilon(state))

    def diagnostics(self, state: LearnerState) -> Parts:
        return {"epsilon": self.epsilon(state)}

    def next_value(self, state: LearnerState, sample: Sample) -> Array:
        """The target network's value of the next observation, over the allowed actions."""
        target: Any = sample.policy(self.target_params(state), sample.next_observation)
        chooser = sample.policy(state.params, sample.next_observation) if self.double else target
        if self.mellowmax is None:
            return at_action(target.logits, chooser.mode())
        return _mellowmax(chooser, target, self.mellowmax)

    def loss(self, params: Params, state: LearnerState, sample: Sample) -> tuple[Array, Parts]:
        """Half the squared error of Q(s, a) against r + discount * next value, and its parts."""
        values: Any = sample.policy(params, sample.observation)
        q = at_action(values.logits, sample.action)
        target = sample.target(self.next_value(state, sample))
        if self.huber_threshold is None:
            loss = sample.mean(optax.l2_loss(q, target))
        else:
            loss = sample.mean(optax.huber_loss(q, target, delta=jnp.float32(self.huber_threshold)))
        parts = {"value_loss": loss, "q_mean": sample.mean(q)}
        if state.start is not None:
            source = sample.policy(state.start.params, sample.observation)
            loss += sample.mean(self.departure(state, values, source))
        return loss, parts

    def gradient_step(
        self, state: LearnerState, sample: Sample, key: Array
    ) -> tuple[LearnerState, Parts]:
        state, parts = self.descend("all", self.loss, state, sample)
        is_due = self.is_due(state, self.target_period)
        return jax.lax.cond(is_due, self.follow, lambda state: state, state), parts


def _mellowmax(chooser: Any, target: Any, omega: Any) -> Array:
    """The `chooser`'s mellowmax, plus what `target` adds to the values that it softly picks."""
    allowed = jnp.ones_like(target.logits, bool) if target.mask is None else target.mask
    total = jax.nn.logsumexp(omega * chooser.logits, -1, where=allowed)
    own = (total - jnp.log(allowed.sum(-1, dtype=jnp.float32))) / omega
    weights = jax.nn.softmax(omega * chooser.logits, -1, where=allowed)
    return own + jnp.sum(weights * (target.logits - chooser.logits), -1, where=allowed)


def dqn_update(
    dqn: DQN, state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, Info]:
    """Store the trajectory, and make `DQN.gradient_step` on each replayed minibatch."""
    return OffPolicyAlgorithm.update(dqn, state, trajectory, key)
