"""A model from a few names and numbers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from gymnasium import spaces

from rlkit.descriptions.limits import LIMITS
from rlkit.descriptions.spaces import space_leaves
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.hyperparameters import check_count, check_flag, check_number
from rlkit.networks import actions
from rlkit.networks.assembly import Critics, assemble
from rlkit.networks.containers import (
    Recurrent,
    RecurrentCritic,
    Sequential,
    initial_carry_of,
    is_cell,
)
from rlkit.networks.heads import named_head
from rlkit.networks.layers import Activation, Gain, Linear, join
from rlkit.networks.model import Model
from rlkit.networks.network import Network, input_keys
from rlkit.networks.nnx_adapter import as_linen
from rlkit.networks.torsos import layer_sizes, named_torso, options_of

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
    options = {name: value for name, value in settings.items() if name not in MODEL_SETTINGS}
    recipe = _normal_form(observation_space, MODEL_SETTINGS | dict(settings))
    critics = _counted(critics, recipe["critics"])
    if critics != Critics():
        _check_fit_for_action_values(recipe, critics)

    head = recipe["head"]
    if isinstance(head, str | None):
        head = named_head(head, action_space, recipe["head_scale"], recipe["initial_log_std"])
    outputs = actions.choice_count(action_space) if recipe["estimate_q"] else 1
    value_head = Linear(outputs or 1, 1.0)
    options = {name: recipe[name] for name in ("hidden", "activation")} | options
    torso = _torso(recipe["network"], _for_policy(options))
    modules: dict[str, Any] = {"policy": Sequential([*torso, head]), "critic": value_head}
    if critics.count and recipe["value_network"] == "shared":
        _refuse_critic_options(options)
        modules |= {"shared": Sequential(torso), "policy": head}
    elif critics.count:
        choice = _critic_torso(recipe)
        modules["critic"] = _critic(choice, _for_critic(options), critics, value_head)
        if critics.of_states:
            modules["value"] = _critic(
                choice, _for_critic(options), critics._replace(action=False), value_head
            )
    else:
        _refuse_critic_options(options)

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


def with_critic_options(settings: Mapping[str, Any], **defaults: Any) -> dict[str, Any]:
    """A model's settings, with `defaults` for the options that its critics' torso takes."""
    taken = options_of(_critic_torso(settings))
    own = {_CRITICS_OWN + name: value for name, value in defaults.items() if name in taken}
    return own | dict(settings)


def check_all_read(model: Model, given: Mapping[str, Any]) -> None:
    """Raise for an argument that was `given` to build `model`, and that no network of it reads."""
    unread = _unread_settings(model)
    for name, value in given.items():
        if name in unread and value and value != MODEL_SETTINGS[name]:
            raise InputError(f"{name} would have no effect: {unread[name]}")


def _unread_settings(model: Model) -> dict[str, str]:
    """The settings that no network of a model reads, each with the reason."""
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
    if not model.critic_networks:
        unread |= dict.fromkeys(["value_network", "value_inputs"], "there is no separate critic")
    return unread


def _normal_form(space: spaces.Space, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings, checked, each in the one form that a saved run holds."""
    recipe = dict(settings)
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


def _check_fit_for_action_values(recipe: dict[str, Any], critics: Critics) -> None:
    refused: dict[str, Any] = {"estimate_q": True}
    if critics.action:
        refused |= {"scale_actions": False, "value_network": "shared"}
    for name, value in refused.items():
        if recipe[name] == value:
            raise InputError(f"a model of action values cannot have {name}={value!r}: omit it")


def _counted(critics: Critics, count: int | None) -> Critics:
    if count is None:
        return critics
    if not critics.action:
        raise InputError("critics counts those that take the action, and this model has none")
    return critics._replace(count=check_count("critics", count, at_most=LIMITS["layers"]))


def _for_policy(options: dict[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in options.items() if not name.startswith(_CRITICS_OWN)}


def _for_critic(options: dict[str, Any]) -> dict[str, Any]:
    own = {name: x for name, x in options.items() if name.startswith(_CRITICS_OWN)}
    merged = _for_policy(options) | {name.removeprefix(_CRITICS_OWN): x for name, x in own.items()}
    return merged | {"hidden": layer_sizes("value_hidden", merged["hidden"])}


def _refuse_critic_options(options: dict[str, Any]) -> None:
    own = options.keys() - _for_policy(options).keys()
    if own:
        raise InputError(f"{min(own)} would have no effect: no critic has a torso of its own")


def _critic_torso(settings: Mapping[str, Any]) -> Any:
    """The name or the module that the settings choose for it."""
    choice = settings.get("value_network", "copy")
    return settings.get("network", "mlp") if choice == "copy" else choice


def _critic(choice: Any, options: dict[str, Any], critics: Critics, head: Linear) -> Any:
    """A torso and the head. After a recurrent torso, the action joins in one more layer."""
    torso = _torso(choice, options)
    is_recurrent = jax.tree.leaves(jax.eval_shape(lambda: initial_carry_of(torso[0], 1)))
    ending = [head] if critics.gain == 1 else [head, Gain(critics.gain)]
    if not (critics.action and is_recurrent):
        return Sequential([*torso, *ending])
    last_layer = _torso("mlp", options | {"hidden": options["hidden"][-1:]})
    return RecurrentCritic(Sequential(torso), Sequential([*last_layer, *ending]))


def _torso(choice: Any, options: dict[str, Any]) -> list[Any]:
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
