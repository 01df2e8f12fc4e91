"""Networks over time-major sequences with explicit carries, and the model that joins them."""

from rlkit.networks.builder import actor_critic
from rlkit.networks.carries import concatenate_carries, reset_carry, run_sequences, take_carry
from rlkit.networks.containers import Branched, Recurrent, Sequential
from rlkit.networks.critic import ActorCritic
from rlkit.networks.heads import (
    BernoulliHead,
    GaussianHead,
    MellowmaxHead,
    MultiCategoricalHead,
    SoftmaxHead,
)
from rlkit.networks.layers import Conv
from rlkit.networks.model import Model, Network, Prediction
from rlkit.networks.nnx_adapter import from_nnx
from rlkit.networks.torsos import CNN, MLP, register_network

__all__ = [
    "CNN",
    "MLP",
    "ActorCritic",
    "BernoulliHead",
    "Branched",
    "Conv",
    "GaussianHead",
    "MellowmaxHead",
    "Model",
    "MultiCategoricalHead",
    "Network",
    "Prediction",
    "Recurrent",
    "Sequential",
    "SoftmaxHead",
    "actor_critic",
    "concatenate_carries",
    "from_nnx",
    "register_network",
    "reset_carry",
    "run_sequences",
    "take_carry",
]
