"""PPO with a Lagrange multiplier that a PID controller sets (Stooke et al., 2020)."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.common.batch import Steps
from rlkit.algorithms.common.commit import commit
from rlkit.algorithms.common.cost_estimate import CostEstimate
from rlkit.algorithms.common.costs import Constrained
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.ppo import PPO
from rlkit.algorithms.state import LearnerState
from rlkit.hyperparameters import setting
from rlkit.masking import masked_mean, select, standardize
from rlkit.pytrees import Params
from rlkit.trajectory import Trajectory


class Controller(NamedTuple):
    """The PID controller's state: its output, its integral, and the smoothed error."""

    multiplier: Array
    integral: Array
    error: Array


@jax.jit
def lagrangian_ppo_update(
    algo: "LagrangianPPO", state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, Info]:
    """Set the multiplier m, and take PPO's steps on (A - m A_cost) / (1 + m)."""
    batch = algo.prepare(state, trajectory, algo.minibatches)
    batch, estimate = algo.prepare_costs(state, batch)
    # Integrating one old estimate again and again would wind the multiplier up.
    controller = select(
        algo.is_news(estimate), algo.control(state, estimate), state.extra["controller"]
    )
    multiplier = controller.multiplier
    cost_advantage = batch.extra["cost_advantage"]
    if algo.standardize_advantages:
        cost_advantage = standardize(cost_advantage, batch.trajectory.valid)
    advantage = (batch.advantage - multiplier * cost_advantage) / (1 + multiplier)
    params, opt_state, parts = algo.descend(state, batch.replace(advantage=advantage), key)

    is_binding = (multiplier > 0) | (controller.integral > 0)
    share = jnp.where(is_binding, algo.step_share(batch.trajectory, estimate), 1)
    paces = dict.fromkeys(algo.model.policy_networks, share * algo.warmup_pace(state))
    state, outcome = commit(
        state,
        batch.experience._replace(paces=paces),
        loss=parts,
        params=params,
        opt_state=opt_state,
        extra=state.extra | {"cost": estimate, "controller": controller},
    )
    constraint = {"multiplier": multiplier, "cost_estimate": estimate.cost}
    return state, Info.of(parts, constraint, outcome)


class LagrangianPPO(PPO, Constrained):
    """PPO under a limit on each episode's cost.

    The controller's error is the cost's excess as a share of the limit, so the gains have no unit.

    Example:
        >>> LagrangianPPO.for_env("rlkit:Thrust", cost_limit=10).signal_limits
        {'cost': 10.0}
    """

    kept_extra: ClassVar = {"controller": None}

    # The controller's gains suit a policy that moves at this pace.
    learning_rate: float = 2e-3
    clip: float = 0.1
    epochs: int = 4
    minibatches: int = 4
    entropy_coef: float = 0.0
    lam: float = 0.95
    proportional_gain: float = setting(
        default=5.0, at_least=0, help="multiplier for a cost of twice the limit"
    )
    integral_gain: float = setting(
        default=0.1, at_least=0, help="growth of 1 + the integral in an update at such a cost"
    )
    derivative_gain: float = setting(
        default=1.0, at_least=0, help="multiplier for a cost that rose by the limit in an update"
    )
    error_smoothing: float = setting(
        default=0.0, at_least=0, below=1, help="weight of the past in the controller's error"
    )
    max_multiplier: float = setting(
        default=10.0, at_least=0, help="largest multiplier, and largest integral"
    )

    update = lagrangian_ppo_update

    def init_extra(self, params: Params) -> dict[str, Any]:
        return super().init_extra(params) | {"controller": Controller(*jnp.zeros(3, jnp.float32))}

    def is_news(self, estimate: CostEstimate) -> Array:
        """Whether the latest rollout told the controller something.

        A part of the first episode can show that the cost is too high, but not that it is low.
        """
        has_ended = estimate.episode_cost.count > 0
        return estimate.is_fresh & (has_ended | (self.excess(estimate) > 0))

    def control(self, state: LearnerState, estimate: CostEstimate) -> Controller:
        """m = P error + the integral of I error + D (the error's rise), and never below 0."""
        old = state.extra["controller"]
        scale = jnp.where(self.cost_limit == 0, estimate.unit, jnp.abs(self.cost_limit))
        raw = self.excess(estimate) / jnp.where(scale > 0, scale, 1)
        error = raw + self.error_smoothing * (old.error - raw)
        # It follows the schedule: a policy that slows down under a constant gain starts to swing.
        gain = self.learning_rate_at(state.updates, self.integral_gain)
        # A large multiplier must change by much to matter, since the cost's weight is m / (1 + m).
        growth = gain * raw * (1 + old.integral)
        # While the proportional term is at the cap alone, more would only have to be unwound.
        is_saturated = (self.proportional_gain * error >= self.max_multiplier) & (raw > 0)
        integral = old.integral + jnp.where(is_saturated, 0, growth)
        integral = jnp.clip(integral, 0, self.max_multiplier)
        rise = jnp.maximum(error - old.error, 0)
        multiplier = self.proportional_gain * error + integral + self.derivative_gain * rise
        new = Controller(jnp.clip(multiplier, 0, self.max_multiplier), integral, error)
        return jax.tree.map(jnp.float32, new)

    def step_share(self, trajectory: Trajectory, estimate: CostEstimate) -> Array:
        """The share of its step that the policy takes: less in a cheap stretch of a long episode.

        Such a rollout cannot show what the step does to the dear stretches, which it moves too.
        """
        here = masked_mean(jnp.abs(trajectory.signals[self.cost_signal]), trajectory.valid)
        usual = jnp.abs(estimate.episode_cost.mean) / estimate.length
        dearness = jnp.where(here < usual, here / usual, 1)
        return estimate.coverage + (1 - estimate.coverage) * dearness

    def loss(self, params: Params, steps: Steps) -> tuple[Array, Parts]:
        """PPO's loss, and `value_coef` times the cost critic's squared error."""
        loss, parts = super().loss(params, steps)
        error = self.cost_error(params, steps)
        return loss + self.value_coef * error, parts | {"cost_value_loss": error}
