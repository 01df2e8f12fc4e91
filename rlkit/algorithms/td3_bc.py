"""TD3+BC (Fujimoto and Gu, 2021): TD3 whose policy is held near the logged actions."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.common.sample import Sample
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.state import LearnerState
from rlkit.algorithms.td3 import TD3
from rlkit.hyperparameters import setting
from rlkit.pytrees import Params
from rlkit.replay import Logs

_TINY = 1e-12  # the root has no slope at 0


class TD3BC(TD3):
    """TD3+BC for a bounded `Box` of actions.

    The paper divides the values by their mean size, which a constant in the rewards changes. Here
    they are in the learner's units, and the distance to the logs is not squared. So logs that
    always act alike, as an expert's do, hold the policy more firmly than varied ones.

    Example:
        >>> TD3BC.for_env("Pendulum-v1").value_weight
        1.0
    """

    model_defaults: ClassVar = TD3.model_defaults | {"hidden": (128, 128)}
    default_layer_norm = True
    default_steps = 20_000
    learns_from_logs = True

    schedule: Any = "cosine"
    learning_starts: int = 0
    tau: float = 0.02
    saturation_penalty: float = 0.0
    value_weight: float = setting(
        default=1.0, at_least=0, help="weight of the critic's value against copying the logs"
    )

    def policy_loss(
        self, params: Params, state: LearnerState, sample: Sample
    ) -> tuple[Array, Parts]:
        """value_weight * TD3's loss, plus the root mean square of pi(s) - a."""
        loss, _ = super().policy_loss(params, state, sample)
        action = sample.policy(params, sample.observation).mode()
        distance = sample.mean(jnp.square(action - sample.action).mean(-1))
        return self.value_weight * loss + jnp.sqrt(distance + _TINY), {"cloning_loss": distance}


def td3_bc_update(
    td3_bc: TD3BC, state: LearnerState, logs: Logs, key: Array, steps: int
) -> tuple[LearnerState, Info]:
    """Make TD3's gradient step, with `TD3BC.policy_loss`, on so many minibatches of the logs."""
    return TD3.update_on_logs(td3_bc, state, logs, key, steps)
