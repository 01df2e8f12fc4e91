"""A Gymnasium environment's wrappers, and whether they leave the task's own return to be seen."""

import collections
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np

from rlkit.descriptions.values import is_key
from rlkit.envs.redaction import fields_of
from rlkit.errors import InputError

# Classes go by their names, which single and vector wrappers and Stable-Baselines3's share.
_ALTER_REWARDS = {"RewardWrapper", "VectorRewardWrapper", "NormalizeReward"}
_RECORD = {"RecordEpisodeStatistics", "Monitor"}
_ONLY_WATCH = {*_RECORD, "PassiveEnvChecker", "OrderEnforcing"}
# The options of ale-py's vector environment and of EnvPool, which no wrapper shows.
_CLIPS = "clips the rewards, which the algorithm's own reward_clip=1 does without harm"
_ENDS_LIVES = "ends an episode with each life"
_OPTIONS = {
    "reward_clipping": _CLIPS,
    "reward_clip": _CLIPS,
    "episodic_life": _ENDS_LIVES,
    "life_loss_info": _ENDS_LIVES,
    "terminal_on_life_loss": _ENDS_LIVES,
}
MISSED_ENDING = (
    "a wrapper outside RecordEpisodeStatistics ends episodes, whose own return is then lost: put "
    "the time limit, or whatever ends episodes, inside the recorder"
)


class Recorder(NamedTuple):
    """Where an environment reports the return of a finished episode.

    Attributes:
        key: The key of `info` that holds the record.
        is_needed: A wrapper alters the rewards, so their sum is not the task's return.
    """

    key: str = "episode"
    is_needed: bool = False


def layers_of(env: Any) -> list[Any]:
    """The wrappers of a single or a vector environment from the outside in, and then its core."""
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        layers.append(layers[-1].env)
    return layers


def _is_a(layer: Any, names: set[str]) -> bool:
    return any(kind.__name__ in names for kind in type(layer).__mro__)


def find_recorder(layers: Sequence[Any]) -> Recorder:
    """The innermost recorder among `layers`, which run from the outside in."""
    keys = [layer._stats_key for layer in layers if "_stats_key" in vars(layer)]
    alters_rewards = any(_is_a(layer, _ALTER_REWARDS) for layer in layers)
    return Recorder(keys[-1] if keys else "episode", alters_rewards)


def has_running_statistics(layers: Sequence[Any]) -> bool:
    """Whether the rewards depend on earlier episodes, which a snapshot does not hold."""
    return any(_is_a(layer, {"NormalizeReward"}) for layer in layers)


def plain_state(env: gymnasium.Env) -> list[Any]:
    """The numbers, text, arrays and generators that `env` holds, in a form that `==` compares.

    A wrapper that only watches, such as a recorder of statistics, is left out.
    """
    layers = [layer for layer in layers_of(env) if not _is_a(layer, _ONLY_WATCH)]
    return [{name: _plain(value) for name, value in vars(layer).items()} for layer in layers]


def _plain(value: Any, parents: tuple[int, ...] = ()) -> Any:
    """The plain data in `value`, with None for any other object."""
    if id(value) in parents:
        return None
    parents = (*parents, id(value))
    if isinstance(value, np.random.Generator):
        value = value.bit_generator.state
    elif isinstance(value, np.random.RandomState):
        value = value.get_state(legacy=False)
    elif isinstance(value, random.Random):
        value = value.getstate()
    elif isinstance(value, np.ndarray | jax.Array):
        value = np.asarray(jax.random.key_data(value) if is_key(value) else value)
        return _plain(value.tolist(), parents) if value.dtype == object else value.tobytes()
    fields = fields_of(value)
    if fields is not None:
        value = list(fields.items())
    if isinstance(value, list | tuple | collections.deque | set | frozenset):
        parts = [_plain(part, parents) for part in value]
        return parts if isinstance(value, Sequence) else sorted(parts, key=repr)
    return repr(value) if isinstance(value, int | float | str | bytes | np.generic) else None


def check_layers(layers: Sequence[Any]) -> None:
    """Raise if a wrapper or an option would make the returns or the saved policy wrong."""
    for layer in layers:
        name = type(layer).__name__
        if _is_a(layer, {"NormalizeObservation"}) and getattr(layer, "update_running_mean", True):
            raise InputError(
                f"the wrapper {name} has statistics that are not saved, so an evaluation or an "
                "export would give the policy other numbers: remove it, since "
                "normalize_observations=True, the default of rlkit's models, does the same"
            )
        if _is_a(layer, {"EpisodicLifeEnv"}):
            raise InputError(
                f"the wrapper {name} {_ENDS_LIVES}, so the returns would not be the game's "
                "score: remove it"
            )
        _check_options(name, options_of(layer))
    _check_rewards_are_recorded(layers)


def _check_options(owner: str, options: Mapping[str, Any]) -> None:
    for name, effect in _OPTIONS.items():
        if options.get(name):
            where = " to gymnasium.make_vec" if owner == "AtariVectorEnv" else ""
            raise InputError(
                f"the returns would not be the game's score, since the option {name} {effect}: "
                f"pass {name}=False{where}"
            )


def _check_rewards_are_recorded(layers: Sequence[Any]) -> None:
    altering = [place for place, layer in enumerate(layers) if _is_a(layer, _ALTER_REWARDS)]
    if not altering:
        return
    recording = [place for place, layer in enumerate(layers) if _is_a(layer, _RECORD)]
    if not recording or recording[-1] < altering[-1]:
        name = type(layers[altering[-1]]).__name__
        raise InputError(
            f"the wrapper {name} alters the rewards, so the returns would not be the task's own: "
            f"write {name}(RecordEpisodeStatistics(env), ...), or use the algorithm's "
            "scale_rewards or reward_clip in its place. If the altered reward is the task's, "
            "compute it in the step of a gymnasium.Wrapper"
        )
    outer_limits = _time_limits(layers[: recording[-1]])
    inner_limits = _time_limits(layers[recording[-1] :])
    if min(outer_limits) < min(inner_limits):
        raise InputError(MISSED_ENDING)


def _time_limits(layers: Sequence[Any]) -> list[float]:
    limits = [x._max_episode_steps for x in layers if isinstance(x, gymnasium.wrappers.TimeLimit)]
    return [float("inf"), *limits]


def options_of(layer: Any) -> Mapping[str, Any]:
    """What EnvPool's or ale-py's vector environment, or `AtariPreprocessing`, was built with."""
    if isinstance(layer, gymnasium.wrappers.AtariPreprocessing):
        return {"terminal_on_life_loss": layer.terminal_on_life_loss}
    if isinstance(layer, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        return {}
    if hasattr(layer, "all_env_ids"):
        return layer.config
    if type(layer).__name__ == "AtariVectorEnv":  # only `make_vec` keeps what it was built with
        return {"reward_clipping": True, **(layer.spec.kwargs if layer.spec else {})}
    return {}
