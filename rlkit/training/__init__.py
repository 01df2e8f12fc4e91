"""Rollouts, the training loop, workers, sweeps, evaluation and devices."""

from rlkit.training.agent import Agent
from rlkit.training.compiled import train_scan
from rlkit.training.evaluation import evaluate
from rlkit.training.loop import train
from rlkit.training.run import Run, load
from rlkit.training.sweep_result import Sweep
from rlkit.training.sweeping import sweep

__all__ = ["Agent", "Run", "Sweep", "evaluate", "load", "sweep", "train", "train_scan"]
