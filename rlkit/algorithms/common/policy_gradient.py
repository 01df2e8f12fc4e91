"""What TRPO, PPO and A3C share: a critic of states, and the advantages that it gives."""

from typing import ClassVar

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.common.advantages import prepare_batch
from rlkit.algorithms.common.batch import Batch
from rlkit.algorithms.common.validation import require_actor_critic
from rlkit.algorithms.state import LearnerState
from rlkit.hyperparameters import setting
from rlkit.networks.actions import continuous_size
from rlkit.trajectory import Trajectory

ENTROPY_HELP = "weight of the entropy bonus; none for 0.01, or less for over three numbers"


def usual_lambda(algo: Algorithm) -> float:
    """0.95, less 0.05 for each number of an action beyond five, and at least 0.8.

    Each number adds its noise to the later rewards, so a wide action gains more from the critic.
    """
    surplus = max(continuous_size(algo.model.action_space) - 5, 0)
    return max(95 - 5 * surplus, 80) / 100


def usual_entropy_coef(algo: Algorithm) -> float:
    """0.01, less 0.002 for each number of an action beyond three, and at least 0.

    Noise keeps a policy from a brittle habit, but a wide action never becomes precise under it.
    """
    surplus = max(continuous_size(algo.model.action_space) - 3, 0)
    return max(10 - 2 * surplus, 0) / 1000


class PolicyGradient(Algorithm):
    """An algorithm that makes the actions with a high advantage more likely."""

    search_space: ClassVar = {**Algorithm.search_space, "lam": (0.8, 1.0)}

    lam: float = setting(
        default=None,
        derive=usual_lambda,
        at_least=0,
        at_most=1,
        help="lambda of generalised advantage estimation; 1 for n-step returns; none for 0.95, "
        "or down to 0.8 for an action of more than five numbers",
    )
    standardize_advantages: bool = setting(
        default=True, help="standardise the advantages of each batch"
    )

    def check(self) -> None:
        super().check()
        require_actor_critic(self)

    def prepare(self, state: LearnerState, trajectory: Trajectory, minibatches: int = 1) -> Batch:
        """The trajectory with its advantages, by GAE, in chunks that fill so many minibatches."""
        return prepare_batch(
            self,
            state,
            trajectory,
            lam=self.lam,
            standardize_advantages=self.standardize_advantages,
            minibatches=minibatches,
        )
