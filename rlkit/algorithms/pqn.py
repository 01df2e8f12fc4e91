"""Parallelised Q-learning (Gallici et al., 2025): Q(lambda) with no buffer or target network."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.common.advantages import prepare_batch
from rlkit.algorithms.common.batch import Steps
from rlkit.algorithms.common.commit import commit
from rlkit.algorithms.common.epsilon import EpsilonGreedy
from rlkit.algorithms.common.off_policy import transitions_after
from rlkit.algorithms.common.sgd import clipped, minimize
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.state import LearnerState
from rlkit.descriptions.limits import LIMITS
from rlkit.hyperparameters import setting
from rlkit.pytrees import Params
from rlkit.trajectory import Trajectory


@jax.jit
def pqn_update(
    pqn: "PQN", state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, Info]:
    """Regress Q(s, a) on G = r + gamma ((1 - lam) max Q' + lam G'), in shuffled minibatches.

    That is GAE's target for the critic, with max Q as a state's value.
    """
    batch = prepare_batch(pqn, state, trajectory, lam=pqn.lam, minibatches=pqn.minibatches)

    def loss(params: Params, steps: Steps) -> tuple[Array, Parts]:
        total, parts = pqn.loss(params, steps)
        if state.start is not None:
            source = steps.policy(state.start.params)
            total += steps.mean(pqn.departure(state, steps.policy(params), source))
        return total, parts

    params, opt_state, parts = minimize(
        loss,
        state.params,
        clipped(pqn.optimizer_at(state.updates), pqn.max_grad_norm),
        state.opt_state,
        batch,
        key,
        epochs=pqn.epochs,
        minibatch_size=math.ceil(batch.cut.count / pqn.minibatches),
    )
    parts["q_mean"] = batch.rewards.value_unit.of_trajectory(parts["q_mean"])
    epsilon = pqn.epsilon(state)
    extra = state.extra | {"transitions": transitions_after(state, batch.experience.steps)}
    state, outcome = commit(
        state, batch.experience, loss=parts, params=params, opt_state=opt_state, extra=extra
    )
    return state, Info.of(parts, {"epsilon": epsilon}, outcome)


class PQN(EpsilonGreedy):
    """PQN for `Discrete` actions. Layer normalisation is what keeps it stable.

    Example:
        >>> PQN.for_env("CartPole-v1", network="gru").model.is_recurrent
        True
    """

    default_steps = 500_000
    model_defaults: ClassVar = {"hidden": (128, 128), "activation": "relu"}

    learning_rate: float = 5e-4
    schedule: Any = "linear"
    warmup_steps: float | None = 20_000.0
    exploration_steps: float = 100_000
    lam: float = setting(default=0.65, at_least=0, at_most=1, help="lambda of the Q(lambda) target")
    epochs: int = setting(
        default=4, at_least=1, at_most=LIMITS["iterations"], help="passes over each batch"
    )
    minibatches: int = setting(
        default=8, at_least=1, at_most=LIMITS["batch"], help="minibatches in each epoch"
    )
    max_grad_norm: float | None = setting(
        default=None, above=0, help="largest norm of the gradient"
    )

    update = pqn_update

    def default_rollout_length(self, num_envs: int) -> int:
        return 32

    def init_optimizer(self, params: Params) -> Any:
        return clipped(self.optimizer_at(jnp.int32(0)), self.max_grad_norm).init(params)

    def init_extra(self, params: Params) -> dict[str, Array]:
        return {"transitions": jnp.int32(0)}

    def loss(self, params: Params, steps: Steps) -> tuple[Array, Parts]:
        """(Q(s, a) - G)^2 / 2, and its parts. The parts that a subclass adds join the info."""
        q = steps.critic(params)
        error = steps.mean(jnp.square(q - steps.target))
        return error / 2, {"value_loss": error, "q_mean": steps.mean(q)}
