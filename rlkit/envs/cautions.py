"""What makes a host environment's returns, or its observations, other than the task's own."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium

_ALTER_REWARDS = {
    "RewardWrapper",
    "VectorRewardWrapper",
    "NormalizeReward",
    "TransformReward",
    "ClipReward",
}
_RECORD = {"RecordEpisodeStatistics", "Monitor"}
# The options of ale-py's vector environment and of EnvPool, which no wrapper shows.
_OPTIONS = {
    "reward_clipping": "clips the rewards",
    "reward_clip": "clips the rewards",
    "episodic_life": "ends an episode with each life",
}


def cautions_of(env: Any) -> tuple[str, ...]:
    """A warning for each wrapper or option of `env`, single or vector, that misleads."""
    found, unrecorded = [], list[str]()
    for name, kinds in _wrappers(env):
        if "NormalizeObservation" in kinds:
            found.append(
                f"the wrapper {name} has statistics that are not saved and that restart in every "
                "evaluation, so the policy sees other numbers there: remove it, since "
                "actor_critic(normalize_observations=True) does the same and is saved"
            )
        if kinds & _RECORD:  # it sees the rewards before the wrappers around it do
            unrecorded = []
        elif kinds & _ALTER_REWARDS:
            unrecorded.append(name)
    found += [
        f"the wrapper {name} alters the rewards, so the reported returns are not the task's own: "
        "put RecordEpisodeStatistics inside it, or use scale_rewards or reward_clip in its place"
        for name in unrecorded
    ]
    options = options_of(env.unwrapped)
    found += [
        f"the option {name} {effect}, so the reported returns are not the game's score: pass "
        f"{name}=False. To learn from clipped rewards, set the algorithm's reward_clip"
        for name, effect in _OPTIONS.items()
        if options.get(name)
    ]
    return tuple(found)


def record_key(env: Any) -> str:
    """The key of `info` under which the innermost recorder reports a finished episode."""
    keys = ["episode", *(vars(layer).get("_stats_key") for layer in _layers(env))]
    return [key for key in keys if key][-1]


def needs_record(env: Any) -> bool:
    """Whether only a recorder knows the task's own returns, since a wrapper alters them."""
    kinds = set().union(*(kinds for _, kinds in _wrappers(env)))
    return bool(kinds & _RECORD and kinds & {*_ALTER_REWARDS, "EpisodicLifeEnv"})


def warn_of_no_record() -> None:
    """For an ending that the recorder did not see."""
    warnings.warn(
        "a wrapper outside RecordEpisodeStatistics ended an episode, so its reported return is "
        "not the task's own: put the time limit, or whatever ends episodes, inside the recorder",
        stacklevel=2,
    )


def _layers(env: Any) -> Iterator[Any]:
    """From the outside in; through a vector environment into its first instance."""
    while env is not None:
        yield env
        is_wrapper = isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)
        is_sync = isinstance(env, gymnasium.vector.SyncVectorEnv)
        env = env.env if is_wrapper else env.envs[0] if is_sync else None


def _wrappers(env: Any) -> Iterator[tuple[str, set[str]]]:
    """Each layer's name, and the names of its classes."""
    for layer in _layers(env):
        yield type(layer).__name__, {kind.__name__ for kind in type(layer).__mro__}
        if isinstance(layer, gymnasium.vector.AsyncVectorEnv):  # its instances are out of reach
            yield from ((name, {name}) for name in re.findall(r"<(\w+)", layer.call("__str__")[0]))


def options_of(core: Any) -> Any:
    """What a vector environment of EnvPool or ale-py was built with; nothing for any other."""
    if hasattr(core, "all_env_ids"):
        return core.config
    if type(core).__name__ == "AtariVectorEnv":  # only `make_vec` keeps what it was built with
        return {"reward_clipping": True, **(core.spec.kwargs if core.spec else {})}
    return {}
