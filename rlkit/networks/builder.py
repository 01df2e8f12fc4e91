"""A model from a few names and numbers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
from gymnasium import spaces

from rlkit.descriptions.limits import LIMITS
from rlkit.descriptions.spaces import space_leaves
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.hyperparameters import check_count, check_flag, check_number
from rlkit.networks import actions
from rlkit.networks.assembly import Critics, assemble
from rlkit.networks.containers import Recurrent, RecurrentCritic, Sequential, is_cell, is_recurrent
from rlkit.networks.heads import named_head
from rlkit.networks.layers import Activation, Gain, Linear, join
from rlkit.networks.model import Model
from rlkit.networks.network import Network, input_keys
from rlkit.networks.nnx_adapter import as_linen
from rlkit.networks.torsos import layer_sizes, named_torso, options_of

Settings: TypeAlias = dict[str, Any]  # by name: `ModelSettings`, or options of a torso

PRIVILEGED = "privileged_state"  # MuJoCo Playground's key for what only a simulator knows


class ModelSettings(NamedTuple):
    """What `actor_critic` and an algorithm's `for_env` take to build a model, with the defaults.

    Attributes:
        network: The torso: "mlp", "lstm", "gru", "cnn", "cnn_lstm", a registered name or a module.
        value_network: The critics' torso: "copy", "shared", a name or a module.
        hidden: Layer widths. For the recurrent torsos the last layer is the recurrent one.
        activation: A name such as "tanh" or "relu", or a function.
        head: None for the action space's usual one; "mellowmax", "dueling", "squashed",
            "state_dependent_std", "squashed_state_dependent_std", "state_dependent_noise",
            "deterministic"; or a module from features to a distribution.
        head_scale: The initial scale of the policy's last layer.
        initial_log_std: Where a Gaussian head's log standard deviation starts. None gives a new
            policy a deviation of 1, or of 3 / n for an action of n > 3 numbers, and keeps that of
            a policy that a run starts from.
        features: A pure function of one observation, applied first.
        normalize_observations: Standardise numbers by running statistics.
        clip_observations: Do so as `VecNormalize` does: add 1e-8 to the variance, clip to [-5, 5],
            and divide an image by its bound. What is learnt then depends on the units.
        estimate_q: Fit a value per discrete action. A state's is the policy's mean of them.
        policy_inputs: The keys of a `Dict` observation that the policy reads; None for all. A
            policy that is built from names then leaves out "privileged_state".
        value_inputs: Those that the critics read; None for all.
        scale_actions: Map the policy's [-1, 1] onto each bounded component of a `Box`.
        networks: More networks by name, for an algorithm of your own.
        critics: How many critics take the action; None for the algorithm's own number.
    """

    network: Any = "mlp"
    value_network: Any = "copy"
    hidden: Sequence[int] = (64, 64)
    activation: str | Activation = "tanh"
    head: Any = None
    head_scale: float = 0.01
    initial_log_std: float | None = None
    features: Callable[[Any], Any] | None = None
    normalize_observations: bool = True
    clip_observations: bool = False
    estimate_q: bool = False
    policy_inputs: Sequence[str] | None = None
    value_inputs: Sequence[str] | None = None
    scale_actions: bool = True
    networks: Mapping[str, Network] | None = None
    critics: int | None = None


MODEL_SETTINGS = ModelSettings._field_defaults
_CRITICS_OWN = "value_"
_MODELS_OWN = MODEL_SETTINGS.keys() - {"hidden", "activation"}  # the rest go to the torsos
_FLAGS = ("normalize_observations", "clip_observations", "estimate_q", "scale_actions")
_PASSED_ON = (*_FLAGS, "features", "policy_inputs", "value_inputs", "networks")


def actor_critic(
    observation_space: spaces.Space, action_space: spaces.Space, **settings: Any
) -> Model:
    """Build a policy and a critic for two spaces. A setting that no network reads is refused.

    Args:
        observation_space: `Box`, `Discrete`, `MultiDiscrete`, `MultiBinary`, or a `Dict` or
            `Tuple` of these. An "action_mask" entry of a `Dict` masks actions.
        action_space: Likewise. The policy of a `Dict` or a `Tuple` has a head for each part.
        **settings: Any of the `ModelSettings`, and options of the named torsos, such as `depth`
            or `channels`. An option with the prefix `value_`, such as `value_dropout` or
            `value_hidden`, is for the critic's torso alone.

    Example:
        >>> model = actor_critic(spaces.Box(-1, 1, (4,)), spaces.Discrete(2), network="lstm")
        >>> model.is_recurrent
        True
    """
    check_names("actor_critic", settings)
    model = build_model(observation_space, action_space, Critics(), settings)
    check_all_read(model, settings)
    return model


def build_model(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    critics: Critics,
    settings: Mapping[str, Any],
) -> Model:
    """Build a policy and the declared `critics` from the `settings` that `actor_critic` takes."""
    actions.check_action_space(action_space)
    check_names("the model", settings)
    recipe = _normal_form(observation_space, MODEL_SETTINGS | dict(settings))
    critics = _with_settings(critics, recipe)
    options, critic_options = _torso_options(recipe)

    head = recipe["head"]
    if isinstance(head, str | None):
        head = named_head(head, action_space, recipe["head_scale"], recipe["initial_log_std"])
    outputs = actions.choice_count(action_space) if recipe["estimate_q"] else 1
    value_head = Linear(outputs or 1, 1.0)
    torso = _torso(recipe["network"], options)
    modules: dict[str, Any] = {"policy": Sequential([*torso, head]), "critic": value_head}
    if critics.count and recipe["value_network"] != "shared":
        options |= critic_options
        options["hidden"] = layer_sizes("value_hidden", options["hidden"])
        choice = _critic_torso(recipe)
        modules["critic"] = _critic(choice, options, value_head, critics.gain, critics.action)
        if critics.of_states:
            modules["value"] = _critic(choice, options, value_head, critics.gain)
    elif critic_options:
        name = _CRITICS_OWN + min(critic_options)
        raise InputError(f"{name} would have no effect: no critic has a torso of its own")
    elif critics.count:
        modules |= {"shared": Sequential(torso), "policy": head}

    passed_on = {name: recipe[name] for name in _PASSED_ON}
    model = assemble(observation_space, action_space, critics, modules, **passed_on)
    model.recipe = recipe
    return model


def check_names(owner: str, settings: Mapping[str, Any], others: Collection[str] = ()) -> None:
    """Raise for a setting that neither a model nor its torsos take. The hint may name `others`."""
    known = {
        *MODEL_SETTINGS,
        *options_of(settings.get("network", "mlp")),
        *options_of(settings.get("value_network")),
        *(_CRITICS_OWN + name for name in options_of(_critic_torso(settings))),
    }
    unknown = [name for name in settings if name not in known]
    if unknown and "**" not in known:
        hint = suggest(unknown[0], [*known, *others])
        raise InputTypeError(f"{owner} has no setting {unknown[0]!r}{hint}")


def with_critic_options(settings: Mapping[str, Any], **defaults: Any) -> Settings:
    """A model's settings, with `defaults` for the options that its critics' torso takes."""
    taken = options_of(_critic_torso(settings))
    own = {_CRITICS_OWN + name: value for name, value in defaults.items() if name in taken}
    return own | dict(settings)


def check_all_read(model: Model, given: Mapping[str, Any]) -> None:
    """Raise for an argument that was `given` to build `model`, and that no network of it reads."""

    def refuse(*names: str, reason: str) -> None:
        for name in names:
            if given.get(name) and given[name] != MODEL_SETTINGS[name]:
                raise InputError(f"{name} would have no effect: {reason}")

    recipe = model.recipe
    if recipe is None:
        return
    torsos = recipe["network"], _critic_torso(recipe)
    if not any(isinstance(torso, str) and torso != "shared" for torso in torsos):
        refuse("hidden", "activation", reason="the torso is a module of your own")
    if not isinstance(recipe["head"], str | None):
        refuse("head_scale", "initial_log_std", reason="the head is your own module")
    if not model.is_continuous or recipe["head"] == "deterministic":
        refuse("initial_log_std", reason="the policy is no Gaussian")
    if not model.critic_networks:
        refuse("value_network", "value_inputs", reason="there is no separate critic")


def _normal_form(space: spaces.Space, recipe: Settings) -> Settings:
    """Check the settings, and change each to the one form that a saved run holds."""
    keys = set(space) if isinstance(space, spaces.Dict) else set()
    reads_all = recipe["policy_inputs"] is None and recipe["features"] is None
    if reads_all and keys and any(PRIVILEGED in path[1:] for path, _ in space_leaves(space)):
        raise InputError(
            f"the policy would read {PRIVILEGED!r}, which lies inside another part of {space}: "
            "put an action mask into the observation's own Dict, or in a game return the state "
            "from state(). To let the policy read it, name its policy_inputs"
        )
    if reads_all and keys > {PRIVILEGED}:
        recipe["policy_inputs"] = keys - {PRIVILEGED}
        if recipe["value_network"] == "shared" and recipe["value_inputs"] is None:
            recipe["value_inputs"] = recipe["policy_inputs"]
    recipe["hidden"] = layer_sizes("hidden", recipe["hidden"])
    recipe["networks"] = recipe["networks"] or None
    recipe["head_scale"] = float(check_number("head_scale", recipe["head_scale"]))
    log_std = recipe["initial_log_std"]
    if log_std is not None:
        recipe["initial_log_std"] = float(check_number("initial_log_std", log_std))
    for name in _FLAGS:
        recipe[name] = check_flag(name, recipe[name])
    for name in ("policy_inputs", "value_inputs"):
        recipe[name] = input_keys(name, recipe[name])
    return recipe


def _with_settings(critics: Critics, recipe: Settings) -> Critics:
    """The critics in the number that the settings ask for, if the other settings suit them."""
    refused: Settings = {} if critics == Critics() else {"estimate_q": True}
    if critics.action:
        refused |= {"scale_actions": False, "value_network": "shared"}
    for name, value in refused.items():
        if recipe[name] == value:
            raise InputError(f"a model of action values cannot have {name}={value!r}: omit it")
    count = recipe["critics"]
    if count is None:
        return critics
    if not critics.action:
        raise InputError("critics counts those that take the action, and this model has none")
    return critics._replace(count=check_count("critics", count, at_most=LIMITS["layers"]))


def _torso_options(recipe: Settings) -> tuple[Settings, Settings]:
    """The options of every torso, and those of the critics' alone without their prefix."""
    common: Settings = {}
    own: Settings = {}
    for name, value in recipe.items():
        if name not in _MODELS_OWN:
            options = own if name.startswith(_CRITICS_OWN) else common
            options[name.removeprefix(_CRITICS_OWN)] = value
    return common, own


