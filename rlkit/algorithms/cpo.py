"""Constrained policy optimisation (Achiam et al., 2017)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.common.batch import Steps
from rlkit.algorithms.common.commit import commit
from rlkit.algorithms.common.costs import Constrained
from rlkit.algorithms.common.sgd import fit_critic
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.state import LearnerState
from rlkit.algorithms.trpo import TRPO
from rlkit.distributions import Distribution
from rlkit.hyperparameters import setting
from rlkit.optim import constrained_step
from rlkit.pytrees import Params
from rlkit.trajectory import Trajectory

# A rollout that holds only one stretch of a long episode has no Fisher matrix for the rest, where
# a natural step would be free to move the policy any distance. This share of its own stands in.
_UNSEEN_CURVATURE = 0.1


@jax.jit
def cpo_update(
    cpo: "CPO", state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, Info]:
    """TRPO's step, subject to cost + length * mean(ratio * cost advantage) <= cost_limit."""
    batch = cpo.prepare(state, trajectory)
    batch, estimate = cpo.prepare_costs(state, batch)
    excess = jnp.where(estimate.is_fresh, cpo.excess(estimate), 0)  # or it was corrected already
    actor, step, solve = constrained_step(
        batch.on_chunks(cpo.surrogate),
        batch.on_chunks(cpo.cost_surrogate),
        batch.policy,
        state.params["policy"],
        excess=cpo.excess_gain * excess / estimate.length,
        relative_damping=_UNSEEN_CURVATURE * (1 - estimate.coverage),
        **cpo.trust_region(state, batch, key),
    )
    critics, opt_state, losses = fit_critic(
        cpo,
        state,
        batch,
        key,
        epochs=cpo.value_epochs,
        minibatch_size=cpo.value_minibatch_size,
        loss=lambda critics, steps: cpo.critics_loss(state.params | critics, steps),
    )
    diagnostics = cpo.diagnostics(state, batch, step)
    state, outcome = commit(
        state,
        batch.experience,
        gradient=(step.gradient_norm, step.residual),
        loss=(step.gain, losses),
        params={**state.params, "policy": actor, **critics},
        opt_state=opt_state,
        extra=state.extra | {"cost": estimate},
    )
    constraint = {"constraint_case": solve.case, "cost_estimate": estimate.cost}
    return state, Info.of(diagnostics, losses, constraint, outcome)


class CPO(TRPO, Constrained):
    """TRPO under a limit on each episode's cost.

    Example:
        >>> list(CPO.for_env("rlkit:Thrust", cost_limit=10).model.networks)
        ['policy', 'value', 'cost_value']
    """

    default_num_envs = 16

    schedule: Any = setting(
        default="linear", help="schedule of max_kl and of the critics' learning rate"
    )
    # Small steps keep the estimate of the cost true of the next policy.
    max_kl: float = 0.01
    final_max_kl: float | None = None
    damping: float = 0.01
    value_epochs: int = 3
    value_minibatch_size: int = 64
    entropy_coef: float = 0.0
    lam: float = 0.95
    excess_gain: float = setting(
        default=1.0, above=0, help="factor on the gap between the cost and its aim, on either side"
    )

    update = cpo_update

    def critic_params(self, params: Params) -> Params:
        return {name: params[name] for name in self.model.critic_networks}

    def max_kl_at(self, updates: Array) -> Any:
        """By default it falls to 0, so that the last policy is close to the last one measured."""
        if self.final_max_kl is None:
            return self.learning_rate_at(updates, self.max_kl)
        return super().max_kl_at(updates)

    def cost_surrogate(self, policy: Distribution, steps: Steps) -> Array:
        """mean(ratio * cost advantage): how much a step's cost rises under `policy`."""
        return steps.mean(jnp.exp(steps.log_ratio(policy)) * steps.extra["cost_advantage"])

    def critics_loss(self, params: Params, steps: Steps) -> tuple[Array, Parts]:
        """The squared errors of both critics, which learn from the same minibatches."""
        value_loss = steps.mean(jnp.square(steps.critic(params) - steps.target))
        cost_loss = self.cost_error(params, steps)
        return value_loss + cost_loss, {"value_loss": value_loss, "cost_value_loss": cost_loss}
