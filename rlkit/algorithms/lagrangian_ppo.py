"""PPO with a Lagrange multiplier that a PID controller sets (Stooke et al., 2020)."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.common.batch import Steps
from rlkit.algorithms.common.commit import commit, make_info
from rlkit.algorithms.common.costs import Constrained, CostEstimate
from rlkit.algorithms.ppo import PPO
from rlkit.algorithms.state import LearnerState
from rlkit.hyperparameters import setting
from rlkit.masking import select, standardize
from rlkit.trajectory import Trajectory


class LagrangianPPOInfo(NamedTuple):
    """Those of `PPOInfo`, the multiplier, and the episode cost that it was set from."""

    policy_loss: Array
    value_loss: Array
    cost_value_loss: Array
    entropy: Array
    approx_kl: Array
    clip_fraction: Array
    multiplier: Array
    cost_estimate: Array
    value_mean: Array
    explained_variance: Array
    finite: Array
    nonfinite: Array


class Controller(NamedTuple):
    """The PID controller's state: its output, its integral, and the smoothed error."""

    multiplier: Array
    integral: Array
    error: Array


@jax.jit
def lagrangian_ppo_update(
    algo: "LagrangianPPO", state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, LagrangianPPOInfo]:
    """Set the multiplier m, and take PPO's steps on (A - m A_cost) / (1 + m)."""
    batch, estimate = algo.prepare_costs(state, algo.prepare(state, trajectory))
    # Integrating one old estimate again and again would wind the multiplier up.
    has_news = batch.trajectory.ended_episodes().count.sum() > 0
    controller = select(has_news, algo.control(state, estimate), state.extra["controller"])
    multiplier, cost_advantage = controller.multiplier, batch.extra["cost_advantage"]
    if algo.standardize_advantages:
        cost_advantage = standardize(cost_advantage, batch.trajectory.valid)
    advantage = (batch.advantage - multiplier * cost_advantage) / (1 + multiplier)
    params, opt_state, parts = algo.descend(state, batch.replace(advantage=advantage), key)
    extra = state.extra | {"cost": estimate, "controller": controller}
    state, outcome = commit(
        state, batch.experience, loss=parts, params=params, opt_state=opt_state, extra=extra
    )
    fields = {"multiplier": multiplier, "cost_estimate": estimate.cost}
    return state, make_info(LagrangianPPOInfo, **parts, **fields, **outcome)


class LagrangianPPO(Constrained, PPO):
    """PPO under a limit on each episode's cost.

    The controller's error is the cost's excess as a share of the limit, so the gains have no unit.

    Example:
        >>> LagrangianPPO.for_env("rlkit:Thrust", cost_limit=10).signal_limits
        {'cost': 10.0}
    """

    kept_extra: ClassVar = {"controller": None}

    learning_rate: float = setting(default=2e-3)
    schedule: Any = setting(default="linear")
    entropy_coef: float = setting(default=0.0)
    proportional_gain: float = setting(
        default=5.0, at_least=0, help="multiplier for a cost of twice the limit"
    )
    integral_gain: float = setting(
        default=0.1, at_least=0, help="growth of the multiplier in an update at such a cost"
    )
    derivative_gain: float = setting(
        default=1.0, at_least=0, help="multiplier for a cost that rose by the limit in an update"
    )
    error_smoothing: float = setting(
        default=0.5, at_least=0, below=1, help="weight of the past in the controller's error"
    )
    max_multiplier: float = setting(
        default=100.0, at_least=0, help="largest multiplier, and largest integral"
    )

    update = lagrangian_ppo_update

    def init_extra(self, params: Any) -> dict[str, Any]:
        return super().init_extra(params) | {"controller": Controller(*jnp.zeros(3, jnp.float32))}

    def control(self, state: LearnerState, estimate: CostEstimate) -> Controller:
        """m = P error + the integral of I error + D (the error's rise), and never below 0."""
        old = state.extra["controller"]
        scale = jnp.where(self.cost_limit == 0, estimate.unit, jnp.abs(self.cost_limit))
        raw = self.excess(estimate) / jnp.where(scale > 0, scale, 1)
        error = raw + self.error_smoothing * (old.error - raw)
        # It follows the schedule: a policy that slows down under a constant gain starts to swing.
        gain = self.learning_rate_at(state.updates, self.integral_gain)
        integral = jnp.clip(old.integral + gain * raw, 0, self.max_multiplier)
        rise = jnp.maximum(error - old.error, 0)
        multiplier = self.proportional_gain * error + integral + self.derivative_gain * rise
        new = jnp.clip(multiplier, 0, self.max_multiplier), integral, error
        return Controller._make(x.astype(jnp.float32) for x in new)

    def loss(self, params: Any, steps: Steps) -> tuple[Array, dict[str, Array]]:
        """PPO's loss, and `value_coef` times the cost critic's squared error."""
        (loss, parts), error = super().loss(params, steps), self.cost_error(params, steps)
        return loss + self.value_coef * error, parts | {"cost_value_loss": error}
