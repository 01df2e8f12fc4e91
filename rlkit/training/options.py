"""The options of a run, and the checks that they fit its algorithm and its environment."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import jax
import numpy as np
from gymnasium import spaces

from rlkit import envs
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.descriptions.limits import LIMITS
from rlkit.descriptions.spaces import describe_space
from rlkit.envs.check_compiled import logged_names
from rlkit.envs.masks import check_mask_is_read
from rlkit.errors import InputError, InputTypeError
from rlkit.hyperparameters import Configurable, setting, settings_of
from rlkit.networks import Model
from rlkit.training.keys import SEED
from rlkit.trajectory import Trajectory


@runtime_checkable
class Asynchronous(Protocol):
    """An algorithm whose update is one gradient, which can be applied to newer weights."""

    def gradient(self, state: LearnerState, trajectory: Trajectory) -> Any: ...

    def apply(self, state: LearnerState, gradient: Any) -> tuple[LearnerState, Any]: ...


class _Default:
    def __repr__(self) -> str:
        return "default"


# An argument that was left out. A resumed run then keeps its saved value, which None would clear.
DEFAULT: Any = _Default()


class Plan(NamedTuple):
    """The options that shape a run's compiled programs."""

    num_envs: int
    rollout_length: int
    workers: int
    asynchronous: bool
    signals: tuple[str, ...] = ()
    stagger: int = 0

    @property
    def delays(self) -> np.ndarray | None:
        """The padding steps before each environment's first episode, `[num_envs]`."""
        delays = np.arange(self.num_envs, dtype=np.int64) * self.stagger // self.num_envs
        return delays.astype(np.int32) if self.stagger else None

    @property
    def steps_per_update(self) -> int:
        return self.num_envs * self.rollout_length

    def updates_for(self, steps: int) -> int:
        return -(-steps // self.steps_per_update)


class Options(Configurable):
    """The arguments of `train` that are plain data. A saved run keeps them."""

    steps: int = setting(at_least=1, at_most=LIMITS["steps"], help="environment steps, such as 1e6")
    seed: int = setting(default=0, at_least=0, below=SEED.bounds["below"], help=SEED.help)
    num_envs: int = setting(
        default=16, at_least=1, help="environments, over all workers and devices"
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
    checkpoint_every: int | None = setting(
        default=None, at_least=1, help="steps between checkpoints; none for one a minute"
    )
    save_buffer: bool = setting(
        default=True, help="keep the replay buffer in checkpoints, as an exact resume needs"
    )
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
    tensorboard: bool = setting(default=False, help="also log to TensorBoard")

    def check(self) -> None:
        vars(self)["signals"] = signal_names(self.signals)

    @property
    def plan(self) -> Plan:
        """What is static, once the options are `fitted`."""
        return Plan(*(getattr(self, name) for name in Plan._fields))

    @property
    def updates(self) -> int:
        """How many the run makes in all, once the options are `fitted`."""
        return self.plan.updates_for(self.steps)

    def fitted(self, algo: Algorithm, env: Any) -> Self:
        """These options with what the algorithm and the environment decide; raises at a misfit."""
        check_fit(algo, env)
        num_envs, workers, asynchronous = self.num_envs, self.workers, self.asynchronous
        signals = signal_names([*self.signals, *algo.required_signals])
        if asynchronous and not isinstance(algo, Asynchronous):
            raise InputError(
                f"{type(algo).__name__} cannot run asynchronously: its update is not one gradient "
                "that can be applied to newer weights. Use A3C, or workers without asynchronous"
            )
        if workers > num_envs:
            raise InputError(
                f"workers is {workers}, but each needs an environment and num_envs is {num_envs}"
            )
        if envs.is_compiled(env):
            envs.check_structure(env)
            workers = workers if asynchronous else 1  # one program already steps every environment
            check_divides(num_envs, workers, "asynchronous workers")
            if signals:
                check_signals(signals, logged_names(env))
        else:
            env.check_size(num_envs)
            if env.num_envs is not None and (workers > 1 or asynchronous):
                raise InputError(
                    "workers build environments of their own, so they cannot share a vector "
                    "environment; pass an id, or a function that returns one gymnasium.Env"
                )
            if self.stagger and env.in_lockstep:
                raise InputError(
                    "stagger makes some environments wait, and a vector environment steps all of "
                    "them at once; set it to 0, or pass a function that returns one gymnasium.Env"
                )
        length = self.rollout_length or algo.default_rollout_length(num_envs)
        return self.replace(rollout_length=length, workers=workers, signals=signals)


def signal_names(signals: Any) -> tuple[str, ...]:
    """The names once each, in order. One name may stand alone."""
    names = (
        [signals]
        if isinstance(signals, str) or not isinstance(signals, Iterable)
        else list(signals)
    )
    if not all(isinstance(name, str) and name for name in names):
        raise InputTypeError(f"signals must be names, such as ('cost',), got {signals!r}")
    return tuple(sorted(set(names)))


def check_signals(signals: Iterable[str], reported: Collection[str]) -> None:
    """Raise for a signal that the environment never reported, since it may be misspelt."""
    missing = sorted(set(signals) - set(reported))
    if missing:
        raise InputError(
            f"the environment has not reported the signal {missing[0]!r}; the keys that it has "
            f"reported are {sorted(map(str, reported))}. If the signal is rare, report it as 0 at "
            "the other steps"
        )


def check_divides(num_envs: int, count: int, what: str) -> None:
    """Raise, with the nearest numbers that work, unless `count` divides `num_envs`."""
    if rest := num_envs % count:
        nearest = [n for n in (num_envs - rest, num_envs - rest + count) if n]
        raise InputError(
            f"num_envs is {num_envs}, which {count} {what} do not divide; "
            f"the nearest that works is {' or '.join(map(str, nearest))}"
        )


def check_algorithm(algo: Any) -> Algorithm:
    """`algo`, if it is one algorithm and not a batch of them."""
    if not isinstance(algo, Algorithm):
        raise InputTypeError(f"algo must be an algorithm such as rlkit.TRPO(model), got {algo!r}")
    for name, value in settings_of(algo).items():
        if isinstance(value, np.ndarray | jax.Array) and value.ndim:
            raise InputError(
                f"{name} must be one number, got shape {value.shape}; for several, use "
                "rlkit.sweep or vmap train_scan"
            )
    return algo


def make_env(algo: Algorithm, env: Any) -> Any:
    """`envs.make(env)`, once `algo` is known to be one algorithm."""
    check_algorithm(algo)
    return envs.make(env)


def check_fit(algo: Algorithm, env: Any, acting: bool = False) -> None:
    """Raise unless `algo` is one algorithm whose model fits the environment's spaces.

    For `acting` alone, an observation may lack the keys that the policy does not read.
    """
    check_algorithm(algo)
    check_mask_is_read(algo.model.observation_space, env.observation_space)
    for name in ("observation_space", "action_space"):
        ours, theirs = getattr(algo.model, name), getattr(env, name)
        if acting and name == "observation_space":
            ours = acting_space(algo.model, theirs)
        is_read = name == "observation_space"
        if outline_of_space(describe_space(ours), is_read) != outline_of_space(
            describe_space(theirs), is_read
        ):
            raise InputError(f"the model's {name} is {ours}, but the environment's is {theirs}")


def acting_space(model: Model, given: Any) -> spaces.Space:
    """The model's observation space, less the keys that `given` lacks and the policy can spare."""
    space: Any = model.observation_space
    needed = model.keys_read_by("policy")
    if needed is None or not isinstance(given, Mapping):
        return space
    return spaces.Dict(
        {key: part for key, part in space.items() if key in needed or key in set(given)}
    )


def outline_of_space(description: dict[str, Any], is_read: bool) -> Any:
    """What must agree. A policy can read a `Box` with other bounds, or of another float type."""
    if isinstance(parts := description.get("spaces"), list):
        return [outline_of_space(part, is_read) for part in parts]
    if parts is not None:
        return {key: outline_of_space(part, is_read) for key, part in parts.items()}
    if description["kind"] == "Box" and is_read:
        return description["shape"], description["dtype"] == "uint8"
    return description | {"listed": None}
