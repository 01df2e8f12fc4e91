"""Second-order optimisation on pytrees. Nothing here knows about reinforcement learning."""

from rlkit.optim.backtracking import LineSearchInfo, Refusal, line_search
from rlkit.optim.constrained import (
    ConstrainedInfo,
    ConstraintCase,
    constrained_step,
    solve_constrained,
)
from rlkit.optim.fisher import LocalPolicy, fisher_vector_product, hessian_vector_product
from rlkit.optim.solver import SolverInfo, conjugate_gradient
from rlkit.optim.trust_region import TrustRegionInfo, natural_step, trust_region_step

__all__ = [
    "ConstrainedInfo",
    "ConstraintCase",
    "LineSearchInfo",
    "LocalPolicy",
    "Refusal",
    "SolverInfo",
    "TrustRegionInfo",
    "conjugate_gradient",
    "constrained_step",
    "fisher_vector_product",
    "hessian_vector_product",
    "line_search",
    "natural_step",
    "solve_constrained",
    "trust_region_step",
]
