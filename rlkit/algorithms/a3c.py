"""The n-step advantage actor-critic of Mnih et al. (2016): A2C in step, A3C out of step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rlkit.algorithms.common.batch import Steps
from rlkit.algorithms.common.commit import Experience, commit
from rlkit.algorithms.common.policy_gradient import PolicyGradient
from rlkit.algorithms.common.sgd import GradientAlgorithm, apply_gradient, gradient_of
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.state import LearnerState
from rlkit.hyperparameters import setting
from rlkit.masking import select
from rlkit.networks.training_mode import without_state
from rlkit.pytrees import Params
from rlkit.trajectory import Trajectory


class Gradient(NamedTuple):
    """What a worker sends to the learner.

    Attributes:
        params: The loss's gradient, unclipped, shaped like `state.params`.
        losses: The loss's parts by name.
        experience: The trajectory's statistics.
        updates: The update count of the weights that it was computed with.
    """

    params: Params
    losses: dict[str, Array]
    experience: Experience
    updates: Array


@jax.jit
def a3c_gradient(a3c: "A3C", state: LearnerState, trajectory: Trajectory) -> Gradient:
    """The gradient on a trajectory, at the weights that collected it. It needs no `opt_state`."""
    batch = a3c.prepare(state, trajectory)
    differentiate = gradient_of(a3c.loss, _dropout_key(state, batch.value))
    gradient, losses = batch.mean(lambda steps: differentiate(state.params, steps))
    return Gradient(gradient, losses, batch.experience, state.updates)


def _dropout_key(state: LearnerState, value: Array) -> Array:
    """A gradient is given no key, so this makes one of what differs between runs and updates."""
    bits = jax.lax.bitcast_convert_type(value, jnp.uint32).sum(dtype=jnp.uint32)
    return jax.random.fold_in(jax.random.key(bits), state.updates)


@jax.jit
def a3c_apply(a3c: "A3C", state: LearnerState, gradient: Gradient) -> tuple[LearnerState, Info]:
    """Clip a gradient and apply it to `state`, which may be newer than the gradient."""
    optimizer = a3c.joint_optimizer(state.updates)
    stepped = apply_gradient(optimizer, gradient.params, state.params, state.opt_state)
    # Momentum would move the weights even on a trajectory of padding steps alone.
    has_steps = gradient.experience.steps > 0
    params, opt_state = select(has_steps, stepped, (state.params, state.opt_state))
    norm = optax.tree.norm(without_state(gradient.params))
    staleness = state.updates - gradient.updates
    state, outcome = commit(
        state,
        gradient.experience,
        gradient=norm,
        loss=gradient.losses,
        params=params,
        opt_state=opt_state,
    )
    return state, Info.of(gradient.losses, {"gradient_norm": norm, "staleness": staleness}, outcome)


@jax.jit
def a3c_update(
    a3c: "A3C", state: LearnerState, trajectory: Trajectory, key: Array | None = None
) -> tuple[LearnerState, Info]:
    """Compute the gradient and apply it at once, which is A2C. The key is not used."""
    return a3c_apply(a3c, state, a3c_gradient(a3c, state, trajectory))


class A3C(PolicyGradient, GradientAlgorithm):
    """The advantage actor-critic. `train(..., asynchronous=True)` makes it A3C; else it is A2C."""

    default_steps = 500_000

    schedule: Any = "linear"
    lam: float = 1.0
    value_coef: float = setting(
        default=0.5, at_least=0, help="weight of the critic's squared error"
    )
    standardize_advantages: bool = False

    update = a3c_update
    gradient = a3c_gradient
    apply = a3c_apply

    def loss(self, params: Params, steps: Steps) -> tuple[Array, Parts]:
        """-log p(a) A + value_coef (V - target)^2 - entropy_coef H, and its parts.

        The parts that a subclass adds become fields of the info.
        """
        policy, value = steps.policy_and_critic(params)
        log_prob = steps.log_ratio(policy) + steps.log_prob
        parts = {
            "policy_loss": -steps.mean(log_prob * steps.advantage),
            "value_loss": steps.mean(jnp.square(value - steps.target)),
            "entropy": steps.mean(policy.entropy()),
        }
        loss = parts["policy_loss"] + self.value_coef * parts["value_loss"]
        return loss - self.entropy_coef * parts["entropy"], parts

    def default_rollout_length(self, num_envs: int) -> int:
        """The n of the n-step return."""
        return 16
