"""A pool over single Gymnasium environments, which can be restored in mid-episode."""

import collections
import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np

from rlkit.descriptions.spaces import map_space
from rlkit.envs.boundary import Info, Observations, as_number, reset_env, step_single
from rlkit.envs.host import (
    NO_PICTURE,
    Build,
    Pool,
    Snapshot,
    Step,
    action_caster,
    action_splitter,
    as_frame,
)
from rlkit.envs.layers import MISSED_ENDING, can_replay, find_recorder, layers_of
from rlkit.envs.masks import LATE_MASK, MASK
from rlkit.envs.state import plain_state
from rlkit.errors import InputError
from rlkit.pytrees import take

# The log keeps the latest actions. An episode that outlasts it cannot be restored.
_LOG_BYTES = 2**25
_FEWEST_LOGGED_STEPS = 1_000
_MOST_LOGGED_STEPS = 100_000

_EVERY_ROW = slice(0, None)


class _Instance:
    """One environment, and how far it is in its episode.

    Attributes:
        from_seed: The episode is the first, which began from a seed.
        origin: The state of its generator before a later episode began.
        length: The number of steps in the episode so far.
        paused: The episode has ended, and the next step is a padding step.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        self.env = env
        self.core = env.unwrapped

    def begin(self, seed: int | None = None) -> Any:
        """Begin an episode, and return its first observation."""
        self.from_seed = seed is not None
        self.origin = None if self.from_seed else self.generator_state()
        self.length = 0
        self.paused = False
        observation, _ = reset_env(self.env, seed=seed) if self.from_seed else reset_env(self.env)
        return observation

    def generator_state(self) -> list[int] | None:
        """The state as six 64-bit words; None unless the generator is NumPy's usual PCG64."""
        generator = getattr(self.core.np_random, "bit_generator", None)
        if not isinstance(generator, np.random.PCG64):
            return None
        state = generator.state
        position = divmod(state["state"]["state"], 2**64)
        increment = divmod(state["state"]["inc"], 2**64)
        return [*position, *increment, state["has_uint32"], state["uinteger"]]

    def begin_again(self, seed: int, from_seed: bool, origin: np.ndarray) -> Any:
        """Begin a saved episode as it began then, and return its first observation."""
        observation = self.begin(seed)
        if from_seed or self.generator_state() is None:
            return observation
        high, low, increment_high, increment_low, has_spare, spare = origin.tolist()
        self.core.np_random.bit_generator.state = {
            "bit_generator": "PCG64",
            "state": {"state": high << 64 | low, "inc": increment_high << 64 | increment_low},
            "has_uint32": has_spare,
            "uinteger": spare,
        }
        return self.begin()


