"""One file per algorithm, and the parts that they share. Nothing here sees an environment."""

from rlkit.algorithms.a3c import A3C, A3CInfo, Gradient, a3c_apply, a3c_gradient, a3c_update
from rlkit.algorithms.base import Action, Algorithm, LearnerState
from rlkit.algorithms.common.advantages import (
    Rewards,
    Values,
    estimate_advantages,
    learning_rewards,
    prepare_batch,
    summarize_experience,
    value_pass,
)
from rlkit.algorithms.common.batch import Batch, Steps
from rlkit.algorithms.common.commit import Experience, NonFinite, commit
from rlkit.algorithms.common.replay import ReplayBuffer, StagedBuffer
from rlkit.algorithms.common.sgd import GradientAlgorithm, fit_critic, minimize
from rlkit.algorithms.common.validation import check_trajectory
from rlkit.algorithms.ppo import PPO, PPOInfo, ppo_update
from rlkit.algorithms.registry import ALGORITHMS
from rlkit.algorithms.replay_a3c import ReplayA3C, ReplayA3CInfo, replay_a3c_update
from rlkit.algorithms.trpo import TRPO, TRPOInfo, trpo_update

__all__ = [
    "A3C",
    "ALGORITHMS",
    "PPO",
    "TRPO",
    "A3CInfo",
    "Action",
    "Algorithm",
    "Batch",
    "Experience",
    "Gradient",
    "GradientAlgorithm",
    "LearnerState",
    "NonFinite",
    "PPOInfo",
    "ReplayA3C",
    "ReplayA3CInfo",
    "ReplayBuffer",
    "Rewards",
    "StagedBuffer",
    "Steps",
    "TRPOInfo",
    "Values",
    "a3c_apply",
    "a3c_gradient",
    "a3c_update",
    "check_trajectory",
    "commit",
    "estimate_advantages",
    "fit_critic",
    "learning_rewards",
    "minimize",
    "ppo_update",
    "prepare_batch",
    "replay_a3c_update",
    "summarize_experience",
    "trpo_update",
    "value_pass",
]
