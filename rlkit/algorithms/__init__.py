"""One file per algorithm, and the pieces that they share. Nothing here sees an environment."""

from rlkit.algorithms.a3c import A3C, A3CInfo, Gradient, a3c_apply, a3c_gradient, a3c_update
from rlkit.algorithms.base import Action, Algorithm, LearnerState
from rlkit.algorithms.batch import Batch, Steps
from rlkit.algorithms.descent import GradientAlgorithm, fit_critic, minimize
from rlkit.algorithms.outcome import NonFinite, commit
from rlkit.algorithms.ppo import PPO, PPOInfo, ppo_update
from rlkit.algorithms.preparation import prepare_batch
from rlkit.algorithms.replay_a3c import ReplayA3C, ReplayA3CInfo, replay_a3c_update
from rlkit.algorithms.replay_buffer import ReplayBuffer
from rlkit.algorithms.trpo import TRPO, TRPOInfo, trpo_update

__all__ = [
    "A3C",
    "PPO",
    "TRPO",
    "A3CInfo",
    "Action",
    "Algorithm",
    "Batch",
    "Gradient",
    "GradientAlgorithm",
    "LearnerState",
    "NonFinite",
    "PPOInfo",
    "ReplayA3C",
    "ReplayA3CInfo",
    "ReplayBuffer",
    "Steps",
    "TRPOInfo",
    "a3c_apply",
    "a3c_gradient",
    "a3c_update",
    "commit",
    "fit_critic",
    "minimize",
    "ppo_update",
    "prepare_batch",
    "replay_a3c_update",
    "trpo_update",
]
