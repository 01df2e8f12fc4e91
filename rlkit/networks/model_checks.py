"""What a `Model` checks of its spaces, and of each network as that is added."""

from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from rlkit.descriptions.spaces import map_space
from rlkit.distributions import Categorical
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.networks.actions import choice_count
from rlkit.networks.containers import RecurrentCritic
from rlkit.networks.isolation import is_built_in
from rlkit.networks.network import Network, input_keys
from rlkit.networks.part import EXAMPLE, Part
from rlkit.networks.policy_check import check_policy


def check_spaces(model: Any) -> None:
    """Raise unless the model can hold the choices of its spaces, and value those that it must."""
    space = model.action_space
    map_space(_check_range, spaces.Tuple([model.observation_space, space]))
    if model.estimate_q and not isinstance(space, spaces.Discrete):
        raise InputError(f"estimate_q needs Discrete actions, got {space}")


def checked_network(model: Any, name: str, network: Network, inputs: Any) -> Network:
    """`network` with its keys sorted, if it can read what it declares of the encoded `inputs`."""
    if not isinstance(network, Network):
        raise InputTypeError(f"the {name} network must be a rlkit.Network, got {network!r}")
    keys = input_keys(f"the {name} network's inputs", network.inputs)
    if network.torso and (name == model.policy_networks[0] or keys):
        raise InputError(f"the {name} network cannot read both the torso and the observation")
    if network.action and name in model.policy_networks:
        raise InputError(f"the {name} network comes before the action, so it cannot take one")
    if keys and not isinstance(inputs, dict):
        raise InputError(f"the {name} network names inputs, so the observation must be a Dict")
    for key in keys or ():
        if key not in inputs:
            raise InputError(f"the {name} network's input {key!r} is unknown{suggest(key, inputs)}")
    return network._replace(inputs=keys)


def check_output(model: Any, name: str, output: Any) -> None:
    """Raise a ValueError unless the policy or a critic returns what the model reads of it."""
    if name == "policy":
        check_policy(model.action_space, output)
        if model.is_own_critic and not isinstance(output, Categorical):
            raise ValueError(f"it must return Categorical(action values), got {output}")
    elif model.is_critic(name):
        shapes: list[tuple[Any, ...]] = [EXAMPLE, (*EXAMPLE, 1)]
        if model.estimate_q:
            shapes = [(*EXAMPLE, choice_count(model.action_space))]
        if getattr(output, "shape", None) not in shapes:
            wanted = " or ".join(map(str, shapes))
            raise ValueError(f"it must return an array of shape {wanted}, got {output}")


def check_part(model: Any, name: str, part: Part) -> None:
    """Raise if the network's memory, dropout or first weights do not suit its role."""
    if part.network.action and part.is_recurrent and not isinstance(part.module, RecurrentCritic):
        raise InputError(
            f"the {name} network takes an action, so it cannot be recurrent, unless it is a "
            "rlkit.networks.RecurrentCritic, whose carry does not depend on the action"
        )
    if model.has_state_critic and name in model.policy_networks and part.varies_in_training():
        raise InputError(
            f"the {name} network has dropout or batch statistics, but a policy gradient needs "
            "the very policy that acted: keep them to the critic, as in value_network=, or use "
            "LayerNorm"
        )
    must_differ = part.is_twin and name in model.ensemble[1:]
    if must_differ and not is_built_in(part.module) and not part.has_random_weights():
        raise InputError(
            "the critic's initial weights ignore their key, so the two critics would be equal "
            "for ever: give it a random initialiser, or build it from the rngs that from_nnx "
            "passes"
        )


def _check_range(space: Any) -> None:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(np.int64))
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if np.any(space.start < limits.min) or np.any(space.start + (sizes - 1.0) > limits.max):
            raise InputError(f"{space} does not fit in {limits.dtype}; shift it with a wrapper")
