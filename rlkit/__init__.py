"""Functional reinforcement learning in JAX.

Names load on first use, so that importing rlkit, and `rlkit --help`, need no JAX.
"""

import importlib.util
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "algorithms": "A3C PPO TRPO Algorithm ReplayA3C a3c_apply a3c_gradient a3c_update ppo_update "
    "replay_a3c_update trpo_update",
    "errors": "CheckpointError NonFiniteError ResumeWarning WorkerError",
    "hyperparameters": "setting",
    "networks": "ActorCritic actor_critic",
    "training": "Agent Run Sweep evaluate load sweep train train_scan",
    "trajectory": "Episode Trajectory",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}

__all__ = [
    "A3C",
    "PPO",
    "TRPO",
    "ActorCritic",
    "Agent",
    "Algorithm",
    "CheckpointError",
    "Episode",
    "NonFiniteError",
    "ReplayA3C",
    "ResumeWarning",
    "Run",
    "Sweep",
    "Trajectory",
    "WorkerError",
    "a3c_apply",
    "a3c_gradient",
    "a3c_update",
    "actor_critic",
    "algorithms",
    "distributions",
    "envs",
    "evaluate",
    "load",
    "masking",
    "networks",
    "normalization",
    "optim",
    "ppo_update",
    "replay_a3c_update",
    "returns",
    "setting",
    "sweep",
    "train",
    "train_scan",
    "trpo_update",
]

if TYPE_CHECKING:
    from rlkit import (
        algorithms,
        distributions,
        envs,
        masking,
        networks,
        normalization,
        optim,
        returns,
    )
    from rlkit.algorithms import (
        A3C,
        PPO,
        TRPO,
        Algorithm,
        ReplayA3C,
        a3c_apply,
        a3c_gradient,
        a3c_update,
        ppo_update,
        replay_a3c_update,
        trpo_update,
    )
    from rlkit.errors import CheckpointError, NonFiniteError, ResumeWarning, WorkerError
    from rlkit.hyperparameters import setting
    from rlkit.networks import ActorCritic, actor_critic
    from rlkit.training import Agent, Run, Sweep, evaluate, load, sweep, train, train_scan
    from rlkit.trajectory import Episode, Trajectory


def __getattr__(name: str) -> Any:
    if name in _HOME_OF:
        return getattr(importlib.import_module(f"rlkit.{_HOME_OF[name]}"), name)
    if not name.startswith("_") and importlib.util.find_spec(f"rlkit.{name}"):
        return importlib.import_module(f"rlkit.{name}")
    raise AttributeError(f"module 'rlkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
