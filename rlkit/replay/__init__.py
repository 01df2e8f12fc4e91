"""Replay: a ring of fixed size, trajectories stored in one, and the windows drawn from it."""

from rlkit.replay.logs import Logs
from rlkit.replay.ring import ReplayBuffer, StagedBuffer
from rlkit.replay.trajectories import Replay
from rlkit.replay.windows import n_step_returns

__all__ = ["Logs", "Replay", "ReplayBuffer", "StagedBuffer", "n_step_returns"]