class SinglePool(Pool):
    """Steps its environments in a plain loop. Only a truncation is followed by a padding step.

    A simulator cannot be copied reliably, so a snapshot holds each generator's state from before
    its last reset and the actions since then, and `restore` plays those episodes again.

    Args:
        refuses_masks: A mask in a step's `info` is an error, since nothing would obey it.
    """

    def __init__(
        self, build: Build, num_envs: int, seed: int, render: bool, refuses_masks: bool = False
    ) -> None:
        with contextlib.ExitStack() as stack:
            self.envs: list[Any] = []
            for index in range(num_envs):
                self.envs.append(build(render and index == 0))
                stack.callback(self.envs[-1].close)
            first = self.envs[0]
            if len({id(env.unwrapped) for env in self.envs}) < num_envs:
                raise InputError("the function must build a new environment at every call")
            if render and first.render_mode != "rgb_array":
                raise InputError(NO_PICTURE)
            self._closing = stack.pop_all()
        self._instances = list(map(_Instance, self.envs))
        self._build = build
        self._seed = seed
        self._rendered = render
        self._restorable = can_replay(layers_of(first)) and not render
        self._refuses_masks = refuses_masks
        self._recorder = find_recorder(layers_of(first))
        self._batch = Observations(first.observation_space)
        self._action_rows = action_splitter(first.action_space)
        self._cast = action_caster(first.action_space, num_envs)
        zeros = map_space(lambda x: np.zeros((num_envs, *x.shape), x.dtype), first.action_space)
        self._no_actions = jax.tree.leaves(zeros)
        self._action_structure: Any = jax.tree.structure(zeros)
        fitting = _LOG_BYTES // sum(part.nbytes for part in self._no_actions)
        self._longest = min(max(fitting, _FEWEST_LOGGED_STEPS), _MOST_LOGGED_STEPS)
        self._log: collections.deque[tuple[Any, ...]] = collections.deque(maxlen=self._longest)
        self._no_returns = np.full(num_envs, np.nan, np.float32)  # a copy is quicker than a fill
        self._held: set[int] = set()
        self._observation: Any = None

    def _observe(self, observations: Iterable[Any]) -> Any:
        """Make one observation of each instance the present batch, and return that."""
        self._batch.begin(len(self.envs))
        for index, observation in enumerate(observations):
            self._batch.put(index, observation)
        self._observation = self._batch.finish()
        return self._observation

    def reset(self) -> Any:
        self._held = set()
        is_first = self._observation is None
        seeded = enumerate(self._instances, self._seed)
        return self._observe(x.begin(seed if is_first else None) for seed, x in seeded)

    def hold(self, which: np.ndarray) -> None:
        self._held = set(np.flatnonzero(which).tolist())

    def step(self, actions: Any) -> Step:
        if self._observation is None:
            raise RuntimeError("call reset or restore before step")
        actions = self._cast(actions)
        # The log has copies, since an environment may write to its action. The garbage collector
        # stops following a tuple of arrays, but not a list.
        parts = self._action_structure.flatten_up_to(actions)
        self._log.append(tuple(map(np.ndarray.copy, parts)))
        size = len(self.envs)
        batch = self._batch
        step = Step(
            observation=batch.begin(size),
            reward=np.zeros(size, np.float32),
            terminated=np.zeros(size, bool),
            truncated=np.zeros(size, bool),
            first=np.zeros(size, bool),
            signals={name: np.zeros(size, np.float32) for name in self.signals},
            recorded_return=self._no_returns.copy(),
        )
        for index, action in enumerate(self._action_rows(actions)):
            batch.put(index, self._step_instance(index, action, step))
        self._observation = batch.finish()
        self._held.clear()
        return step

    def _step_instance(self, index: int, action: Any, step: Step) -> Any:
        """Step one instance, write its row of `step`, and return its observation."""
        instance = self._instances[index]
        if index in self._held:
            step.first[index] = True
            return take(self._observation, index)
        if instance.paused:
            step.first[index] = True
            return instance.begin()
        observation, reward, terminated, truncated, info = step_single(instance.env, action)
        step.reward[index] = reward
        instance.length += 1
        if self._refuses_masks and MASK in info:
            raise InputError(LATE_MASK)
        if step.signals:
            self.reported = self.reported.union(info)
            for name in step.signals.keys() & info.keys():
                step.signals[name][index] = as_number(f"the signal {name!r}", info[name])
        if not (terminated or truncated):
            return observation
        step.terminated[index] = terminated
        step.truncated[index] = not terminated
        step.recorded_return[index] = self._recorded_return(info)
        if terminated and not self._rendered:  # else the last frame is yet to be drawn
            step.first[index] = True
            return instance.begin()
        instance.paused = True
        return observation

    def _recorded_return(self, info: Info) -> float:
        """The return that a wrapper has recorded at an episode's end, or NaN."""
        record = info.get(self._recorder.key)
        if isinstance(record, Mapping) and "r" in record:
            return as_number("the recorded return", record["r"])
        if self._recorder.is_needed:
            raise InputError(MISSED_ENDING)
        return np.nan

    def render(self) -> np.ndarray:
        return as_frame(self.envs[0].render())

    def close(self) -> None:
        self._closing.close()

    def snapshot(self, rows: slice = _EVERY_ROW) -> Snapshot | None:
        """With `rows`, the snapshot of a pool that has only those instances."""
        if not self._restorable or self._observation is None:
            return None
        instances = self._instances[rows]
        lengths = np.array([x.length for x in instances], np.int64)
        present = [x.generator_state() for x in instances]
        origins = [x.generator_state() if x.from_seed else x.origin for x in instances]
        if lengths.max() > self._longest or None in present + origins:
            return None
        latest = list(self._log)[len(self._log) - lengths.max() :]
        logs = [
            np.stack(part, axis=1)[rows] for part in zip(self._no_actions, *latest, strict=True)
        ]
        leaves = jax.tree.leaves(self._observation)
        return {
            "seed": np.array(self._seed + rows.start, np.int64),
            "from_seed": np.array([x.from_seed for x in instances]),
            "generator_before": np.array(origins, np.uint64),
            "generator_now": np.array(present, np.uint64),
            "lengths": lengths,
            **{_log_name(index): log[_in_episode(lengths)] for index, log in enumerate(logs)},
            "paused": np.array([x.paused for x in instances]),
            **{f"observation_{index}": leaf[rows].copy() for index, leaf in enumerate(leaves)},
        }

    def restore(self, snapshot: Snapshot) -> bool:
        own_seed = self._seed
        # The snapshot may be of another pool, or a task that has strayed may refuse an action.
        with contextlib.suppress(LookupError, ValueError):
            if self._restorable and snapshot["lengths"].max() <= self._longest:
                self._replay(snapshot)
                # A second snapshot is the proof: it holds the observations, endings and generators.
                again = self.snapshot()
                if again and all(
                    np.array_equal(again[name], snapshot[name], equal_nan=True) for name in again
                ):
                    return True
        self._seed = own_seed
        self._observation = None
        return False

    def _replay(self, saved: Snapshot) -> None:
        """Play the saved episodes again. The shorter ones wait, so that all end together."""
        self._seed = int(saved["seed"])
        starts = zip(self._instances, saved["from_seed"], saved["generator_before"], strict=True)
        self._observe(
            instance.begin_again(seed, from_seed, origin)
            for seed, (instance, from_seed, origin) in enumerate(starts, self._seed)
        )
        is_played = _in_episode(saved["lengths"])
        logs = [np.repeat(x[:, None], is_played.shape[1], axis=1) for x in self._no_actions]
        for index, log in enumerate(logs):
            log[is_played] = saved[_log_name(index)]
        actions = self._action_structure.unflatten(logs)
        for time, is_waiting in enumerate(~is_played.T):
            self.hold(is_waiting)
            self.step(take(actions, np.s_[:, time]))

    def outlives_episodes(self) -> bool:
        if self.snapshot() is None:
            return False
        with contextlib.suppress(Exception):  # the user's code may raise anything
            twin = SinglePool(self._build, 1, self._seed, render=False)
            if all(twin.envs[0].unwrapped is not env.unwrapped for env in self.envs):
                with twin:
                    return not all(self._is_matched(row, twin) for row in range(len(self.envs)))
        return True

    def _is_matched(self, row: int, twin: "SinglePool") -> bool:
        """Whether a pool of one, by playing an instance's episode, gets to that one's state."""
        saved: Any = self.snapshot(slice(row, row + 1))
        return twin.restore(saved) and plain_state(twin.envs[0]) == plain_state(self.envs[row])


def _log_name(part: int) -> str:
    """What a snapshot calls the log of one part of the actions."""
    return f"actions_{part}" if part else "actions"


def _in_episode(lengths: np.ndarray) -> np.ndarray:
    """Which of the latest steps, `[B, T]`, belong to each instance's present episode.

    They begin one step before the longest episode does, so that there always is a step.
    """
    steps_to_follow = np.arange(lengths.max(), -1, -1)
    return steps_to_follow < lengths[:, None]
