"""A policy's return, estimated from logs without playing it."""

from rlkit.estimation.estimate import Estimate, estimate_return

__all__ = ["Estimate", "estimate_return"]
