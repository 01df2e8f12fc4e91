"""`actor_critic` and `q_model`: a model from a few names."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from gymnasium import spaces

from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.hyperparameters import check_flag, check_number
from rlkit.networks import actions
from rlkit.networks.action_values import QModel
from rlkit.networks.containers import Recurrent, Sequential, is_cell
from rlkit.networks.critic import ActorCritic
from rlkit.networks.heads import named_head
from rlkit.networks.layers import Activation, Linear, join
from rlkit.networks.model import Model, Network, input_keys
from rlkit.networks.nnx_adapter import as_linen
from rlkit.networks.torsos import layer_sizes, named_torso, options_of

PRIVILEGED = "privileged_state"  # MuJoCo Playground's key for what only a simulator knows


def actor_critic(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    *,
    network: Any = "mlp",
    value_network: Any = "copy",
    hidden: Sequence[int] = (64, 64),
    activation: str | Activation = "tanh",
    head: Any = None,
    head_scale: float = 0.01,
    initial_log_std: float | None = None,
    features: Callable[[Any], Any] | None = None,
    normalize_observations: bool = True,
    clip_observations: bool = False,
    estimate_q: bool = False,
    policy_inputs: Sequence[str] | None = None,
    value_inputs: Sequence[str] | None = None,
    scale_actions: bool = True,
    networks: Mapping[str, Network] | None = None,
    **network_options: Any,
) -> ActorCritic:
    """Build a policy and a critic for two spaces.

    Args:
        observation_space: `Box`, `Discrete`, `MultiDiscrete`, `MultiBinary`, or a `Dict` or
            `Tuple` of these. An "action_mask" entry of a `Dict` masks actions.
        action_space: `Discrete`, `Box`, `MultiDiscrete` or `MultiBinary`.
        network: The torso: "mlp", "lstm", "gru", "cnn", "cnn_lstm", a registered name or a module.
        value_network: The critic's torso: "copy", "shared", a name or a module.
        hidden: Layer widths. For the recurrent torsos the last layer is the recurrent one.
        activation: A name such as "tanh" or "relu", or a function.
        head: None for the action space's usual one; "mellowmax", "squashed",
            "state_dependent_std", "squashed_state_dependent_std", "state_dependent_noise"; or a
            module from features to a distribution.
        head_scale: The initial scale of the policy's last layer.
        initial_log_std: Where a Gaussian head's log standard deviation starts. None is 0 for a
            new policy, and keeps the deviation of one that a run starts from.
        features: A pure function of one observation, applied first.
        normalize_observations: Standardise numbers by running statistics.
        clip_observations: Do so as `VecNormalize` does: add 1e-8 to the variance, clip to [-5, 5],
            and divide an image by its bound. What is learnt then depends on the units.
        estimate_q: Fit a value per discrete action.
        policy_inputs: The keys of a `Dict` observation that the policy reads; None for all but
            "privileged_state".
        value_inputs: Those that the critic reads; None for all.
        scale_actions: Map the policy's [-1, 1] onto each bounded component of a `Box`.
        networks: More networks by name, for an algorithm of your own.
        **network_options: Passed to the named torsos that take them, such as `depth` or `channels`.

    Example:
        >>> model = actor_critic(spaces.Box(-1, 1, (4,)), spaces.Discrete(2), network="lstm")
        >>> model.is_recurrent
        True
    """
    recipe = {name: value for name, value in locals().items() if name in MODEL_SETTINGS}
    actions.raw_shape(action_space)
    recipe = _checked(observation_space, recipe, network_options)
    torso, head = functools.partial(_torso, recipe, network_options), _head(action_space, recipe)
    value_head: Any = Linear((estimate_q and actions.choice_count(action_space)) or 1, 1.0)
    if value_network == "shared":
        shared, policy, value = Sequential(torso(network)), head, value_head
    else:
        value_torso = torso(network if value_network == "copy" else value_network)
        shared, policy = None, Sequential([*torso(network), head])
        value = Sequential([*value_torso, value_head])
    model = ActorCritic(
        observation_space,
        action_space,
        policy,
        value,
        shared=shared,
        features=features,
        normalize_observations=normalize_observations,
        clip_observations=clip_observations,
        estimate_q=estimate_q,
        policy_inputs=recipe["policy_inputs"],
        value_inputs=recipe["value_inputs"],
        scale_actions=recipe["scale_actions"],
        networks=networks,
    )
    model.recipe = {**recipe, **network_options}
    return model


MODEL_SETTINGS = {
    name: parameter.default
    for name, parameter in inspect.signature(actor_critic).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
}

_Q_DEFAULTS = {"hidden": (256, 256), "activation": "relu"}
_Q_MODEL_ARGUMENTS = (
    "features",
    "normalize_observations",
    "clip_observations",
    "policy_inputs",
    "value_inputs",
    "networks",
)


def q_model(observation_space: spaces.Space, action_space: spaces.Space, **settings: Any) -> QModel:
    """Build a model of action values. An algorithm's `for_env` calls this with its own head.

    It takes the arguments of `actor_critic`, but defaults to 256-256 with ReLU. For `Discrete`
    actions the policy holds the values, and `head="dueling"` splits them into a state's value and
    advantages. For a `Box`, `value_network` is the torso of two critics, and actions are scaled.
    """
    is_box = isinstance(action_space, spaces.Box)
    options = {name: settings.pop(name) for name in list(settings) if name not in MODEL_SETTINGS}
    given = MODEL_SETTINGS | _Q_DEFAULTS | settings
    recipe = _checked(observation_space, given, options)
    misfits = {
        "estimate_q": recipe["estimate_q"],
        "scale_actions": is_box and not recipe["scale_actions"],
        "value_network": recipe["value_network"] == "shared" and is_box,
    }
    for name in (name for name, is_wrong in misfits.items() if is_wrong):
        raise InputError(f"a model of action values cannot have {name}={recipe[name]!r}: omit it")
    policy = Sequential([*_torso(recipe, options, recipe["network"]), _head(action_space, recipe)])
    choice = recipe["network" if recipe["value_network"] == "copy" else "value_network"]
    critic = Sequential([*_torso(recipe, options, choice), Linear(1, 1.0)]) if is_box else None
    own = {name: recipe[name] for name in _Q_MODEL_ARGUMENTS}
    model = QModel(observation_space, action_space, policy, critic, **own)
    model.recipe = recipe | options
    return model


def check_all_read(model: Model, given: Mapping[str, Any]) -> None:
    """Raise for an argument that was `given` to build `model`, and that no network of it reads."""
    unread = _unread_settings(model)
    for name, value in given.items():
        if name in unread and value and value != MODEL_SETTINGS[name]:
            raise InputError(f"{name} would have no effect: {unread[name]}")


def _unread_settings(model: Model) -> dict[str, str]:
    """Each with the reason."""
    recipe = model.recipe
    unread: dict[str, str] = {}
    if recipe is None:
        return unread
    torsos = {recipe[name] for name in ("network", "value_network") if type(recipe[name]) is str}
    if torsos <= {"copy", "shared"}:
        unread |= dict.fromkeys(["hidden", "activation"], "the torso is a module of your own")
    if not model.is_continuous or recipe["head"] == "deterministic":
        unread["initial_log_std"] = "the policy is no Gaussian"
    if not isinstance(recipe["head"], str | None):
        unread |= dict.fromkeys(["head_scale", "initial_log_std"], "the head is your own module")
    if model.is_own_critic:
        unread |= dict.fromkeys(["value_network", "value_inputs"], "there is no separate critic")
    return unread


def _checked(space: spaces.Space, given: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """The `MODEL_SETTINGS`, each in the one form that a saved run holds."""
    recipe = given | {"hidden": layer_sizes("hidden", given["hidden"])}
    keys = set(space) if isinstance(space, spaces.Dict) else set()
    if recipe["policy_inputs"] is None and recipe["features"] is None and keys > {PRIVILEGED}:
        recipe["policy_inputs"] = list(keys - {PRIVILEGED})
        if recipe["value_network"] == "shared" and recipe["value_inputs"] is None:
            recipe["value_inputs"] = recipe["policy_inputs"]
    recipe["head_scale"] = float(check_number("head_scale", recipe["head_scale"]))
    if (log_std := recipe["initial_log_std"]) is not None:
        recipe["initial_log_std"] = float(check_number("initial_log_std", log_std))
    for name in ("normalize_observations", "clip_observations", "estimate_q", "scale_actions"):
        recipe[name] = check_flag(name, recipe[name])
    for name in ("policy_inputs", "value_inputs"):
        recipe[name] = input_keys(name, recipe[name])
    accepted = options_of(recipe["network"]) | options_of(recipe["value_network"])
    for name in options.keys() - accepted if "**" not in accepted else ():
        known = [*MODEL_SETTINGS, *accepted]
        raise InputTypeError(f"actor_critic has no setting {name!r} here{suggest(name, known)}")
    return recipe | {"networks": recipe["networks"] or None}


def _torso(recipe: dict[str, Any], options: dict[str, Any], choice: Any) -> list[Any]:
    if isinstance(choice, str):
        choice = named_torso(choice, recipe["hidden"], recipe["activation"], options)
    choice = as_linen(choice)
    return [Recurrent(choice) if is_cell(choice) else choice, _features]


def _head(space: spaces.Space, recipe: dict[str, Any]) -> Any:
    if isinstance(head := recipe["head"], str | None):
        return named_head(head, space, recipe["head_scale"], recipe["initial_log_std"] or 0.0)
    return head


def _features(*outputs: Any) -> jax.Array:
    """A torso's outputs as one vector a step."""
    leading = {leaf.shape[:2] for leaf in jax.tree.leaves(outputs)}
    if len(leading) != 1 or min(leaf.ndim for leaf in jax.tree.leaves(outputs)) < 3:
        shapes = [list(leaf.shape) for leaf in jax.tree.leaves(outputs)]
        raise InputError(f"a torso must return features of shape [T, B, n], got {shapes}")
    return join(outputs)
