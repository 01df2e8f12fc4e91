"""A Gymnasium environment's wrappers, and whether they leave the task's own return to be seen."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rlkit.errors import InputError

_ALTER_REWARDS = ("RewardWrapper", "VectorRewardWrapper", "NormalizeReward")
_RECORD = ("RecordEpisodeStatistics", "Monitor")
_WRAPPERS = (gymnasium.Wrapper, gymnasium.vector.VectorWrapper)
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
    while isinstance(layers[-1], _WRAPPERS):
        layers.append(layers[-1].env)
    return layers


def is_a(env: Any, *names: str, package: str = "") -> bool:
    """Whether the class of `env`, or a base, is from `package` and has one of `names`, if any.

    Names need no import, and single, vector and Stable-Baselines3's wrappers share them.
    """
    bases = [base for base in type(env).__mro__ if base.__module__.startswith(package)]
    return any(not names or base.__name__ in names for base in bases)


def method_of(env: Any, name: str) -> Callable[..., Any] | None:
    """The method of an environment, or of its outermost wrapper that has one; else None."""
    methods = (getattr(layer, name, None) for layer in layers_of(env))
    return next(filter(callable, methods), None)


def only_watches(layer: Any) -> bool:
    """Whether `layer` is a wrapper that changes nothing, such as a recorder of statistics."""
    return is_a(layer, *_RECORD, "PassiveEnvChecker", "OrderEnforcing")


def find_recorder(layers: Sequence[Any]) -> Recorder:
    """The innermost recorder among `layers`, which run from the outside in."""
    keys = [vars(layer)["_stats_key"] for layer in layers if "_stats_key" in vars(layer)]
    alters_rewards = any(is_a(layer, *_ALTER_REWARDS) for layer in layers)
    return Recorder(keys[-1] if keys else "episode", alters_rewards)


def can_replay(layers: Sequence[Any]) -> bool:
    """False for ale-py's emulator, which has a generator of its own, and for running statistics."""
    return not any(is_a(x, package="ale_py") or is_a(x, "NormalizeReward") for x in layers)


def is_envpool(core: Any) -> bool:
    """Whether a vector environment without its wrappers is EnvPool's."""
    return hasattr(core, "all_env_ids")


def check_layers(layers: Sequence[Any]) -> None:
    """Raise if a wrapper or an option would make the returns or the saved policy wrong."""
    for layer in layers:
        name = type(layer).__name__
        if is_a(layer, "NormalizeObservation") and getattr(layer, "update_running_mean", True):
            raise InputError(
                f"the wrapper {name} has statistics that are not saved, so an evaluation or an "
                "export would give the policy other numbers: remove it, since "
                "normalize_observations=True, the default of rlkit's models, does the same"
            )
        if is_a(layer, "EpisodicLifeEnv"):
            raise InputError(
                f"the wrapper {name} {_ENDS_LIVES}, so the returns would not be the game's "
                "score: remove it"
            )
        for option, value in options_of(layer).items():
            if option in _OPTIONS and value:
                where = " to gymnasium.make_vec" if name == "AtariVectorEnv" else ""
                raise InputError(
                    f"the returns would not be the game's score, since the option {option} "
                    f"{_OPTIONS[option]}: pass {option}=False{where}"
                )
    _check_rewards_are_recorded(layers)


def _check_rewards_are_recorded(layers: Sequence[Any]) -> None:
    """Raise unless a recorder sees the rewards before they are altered, and sees every ending."""
    altering = [place for place, layer in enumerate(layers) if is_a(layer, *_ALTER_REWARDS)]
    if not altering:
        return
    recording = [place for place, layer in enumerate(layers) if is_a(layer, *_RECORD)]
    innermost = max(recording, default=-1)
    if innermost < altering[-1]:
        name = type(layers[altering[-1]]).__name__
        raise InputError(
            f"the wrapper {name} alters the rewards, so the returns would not be the task's own: "
            f"write {name}(RecordEpisodeStatistics(env), ...), or use the algorithm's "
            "scale_rewards or reward_clip in its place. If the altered reward is the task's, "
            "compute it in the step of a gymnasium.Wrapper"
        )
    if _time_limit(layers[:innermost]) < _time_limit(layers[innermost:]):
        raise InputError(MISSED_ENDING)


def _time_limit(layers: Sequence[Any]) -> float:
    """The shortest time limit among `layers`. Gymnasium's wrapper has no public name for it."""
    limits = [layer for layer in layers if isinstance(layer, gymnasium.wrappers.TimeLimit)]
    return min((limit._max_episode_steps for limit in limits), default=np.inf)  # noqa: SLF001


def options_of(layer: Any) -> Mapping[str, Any]:
    """What EnvPool's or ale-py's vector environment, or `AtariPreprocessing`, was built with."""
    if isinstance(layer, gymnasium.wrappers.AtariPreprocessing):
        return {"terminal_on_life_loss": layer.terminal_on_life_loss}
    if isinstance(layer, _WRAPPERS):
        return {}
    if is_envpool(layer):
        return layer.config
    if type(layer).__name__ == "AtariVectorEnv":  # only `make_vec` keeps what it was built with
        return {"reward_clipping": True, **(layer.spec.kwargs if layer.spec else {})}
    return {}
