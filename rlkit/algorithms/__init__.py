"""One file per algorithm, and the parts that they share. Nothing here sees an environment."""

from rlkit.algorithms.a3c import A3C, A3CInfo, Gradient, a3c_apply, a3c_gradient, a3c_update
from rlkit.algorithms.base import Action, Algorithm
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
from rlkit.algorithms.common.off_policy import OffPolicyAlgorithm, Sample
from rlkit.algorithms.common.replay import ReplayBuffer, StagedBuffer
from rlkit.algorithms.common.rewards import Rewards, learning_rewards
from rlkit.algorithms.common.sgd import GradientAlgorithm, fit_critic, minimize
from rlkit.algorithms.common.validation import check_trajectory
from rlkit.algorithms.cpo import CPO, CPOInfo, cpo_update
from rlkit.algorithms.dqn import DQN, DQNInfo, dqn_update
from rlkit.algorithms.lagrangian_ppo import LagrangianPPO, LagrangianPPOInfo, lagrangian_ppo_update
from rlkit.algorithms.ppo import PPO, PPOInfo, ppo_update
from rlkit.algorithms.pqn import PQN, PQNInfo, pqn_update
from rlkit.algorithms.registry import ALGORITHMS, registered_name
from rlkit.algorithms.replay_a3c import ReplayA3C, ReplayA3CInfo, replay_a3c_update
from rlkit.algorithms.sac import SAC, SACInfo, sac_update
from rlkit.algorithms.state import LearnerState
from rlkit.algorithms.td3 import TD3, TD3Info, td3_update
from rlkit.algorithms.trpo import TRPO, TRPOInfo, trpo_update

__all__ = [
    "A3C",
    "ALGORITHMS",
    "CPO",
    "DQN",
    "PPO",
    "PQN",
    "SAC",
    "TD3",
    "TRPO",
    "A3CInfo",
    "Action",
    "Algorithm",
    "Batch",
    "CPOInfo",
    "Constrained",
    "CostEstimate",
    "DQNInfo",
    "Experience",
    "Gradient",
    "GradientAlgorithm",
    "LagrangianPPO",
    "LagrangianPPOInfo",
    "LearnerState",
    "NonFinite",
    "OffPolicyAlgorithm",
    "PPOInfo",
    "PQNInfo",
    "ReplayA3C",
    "ReplayA3CInfo",
    "ReplayBuffer",
    "Rewards",
    "SACInfo",
    "Sample",
    "StagedBuffer",
    "Steps",
    "TD3Info",
    "TRPOInfo",
    "Values",
    "a3c_apply",
    "a3c_gradient",
    "a3c_update",
    "check_trajectory",
    "commit",
    "cpo_update",
    "dqn_update",
    "estimate_advantages",
    "fit_critic",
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
    "td3_update",
    "trpo_update",
    "value_pass",
]
