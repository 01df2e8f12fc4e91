"""Action distributions: pytrees over any batch shape, whose last axis is the event."""

from rlkit.distributions.base import Distribution
from rlkit.distributions.categorical import Categorical
from rlkit.distributions.deterministic import Deterministic, clip_actions
from rlkit.distributions.factored import Bernoulli, MultiCategorical
from rlkit.distributions.gaussian import Gaussian, SquashedGaussian, StateDependentNoise
from rlkit.distributions.mellowmax import Mellowmax
from rlkit.distributions.product import Product

__all__ = [
    "Bernoulli",
    "Categorical",
    "Deterministic",
    "Distribution",
    "Gaussian",
    "Mellowmax",
    "MultiCategorical",
    "Product",
    "SquashedGaussian",
    "StateDependentNoise",
    "clip_actions",
]