def _critic_torso(settings: Mapping[str, Any]) -> Any:
    """The name or the module that the settings choose for it."""
    choice = settings.get("value_network", "copy")
    return settings.get("network", "mlp") if choice == "copy" else choice


def _critic(
    choice: Any, options: Settings, head: Linear, gain: float, takes_action: bool = False
) -> Any:
    """A torso and the head. After a recurrent torso, the action joins in one more layer."""
    torso = _torso(choice, options)
    ending = [head] if gain == 1 else [head, Gain(gain)]
    if not (takes_action and is_recurrent(torso[0])):
        return Sequential([*torso, *ending])
    last_layer = _torso("mlp", options | {"hidden": options["hidden"][-1:]})
    return RecurrentCritic(Sequential(torso), Sequential([*last_layer, *ending]))


def _torso(choice: Any, options: Settings) -> list[Any]:
    """The layers of a torso that is chosen by its name, or given as a module or a cell."""
    if isinstance(choice, str):
        choice = named_torso(choice, **options)
    module = as_linen(choice)
    return [Recurrent(module) if is_cell(module) else module, _features]


def _features(*outputs: Any) -> jax.Array:
    """A torso's outputs as one vector a step."""
    leaves = jax.tree.leaves(outputs)
    leading = {leaf.shape[:2] for leaf in leaves}
    if len(leading) != 1 or min(leaf.ndim for leaf in leaves) < 3:
        shapes = [list(leaf.shape) for leaf in leaves]
        raise InputError(f"a torso must return features of shape [T, B, n], got {shapes}")
    return join(outputs)
