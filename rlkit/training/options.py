"""The options of a run that are plain data, grouped by what they concern.

A field here is all that a new option needs. `train`, `sweep` and `tune` take it by name, the
command gets a flag and a config key, `run.json` keeps it, and a resumed run takes it over.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rlkit.errors import InputTypeError
from rlkit.hyperparameters import LIMITS, Configurable, describe_settings, setting, settings_of


class Rollouts(Configurable):
    """How experience is collected. These shape the compiled programs, and resuming keeps them.

    Attributes:
        agents: The rows that each environment has. The environment decides it, so it is no option.
    """

    num_envs: int = setting(
        default=16, at_least=1, help="environments or games, over all workers and devices"
    )
    rollout_length: int | None = setting(
        default=None,
        at_least=1,
        help="steps of each environment per update; none for the algorithm's",
    )
    stagger: int = setting(
        default=0,
        at_least=0,
        below=2**31,
        help="steps of one environment over which the starts are spread: an episode's length",
    )
    workers: int = setting(
        default=1, at_least=1, at_most=LIMITS["workers"], help="processes for a host environment"
    )
    asynchronous: bool = setting(default=False, help="apply each worker's gradient as it arrives")
    signals: tuple[str, ...] = setting(default=(), help="keys of the environment's info to collect")
    agents: int = 1

    def check(self) -> None:
        self.assign(signals=signal_names(self.signals))

    @property
    def length(self) -> int:
        """`rollout_length`, once a `RunSpec` is `checked`."""
        assert self.rollout_length is not None
        return self.rollout_length

    @property
    def rows(self) -> int:
        """The `B` of a trajectory."""
        return self.num_envs * self.agents

    @property
    def steps_per_update(self) -> int:
        return self.rows * self.length

    @property
    def delays(self) -> np.ndarray | None:
        """The padding steps before each environment's first episode, `[num_envs]`."""
        if not self.stagger:
            return None
        delays = np.arange(self.num_envs, dtype=np.int64) * self.stagger // self.num_envs
        return delays.astype(np.int32)

    def updates_for(self, steps: int) -> int:
        """How many updates it takes to reach `steps`."""
        return -(-steps // self.steps_per_update)


class Evaluations(Configurable):
    """How a run is scored while it trains, and when it is good enough."""

    evaluate_every: int | None = setting(
        default=None, at_least=1, help="steps between evaluations, which also keep the best policy"
    )
    evaluate_episodes: int = setting(
        default=10, at_least=1, at_most=LIMITS["episodes"], help="episodes in each such evaluation"
    )
    evaluate_exclusive: bool = setting(
        default=False,
        help="close the training environments to evaluate, and open no more than those",
    )
    stop_at: float | None = setting(
        default=None,
        help="return at which to stop: of an evaluation, or without any of the last 20 episodes",
    )


class Saving(Configurable):
    """What a run writes to its folder."""

    checkpoint_every: int | None = setting(
        default=None, at_least=1, help="steps between checkpoints; none for one a minute"
    )
    save_buffer: bool = setting(
        default=True, help="keep the replay buffer in checkpoints, as an exact resume needs"
    )
    tensorboard: bool = setting(default=False, help="also log to TensorBoard")


class Options(Saving, Evaluations, Rollouts):
    """Every option of `train` that a saved run keeps."""

    steps: int = setting(at_least=1, at_most=LIMITS["steps"], help="environment steps, such as 1e6")
    seed: int = setting(
        default=0, at_least=0, below=2**32, help="seed of the weights, the episodes and the actions"
    )

    @classmethod
    def of_record(cls, record: Mapping[str, Any]) -> "Options":
        """The options of a saved run."""
        return cls(**record["training"], agents=len(record["env"].get("agents", ())) or 1)

    @property
    def rollouts(self) -> Rollouts:
        """That group alone, so that no other option makes a program compile anew."""
        return Rollouts(**{name: getattr(self, name) for name in describe_settings(Rollouts)})

    @property
    def updates(self) -> int:
        """How many the run makes in all."""
        return self.updates_for(self.steps)


OPTIONS = {name: rule for name, rule in describe_settings(Options).items() if name != "agents"}


def options_of(group: Configurable) -> dict[str, Any]:
    """The values of the `OPTIONS` that a group has, by name."""
    return {name: value for name, value in settings_of(group).items() if name in OPTIONS}


def check_seed(seed: Any) -> int:
    """`seed` as an int that a random key holds whole."""
    return OPTIONS["seed"].check("seed", seed)


def signal_names(signals: Any) -> tuple[str, ...]:
    """The names once each, in order. One name may stand alone."""
    is_several = isinstance(signals, Iterable) and not isinstance(signals, str)
    names = list(signals) if is_several else [signals]
    if not all(isinstance(name, str) and name for name in names):
        raise InputTypeError(f"signals must be names, such as ('cost',), got {signals!r}")
    return tuple(sorted(set(names)))
