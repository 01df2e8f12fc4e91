"""Proximal policy optimisation (Schulman et al., 2017)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.common.batch import Batch, Steps
from rlkit.algorithms.common.commit import commit
from rlkit.algorithms.common.policy_gradient import ENTROPY_HELP, PolicyGradient, usual_entropy_coef
from rlkit.algorithms.common.sgd import GradientAlgorithm, minimize
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.state import LearnerState
from rlkit.descriptions.limits import LIMITS
from rlkit.hyperparameters import setting
from rlkit.pytrees import Params
from rlkit.trajectory import Trajectory


@jax.jit
def ppo_update(
    ppo: "PPO", state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, Info]:
    """Descend the clipped objective for some epochs of shuffled minibatches."""
    batch = ppo.prepare(state, trajectory, ppo.minibatches)
    params, opt_state, parts = ppo.descend(state, batch, key)
    state, outcome = commit(state, batch.experience, loss=parts, params=params, opt_state=opt_state)
    return state, Info.of(parts, outcome)


class PPO(PolicyGradient, GradientAlgorithm):
    """PPO with the clipped objective and GAE."""

    learning_rate: float = 4e-4
    schedule: Any = "linear"
    entropy_coef: float = setting(default=None, derive=usual_entropy_coef, help=ENTROPY_HELP)
    clip: float = setting(default=0.2, above=0, help="clip range of the probability ratio")
    value_clip: float | None = setting(
        default=None, above=0, help="clip range of the critic's change"
    )
    value_coef: float = setting(
        default=0.5, at_least=0, help="weight of the critic's squared error"
    )
    epochs: int = setting(
        default=10, at_least=1, at_most=LIMITS["iterations"], help="passes over each batch"
    )
    minibatches: int = setting(
        default=8, at_least=1, at_most=LIMITS["batch"], help="minibatches in each epoch"
    )
    target_kl: float | None = setting(
        default=None, above=0, help="KL divergence, 1.5 times which ends an update's epochs early"
    )

    update = ppo_update

    def descend(self, state: LearnerState, batch: Batch, key: Array) -> tuple[Any, Any, Any]:
        """The weights and the optimiser's state after the epochs, and the parts of the loss."""
        target = self.target_kl
        return minimize(
            self.loss,
            state.params,
            self.joint_optimizer(state.updates),
            state.opt_state,
            batch,
            key,
            epochs=self.epochs,
            minibatch_size=math.ceil(batch.cut.count / self.minibatches),
            stop=None if target is None else lambda parts: parts["approx_kl"] > 1.5 * target,
        )

    def loss(self, params: Params, steps: Steps) -> tuple[Array, Parts]:
        """-min(r A, clip(r) A) + value_coef (V - target)^2 - entropy_coef H, and its parts.

        The parts that a subclass adds become fields of the info.
        """
        policy, value = steps.policy_and_critic(params)
        log_ratio = steps.log_ratio(policy)
        ratio = jnp.exp(log_ratio)
        clipped = ratio.clip(1 - self.clip, 1 + self.clip)
        surrogate = jnp.minimum(ratio * steps.advantage, clipped * steps.advantage)
        error = jnp.square(value - steps.target)
        if self.value_clip is not None:
            near = steps.value + (value - steps.value).clip(-self.value_clip, self.value_clip)
            error = jnp.maximum(error, jnp.square(near - steps.target))
        parts = {
            "policy_loss": -steps.mean(surrogate),
            "value_loss": steps.mean(error),
            "entropy": steps.mean(policy.entropy()),
            "approx_kl": steps.mean(ratio - 1 - log_ratio),
            "clip_fraction": steps.mean(ratio != clipped),
        }
        loss = parts["policy_loss"] + self.value_coef * parts["value_loss"]
        return loss - self.entropy_coef * parts["entropy"], parts
