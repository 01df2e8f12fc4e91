"""The training loop and its drivers, evaluation, sweeps, and saved runs."""

from rlkit.training.agent import Agent
from rlkit.training.api import evaluate, train, train_scan
from rlkit.training.baseline import random_returns
from rlkit.training.cloning import clone
from rlkit.training.options import OPTIONS, Options
from rlkit.training.resolving import read_source
from rlkit.training.resuming import resume
from rlkit.training.run import Run, diagnose_saved, load, load_history
from rlkit.training.sweeps.api import sweep
from rlkit.training.sweeps.grid import expand_grid
from rlkit.training.sweeps.machines import Machines
from rlkit.training.sweeps.plotting import plot_saved
from rlkit.training.sweeps.result import Sweep
from rlkit.training.sweeps.saved import is_sweep, load_sweep
from rlkit.training.sweeps.tuning import Tuning, tune

__all__ = [
    "OPTIONS",
    "Agent",
    "Machines",
    "Options",
    "Run",
    "Sweep",
    "Tuning",
    "clone",
    "diagnose_saved",
    "evaluate",
    "expand_grid",
    "is_sweep",
    "load",
    "load_history",
    "load_sweep",
    "plot_saved",
    "random_returns",
    "read_source",
    "resume",
    "sweep",
    "train",
    "train_scan",
    "tune",
]
