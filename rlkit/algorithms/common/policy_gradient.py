"""What TRPO, PPO and A3C share: a critic of states, and the advantages that it gives."""

from typing import ClassVar

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.common.advantages import prepare_batch
from rlkit.algorithms.common.batch import Batch
from rlkit.algorithms.common.validation import require_actor_critic
from rlkit.algorithms.state import LearnerState
from rlkit.hyperparameters import setting
from rlkit.trajectory import Trajectory


class PolicyGradient(Algorithm):
    """An algorithm that makes the actions with a high advantage more likely."""

    search_space: ClassVar = {**Algorithm.search_space, "lam": (0.8, 1.0)}

    lam: float = setting(
        default=0.95,
        at_least=0,
        at_most=1,
        help="lambda of generalised advantage estimation; 1 for n-step returns",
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
