"""The data that every driver collects and every update reads."""

from rlkit.trajectory.packing import Episode
from rlkit.trajectory.trajectory import EndedEpisodes, Trajectory

__all__ = ["EndedEpisodes", "Episode", "Trajectory"]
