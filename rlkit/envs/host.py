"""Environments that run outside `jit`: their description, and the batch that a driver steps."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from rlkit.descriptions.limits import LIMITS
from rlkit.descriptions.spaces import describe_space, has_parts, map_space, parts_of
from rlkit.envs.options import EnvOptions
from rlkit.envs.redaction import hidden_in_errors, redacted
from rlkit.errors import InputError
from rlkit.hyperparameters import check_count

NO_PICTURE = (
    "this environment cannot be recorded: it has no rgb_array mode, or was built without "
    "render_mode='rgb_array'"
)

Build = Callable[[bool], Any]  # makes one environment or game, which can be drawn if it gets True
Snapshot = Mapping[str, np.ndarray]


class Step(NamedTuple):
    """One step of a `Pool`, in arrays that no environment holds.

    Attributes:
        observation: A pytree of `[B, ...]`, with floats as float32.
        reward: float32 `[B]`.
        terminated: `[B]`.
        truncated: `[B]`: cut by a time limit, and not terminated.
        first: `[B]`: `observation` begins an episode.
        final_observation: None if the pool pauses. Else each step's true successor, `[B, ...]`.
        signals: float32 `[B]` for each name that the pool watches.
        recorded_return: `[B]`: at an ending, the return that a wrapper such as
            `RecordEpisodeStatistics` reported; else NaN. None stands for all NaN.
        games: If the rows are agents: each game's episode so far, `[games]`. That is its "length",
            whether it has "ended", and the agents' mean "return", "episode_NAME" and "final_NAME".
    """

    observation: Any
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    first: np.ndarray
    final_observation: Any = None
    signals: Mapping[str, Any] = {}
    recorded_return: Any = None
    games: Mapping[str, Any] = {}

    @property
    def ended(self) -> np.ndarray:
        """For each environment or game, whether this step ended its episode."""
        return self.games["ended"] if self.games else self.terminated | self.truncated


class Pool(abc.ABC):
    """A batch of running environments that resets each one when its episode ends.

    Attributes:
        pauses: If true, the steps have the layout of a `Trajectory`: an ending that returns its
            final observation (`first` false) is followed by a padding step, which ignores its
            action, pays 0 and begins the next episode. If false, every step is real.
        signals: The keys of `info` that each `Step` reports. Set it before the first step.
        reported: The keys that the steps' `info` has held while `signals` was set.
    """

    pauses: bool = True
    signals: tuple[str, ...] = ()
    reported: frozenset[str] = frozenset()

    @abc.abstractmethod
    def reset(self) -> Any:
        """Begin an episode everywhere, and return the observations, `[B, ...]`."""

    @abc.abstractmethod
    def step(self, actions: Any) -> Step:
        """Apply `actions`, a pytree of `[B, ...]`, cast to the action space's dtype and bounds."""

    @abc.abstractmethod
    def render(self) -> np.ndarray:
        """A picture of instance 0, uint8 `[H, W, 3]`. Open the pool with `render=True`."""

    @abc.abstractmethod
    def close(self) -> None:
        """Close the environments that this pool built."""

    def hold(self, which: np.ndarray) -> None:
        """Make the next step a padding step for some instances, which have yet to take one."""
        raise InputError(f"the instances of a {type(self).__name__} cannot wait: set stagger to 0")

    def snapshot(self) -> Snapshot | None:
        """Numeric arrays from which `restore` rebuilds this moment, or None if it could not."""
        return None

    def restore(self, snapshot: Snapshot) -> bool:
        """Bring a freshly opened pool to a snapshot. After False, call `reset`."""
        return False

    def outlives_episodes(self) -> bool:
        """Whether rebuilding the pool from its snapshot would lose state, such as a count of days.

        This may build another instance, and play the present episodes again.
        """
        return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class HostEnv:
    """How to build an environment that runs on the host. cloudpickle can send it to a worker.

    Attributes:
        observation_space: Of one instance.
        action_space: Of one instance.
        opener: `(num_envs, seed, render) -> Pool`.
        source: What `make` builds it from again, with other options: a spec or a function, say.
        id: The string that `make` takes, or None for a user's own code.
        options: What `make` was given.
        num_envs: The size of a user's vector environment, which is fixed; else None.
        traits: What tells it from the user's other environments, as text by name.
        secrets: The text of its secret options, which its errors must not quote.
        render_fps: Steps in a second of the task's own time, if it says.
        in_lockstep: It is a vector environment, whose instances cannot wait for one another.
        agents: The names of a game's agents. Its spaces are those of one, and each is a row.
        goals: Its rewards for any goal, if it has `compute_reward`; else None.
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    opener: Callable[[int, int, bool], Pool]
    source: Any = None
    id: str | None = None
    options: EnvOptions = dataclasses.field(default_factory=dict)
    num_envs: int | None = None
    traits: Mapping[str, str] = dataclasses.field(default_factory=dict)
    secrets: Collection[str] = ()
    render_fps: float | None = None
    in_lockstep: bool = False
    agents: tuple[Any, ...] = ()
    goals: Any = None

    def __post_init__(self) -> None:
        describe_space(self.observation_space)
        describe_space(self.action_space)

    def open(self, num_envs: int, seed: int, render: bool = False) -> Pool:
        """Build `num_envs` instances. Instance i is seeded `seed + i` at the first reset."""
        num_envs = check_count("num_envs", num_envs)
        seed = check_count("seed", seed, at_least=0)
        self.check_size(num_envs)
        with hidden_in_errors(self.secrets):
            pool = self.opener(num_envs, seed, render)
        if self.secrets:  # the user's code may quote them in any error
            for name in ("reset", "step", "restore", "render", "close"):
                setattr(pool, name, hidden_in_errors(self.secrets)(getattr(pool, name)))
        return pool

    def check_size(self, num_envs: int) -> None:
        """Raise unless `num_envs` instances can be opened."""
        check_count("num_envs of a host environment", num_envs, at_most=LIMITS["host environments"])
        if self.num_envs not in (None, num_envs):
            raise InputError(
                f"num_envs is {num_envs}, but the vector environment has {self.num_envs} "
                f"instances and cannot be resized; pass num_envs={self.num_envs}"
            )

    def __repr__(self) -> str:
        options = "".join(f", {name}={x!r}" for name, x in redacted(self.options).items())
        return f"HostEnv({self.id or 'custom'!r}{options})"


def agents_of(env: Any) -> tuple[Any, ...]:
    """The names of a game's agents; none for any other result of `make`."""
    return env.agents if isinstance(env, HostEnv) else ()


