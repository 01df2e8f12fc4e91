"""The critics that an algorithm declares, and the model that whole networks make with them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gymnasium import spaces

from rlkit.errors import InputError
from rlkit.networks.actions import is_all_boxes, is_bounded
from rlkit.networks.model import Model
from rlkit.networks.network import Network, input_keys


class Critics(NamedTuple):
    """The networks with which an algorithm estimates returns. By default one values each state.

    Attributes:
        count: The size of the ensemble. With 0, the policy's logits are the action values.
        action: Each takes the action as well: a choice one-hot, and a continuous one in [-1, 1].
        of_states: Beside critics that take the action, a network "value" does without it.
        is_followed: The policy climbs or maximises their values, which only some actions allow.
            If not, a `count` of 0 means that nothing estimates returns.
        gain: A factor on the output of critics that are built from names.
    """

    count: int = 1  # type: ignore[assignment]
    action: bool = False
    of_states: bool = False
    is_followed: bool = True
    gain: float = 1.0

    @property
    def names(self) -> tuple[str, ...]:
        """What the model calls each of them."""
        if self.action:
            return tuple(f"critic_{index + 1}" for index in range(self.count))
        if self.count > 1:
            raise InputError("only critics that take the action can be more than one")
        return ("value",) * self.count

    def check_actions(self, space: spaces.Space, owner: str) -> None:
        """Raise unless these critics can value the actions of `space`."""
        if not self.is_followed:
            return
        is_box = is_all_boxes(space)
        is_discrete = isinstance(space, spaces.Discrete)
        if self.action and not is_bounded(space):
            advice = "use DQN, PQN or PPO" if is_discrete else "use PPO or TRPO"
            if is_box:
                advice = f"declare them, or {advice}"
            raise InputError(
                f"{owner} needs a Box of actions with finite bounds, got {space}: {advice}"
            )
        if self.count == 0 and not is_discrete:
            others = "SAC, TD3 or PPO" if is_box else "PPO or TRPO"
            raise InputError(f"{owner} needs Discrete actions, got {space}: use {others}")


def assemble(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    critics: Critics,
    modules: Mapping[str, Any],
    policy_inputs: Any = None,
    value_inputs: Any = None,
    **options: Any,
) -> Model:
    """A model of the `modules` "policy", "critic", and perhaps "shared" or "value".

    The `options` are more `networks`, and those of `Model`.
    """
    policy_inputs = input_keys("policy_inputs", policy_inputs)
    value_inputs = input_keys("value_inputs", value_inputs)
    others = options.pop("networks", None) or {}
    for name in ("shared", "policy", *critics.names):
        if name in others:
            raise InputError(f"networks cannot hold {name!r}, which is an argument of its own")

    if modules.get("shared") is None:
        networks = {"policy": Network(modules["policy"], policy_inputs)}
        critic = Network(modules["critic"], value_inputs, action=critics.action)
    elif policy_inputs == value_inputs:
        networks = {
            "shared": Network(modules["shared"], policy_inputs),
            "policy": Network(modules["policy"], torso=True),
        }
        critic = Network(modules["critic"], torso=True)
    else:
        raise InputError("with a shared torso, policy_inputs and value_inputs must be the same")
    networks |= dict.fromkeys(critics.names, critic)
    if critics.of_states:
        networks["value"] = Network(modules["value"], value_inputs)
    is_own_critic = critics.is_followed and not critics.count
    ensemble = ["policy"] if is_own_critic else critics.names
    return Model(observation_space, action_space, networks | others, ensemble=ensemble, **options)


def ActorCritic(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    policy: Any,
    value: Any,
    *,
    shared: Any = None,
    **options: Any,
) -> Model:
    """A model of your own whole policy and critic. `actor_critic` builds one from names.

    Each network is a sequence module or a feed-forward module on `[T, B, ...]`.

    Args:
        observation_space: Of one environment.
        action_space: Of one environment.
        policy: Encoded observations -> a distribution over raw actions.
        value: Encoded observations -> `[T, B]` or `[T, B, 1]`, or `[T, B, actions]` for Q.
        shared: A torso whose output both networks read in place of the observations.
        **options: The `ModelSettings` from `features` on.
    """
    modules = {"policy": policy, "critic": value, "shared": shared}
    return assemble(observation_space, action_space, Critics(), modules, **options)


def QModel(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    policy: Any,
    critic: Any = None,
    **options: Any,
) -> Model:
    """A model of your own whole networks, for an algorithm that learns action values.

    Args:
        observation_space: Of one environment.
        action_space: `Discrete`, or a bounded `Box`, onto which [-1, 1] is mapped.
        policy: Encoded observations -> a distribution. For `Discrete` actions it is a
            `Categorical` whose logits are the action values.
        critic: For a `Box`: (encoded observations, actions in [-1, 1]) -> `[T, B]` or
            `[T, B, 1]`. The model has two of it, "critic_1" and "critic_2".
        **options: The `ModelSettings` from `features` on.
    """
    is_box = is_all_boxes(action_space)
    critics = Critics(2, action=True) if is_box else Critics(0)
    critics.check_actions(action_space, "QModel")
    if is_box == (critic is None):
        raise InputError("Box actions need a critic, and for Discrete ones the policy is that")
    modules = {"policy": policy, "critic": critic}
    return assemble(observation_space, action_space, critics, modules, **options)
