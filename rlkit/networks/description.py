"""A model as plain data, which a saved run and a learner state keep beside the weights."""

from collections.abc import Mapping
from typing import Any

from rlkit.descriptions.spaces import describe_space
from rlkit.descriptions.values import CUSTOM, plain
from rlkit.networks.layers import ACTIVATIONS
from rlkit.networks.model import Model
from rlkit.networks.torsos import with_layer_norm

Description = dict[str, Any]

PARTS = ("model", "scaling", "observation_space", "action_space")


def describe_model(model: Model) -> Description:
    """A model's networks and its spaces."""
    return describe_networks(model) | describe_spaces(model)


def describe_networks(model: Model) -> Description:
    """A model's settings; of one that is made of the user's networks, only its scaling."""
    if not model.recipe:
        return {"model": CUSTOM, "scaling": model.scaling}
    return {"model": {name: plain(value, ACTIVATIONS) for name, value in model.recipe.items()}}


def describe_spaces(owner: Any) -> Description:
    """The two spaces of a model or an environment."""
    names = "observation_space", "action_space"
    return {name: describe_space(getattr(owner, name)) for name in names}


def described_settings(description: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `actor_critic` that build the described model, as far as they are data."""
    recipe = description.get("model")
    if not isinstance(recipe, dict):
        return {}
    return {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in recipe.items()
        if value != CUSTOM
    }


def inherited_settings(description: Mapping[str, Any]) -> dict[str, Any]:
    """`described_settings`, for another algorithm, whose default might add layer normalisation."""
    settings = described_settings(description)
    settings.pop("critics", None)  # it may have none that take the action
    return with_layer_norm(settings, default=False) if "network" in settings else settings