def action_caster(space: Any, num_envs: int) -> Callable[[Any], Any]:
    """A function from a batch of actions to new arrays whose rows `space` contains."""
    if has_parts(space):
        casters = map_space(lambda part: action_caster(part, num_envs), space)
        return lambda actions: map_space(lambda _, cast, x: cast(x), space, casters, actions)
    shape = (num_envs, *space.shape)
    is_bounded = isinstance(space, spaces.Box)
    is_whole = space.dtype.kind != "f"

    def cast(actions: np.ndarray) -> np.ndarray:
        actions = np.asarray(actions)
        if actions.shape != shape:
            raise InputError(f"actions must have shape {shape}, got {actions.shape}")
        if is_whole and actions.dtype.kind == "f":
            actions = np.rint(actions)
        if is_bounded:
            # A float64 bound such as 0.1 lies inside its float32 rounding.
            actions = np.minimum(np.maximum(actions, space.low), space.high)
        return actions.astype(space.dtype)

    return cast


def action_splitter(space: spaces.Space) -> Callable[[Any], Iterable[Any]]:
    """A function from a batch of actions to its rows, in the form that an environment takes."""
    if isinstance(space, spaces.Discrete):
        return np.ndarray.tolist  # a Python int can be the key of a dict
    if not has_parts(space):
        # A Box of shape () wants an array, not a NumPy scalar.
        return iter if space.shape else functools.partial(map, np.array)
    splitters = {key: action_splitter(part) for key, part in parts_of(space).items()}
    is_dict = isinstance(space, spaces.Dict)

    def split(actions: Any) -> Iterable[Any]:
        columns = [split_part(actions[key]) for key, split_part in splitters.items()]
        rows = zip(*columns, strict=True)
        return [dict(zip(splitters, row, strict=True)) for row in rows] if is_dict else rows

    return split


def as_frame(image: Any) -> np.ndarray:
    """What an environment's `render` returned, as an image of our own."""
    if np.ndim(image) != 3:
        raise InputError(NO_PICTURE)
    return np.array(image, np.uint8)
