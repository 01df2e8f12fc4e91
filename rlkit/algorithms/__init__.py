"""One file per algorithm, and the parts that they share. Nothing here sees an environment."""

from rlkit.algorithms.a3c import A3C, Gradient, a3c_apply, a3c_gradient, a3c_update
from rlkit.algorithms.base import Action, Algorithm
from rlkit.algorithms.bc import BC, bc_update
from rlkit.algorithms.common.advantages import (
    Values,
    estimate_advantages,
    prepare_batch,
    summarize_experience,
    value_pass,
)
from rlkit.algorithms.common.batch import Batch, Steps
from rlkit.algorithms.common.commit import Experience, NonFinite, commit
from rlkit.algorithms.common.cost_estimate import CostEstimate
from rlkit.algorithms.common.costs import Constrained
from rlkit.algorithms.common.off_policy import OffPolicyAlgorithm
from rlkit.algorithms.common.rewards import Rewards, learning_rewards
from rlkit.algorithms.common.sample import Replayed, Sample
from rlkit.algorithms.common.sgd import GradientAlgorithm, fit_critic, minimize
from rlkit.algorithms.common.validation import check_trajectory
from rlkit.algorithms.cpo import CPO, cpo_update
from rlkit.algorithms.crossq import CrossQ, crossq_update
from rlkit.algorithms.dqn import DQN, dqn_update
from rlkit.algorithms.info import Info
from rlkit.algorithms.iql import IQL, iql_update
from rlkit.algorithms.lagrangian_ppo import LagrangianPPO, lagrangian_ppo_update
from rlkit.algorithms.ppo import PPO, ppo_update
from rlkit.algorithms.pqn import PQN, pqn_update
from rlkit.algorithms.registry import ALGORITHMS, registered_name
from rlkit.algorithms.replay_a3c import ReplayA3C, replay_a3c_update
from rlkit.algorithms.sac import SAC, sac_update
from rlkit.algorithms.state import LearnerState
from rlkit.algorithms.td3 import TD3, td3_update
from rlkit.algorithms.td3_bc import TD3BC, td3_bc_update
from rlkit.algorithms.trpo import TRPO, trpo_update
from rlkit.replay import ReplayBuffer, StagedBuffer

__all__ = [
    "A3C",
    "ALGORITHMS",
    "BC",
    "CPO",
    "DQN",
    "IQL",
    "PPO",
    "PQN",
    "SAC",
    "TD3",
    "TD3BC",
    "TRPO",
    "Action",
    "Algorithm",
    "Batch",
    "Constrained",
    "CostEstimate",
    "CrossQ",
    "Experience",
    "Gradient",
    "GradientAlgorithm",
    "Info",
    "LagrangianPPO",
    "LearnerState",
    "NonFinite",
    "OffPolicyAlgorithm",
    "ReplayA3C",
    "ReplayBuffer",
    "Replayed",
    "Rewards",
    "Sample",
    "StagedBuffer",
    "Steps",
    "Values",
    "a3c_apply",
    "a3c_gradient",
    "a3c_update",
    "bc_update",
    "check_trajectory",
    "commit",
    "cpo_update",
    "crossq_update",
    "dqn_update",
    "estimate_advantages",
    "fit_critic",
    "iql_update",
    "lagrangian_ppo_update",
    "learning_rewards",
    "minimize",
    "ppo_update",
    "pqn_update",
    "prepare_batch",
    "registered_name",
    "replay_a3c_update",
    "sac_update",
    "summarize_experience",
    "td3_bc_update",
    "td3_update",
    "trpo_update",
    "value_pass",
]
