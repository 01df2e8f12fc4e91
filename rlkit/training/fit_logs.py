"""Checks that an algorithm can learn from a dataset, alone or beside an environment."""

from typing import Any

from rlkit.algorithms import ALGORITHMS, Algorithm, OffPolicyAlgorithm
from rlkit.algorithms.common.validation import refuse_idle
from rlkit.errors import InputError, InputTypeError
from rlkit.hyperparameters import settings_of
from rlkit.logs import Dataset
from rlkit.logs.spaces import holds
from rlkit.training.fit import check_observations
from rlkit.training.meanings import check_words_are_ordered
from rlkit.training.options import OPTIONS, Options


def check_logs(algo: Algorithm, data: Dataset, options: Options) -> None:
    """Raise unless the algorithm can learn from this dataset alone, with these options."""
    if not algo.learns_from_logs:
        names = ", ".join(name for name, kind in ALGORITHMS.items() if kind.learns_from_logs)
        raise InputError(
            f"{type(algo).__name__} must try actions out, which logs do not allow: use {names}"
        )
    _check_usable(algo, data)
    for name in ("stagger", "workers", "asynchronous", "signals"):
        if getattr(options, name) != OPTIONS[name].default:
            raise InputError(f"{name} has no effect on logs, from which nothing is collected")
    if options.stop_at is not None and not options.evaluate_every:
        raise InputError("on logs, stop_at needs evaluate_every and evaluate_env")
    for name in {"learning_starts", "replay_ratio"} & settings_of(algo).keys():
        refuse_idle(algo, name, "on logs")


def check_demonstrations(algo: Algorithm, env: Any, data: Any) -> None:
    """Raise unless the algorithm can replay this dataset beside its own experience."""
    if not isinstance(data, Dataset):
        raise InputTypeError(f"demonstrations must be a rlkit.Dataset, got {data!r:.200}")
    if isinstance(env, Dataset):
        raise InputError("demonstrations are replayed beside an environment, and this run has none")
    if not isinstance(algo, OffPolicyAlgorithm):
        raise InputError(
            f"{type(algo).__name__} replays nothing, so it takes no demonstrations: start from "
            "rlkit.clone, or use SAC, TD3 or DQN"
        )
    check_words_are_ordered(data.description)
    _check_usable(algo, data)


def _check_usable(algo: Algorithm, data: Dataset) -> None:
    """Raise unless the logs fit the model, and hold all that its losses read."""
    model = algo.model
    check_observations(model, data.observation_space, acting=False)
    if not holds(model.action_space, data.action_space):
        raise InputError(
            f"the model's action_space is {model.action_space}, but that of the logs is "
            f"{data.action_space}: give the dataset the model's, as action_space"
        )
    if isinstance(algo, OffPolicyAlgorithm):
        data.check_outcomes()
