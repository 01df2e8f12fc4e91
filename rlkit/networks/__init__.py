"""Networks over time-major sequences with explicit carries, and the model that joins them."""

from rlkit.networks.assembly import ActorCritic, Critics, QModel
from rlkit.networks.builder import ModelSettings, actor_critic
from rlkit.networks.carries import concatenate_carries, reset_carry, run_sequences, take_carry
from rlkit.networks.containers import Branched, Recurrent, RecurrentCritic, Sequential
from rlkit.networks.heads import (
    BernoulliHead,
    DeterministicHead,
    DuelingHead,
    GaussianHead,
    MellowmaxHead,
    MultiCategoricalHead,
    SoftActorHead,
    SoftmaxHead,
    StateDependentNoiseHead,
)
from rlkit.networks.layers import Conv
from rlkit.networks.model import Model, Prediction
from rlkit.networks.network import Network
from rlkit.networks.nnx_adapter import from_nnx
from rlkit.networks.torsos import CNN, MLP, register_network

__all__ = [
    "CNN",
    "MLP",
    "ActorCritic",
    "BernoulliHead",
    "Branched",
    "Conv",
    "Critics",
    "DeterministicHead",
    "DuelingHead",
    "GaussianHead",
    "MellowmaxHead",
    "Model",
    "ModelSettings",
    "MultiCategoricalHead",
    "Network",
    "Prediction",
    "QModel",
    "Recurrent",
    "RecurrentCritic",
    "Sequential",
    "SoftActorHead",
    "SoftmaxHead",
    "StateDependentNoiseHead",
    "actor_critic",
    "concatenate_carries",
    "from_nnx",
    "register_network",
    "reset_carry",
    "run_sequences",
    "take_carry",
]
