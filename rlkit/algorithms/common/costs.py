"""What constrained algorithms share: a limit, a cost critic and its advantages."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.common.advantages import estimate_advantages, value_pass
from rlkit.algorithms.common.batch import Batch, Steps
from rlkit.algorithms.common.commit import NonFinite
from rlkit.algorithms.common.cost_estimate import CostEstimate
from rlkit.algorithms.state import LearnerState
from rlkit.errors import InputError, InputTypeError
from rlkit.hyperparameters import setting
from rlkit.masking import masked_mean
from rlkit.networks.model import COST_CRITIC
from rlkit.pytrees import Params


class Constrained(Algorithm):
    """Keeps the mean of an episode's cost within a limit. It adds the network "cost_value".

    That is a copy of the critic's architecture, unless the model has a network of that name.
    `state.extra["cost"]` is a `CostEstimate`.
    """

    copied_networks = ((COST_CRITIC, "value"),)
    default_steps = 1_000_000

    cost_limit: float = setting(default=25.0, help="largest mean of an episode's summed cost")
    cost_margin: float = setting(
        default=0.0, at_least=0, at_most=1, help="share of cost_limit to aim below it"
    )
    cost_signal: str = setting(default="cost", help="key of the environment's info with the cost")
    cost_lam: float = setting(
        default=0.95, at_least=0, at_most=1, help="lambda of the cost's advantage estimation"
    )

    @property
    def signal_limits(self) -> dict[str, Any]:
        return {self.cost_signal: self.cost_limit}

    @property
    def required_signals(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.cost_signal,)

    def check(self) -> None:
        if not (isinstance(self.cost_signal, str) and self.cost_signal):
            raise InputTypeError(f"cost_signal must be one name, got {self.cost_signal!r}")
        if self.cost_signal in ("return", "length"):
            raise InputError(
                f"cost_signal cannot be {self.cost_signal!r}, since episode_{self.cost_signal} is "
                "a column of its own: report the cost under another name"
            )
        if self.model.estimate_q:
            raise InputError(f"{type(self).__name__} needs state values: omit estimate_q")
        super().check()

    def init_extra(self, params: Params) -> dict[str, Any]:
        return {"cost": CostEstimate.create()}

    def excess(self, estimate: CostEstimate) -> Array:
        """How far an episode's cost is above what the algorithm aims at."""
        aim = self.cost_limit - self.cost_margin * jnp.abs(self.cost_limit)
        return estimate.cost - jnp.float32(aim)

    def prepare_costs(self, state: LearnerState, batch: Batch) -> tuple[Batch, CostEstimate]:
        """GAE for the cost. The batch's steps then have two more entries in `extra`.

        "cost_advantage" is centred, and in the cost's own units. "cost_target" is in the critic's.
        """
        data = batch.trajectory
        name = self.cost_signal
        estimate = state.extra["cost"].update(data, name)
        cost = data.signals[name] / jnp.where(estimate.unit > 0, estimate.unit, 1)
        value = value_pass(self, state, data, COST_CRITIC).value
        advantage, target = estimate_advantages(
            data, cost, value, gamma=self.gamma, lam=self.cost_lam
        )
        advantage = estimate.unit * (advantage - masked_mean(advantage, data.valid))
        batch = batch.requiring(jnp.isfinite(estimate.unit), NonFinite.SIGNAL)
        extra = batch.extra | {"cost_advantage": advantage, "cost_target": target}
        return batch.replace(extra=extra), estimate

    def cost_error(self, params: Params, steps: Steps) -> Array:
        """The cost critic's mean squared error."""
        value = steps.run(COST_CRITIC, params).reshape(steps.valid.shape)
        return steps.mean(jnp.square(value - steps.extra["cost_target"]))
