"""A pool over single Gymnasium environments, which can be restored in mid-episode."""

import collections
import contextlib
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from rlkit.envs.boundary import Observations, as_numbers, reset_env, step_single
from rlkit.envs.host import NO_PICTURE, Pool, Step, action_caster, as_frame
from rlkit.envs.layers import MISSED_ENDING, find_recorder, layers_of
from rlkit.envs.masks import LATE_MASK, MASK
from rlkit.envs.state import plain_state
from rlkit.errors import InputError

# The log keeps the latest actions. An episode that outlasts it cannot be restored.
_LOG_BYTES = 2**25
_FEWEST_LOGGED_STEPS = 1_000
_MOST_LOGGED_STEPS = 100_000

Snapshot = Mapping[str, np.ndarray]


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

    def replay(self, saved: Snapshot, index: int, actions: Iterable[Any]) -> Any:
        """Play saved episode `index` again. Returns its last observation, or None if it cannot."""
        observation = self.begin(int(saved["seed"]) + index)
        if not saved["from_seed"][index]:
            if self.generator_state() is None:
                return None
            words = saved["generator_before"][index].tolist()
            high, low, increment_high, increment_low, has_spare, spare = words
            self.core.np_random.bit_generator.state = {
                "bit_generator": "PCG64",
                "state": {"state": high << 64 | low, "inc": increment_high << 64 | increment_low},
                "has_uint32": has_spare,
                "uinteger": spare,
            }
            observation = self.begin()
        for action in actions:
            if self.paused:
                return None
            observation, _, terminated, self.paused, _ = step_single(self.env, action)
            self.length += 1
            if terminated:
                return None
        return observation


class SinglePool(Pool):
    """Steps its environments in a plain loop. Only a truncation is followed by a padding step.

    A simulator cannot be copied reliably, so a snapshot holds each generator's state from before
    its last reset and the actions since then, and `restore` plays those episodes again.

    Args:
        build: `render -> gymnasium.Env`.
        restorable: False if the environments are known to draw from other generators too.
        refuses_masks: A mask in a step's `info` is an error, since nothing would obey it.
    """

    def __init__(
        self,
        build: Callable[[bool], gymnasium.Env],
        num_envs: int,
        seed: int,
        render: bool,
        restorable: bool = True,
        refuses_masks: bool = False,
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
        self._restorable = restorable and not render
        self._refuses_masks = refuses_masks
        self._recorder = find_recorder(layers_of(first))
        self._batch = Observations(first.observation_space)
        self._action_space = first.action_space
        self._cast = action_caster(first.action_space, num_envs)
        self._no_actions = np.zeros((num_envs, *first.action_space.shape), first.action_space.dtype)
        length = np.clip(
            _LOG_BYTES // self._no_actions.nbytes, _FEWEST_LOGGED_STEPS, _MOST_LOGGED_STEPS
        )
        self._longest = int(length)
        self._log: collections.deque[np.ndarray] = collections.deque(maxlen=self._longest)
        self._no_returns = np.full(num_envs, np.nan, np.float32)  # a copy is quicker than a fill
        self._held: set[int] = set()
        self._observation: Any = None

    def _split(self, actions: np.ndarray) -> Iterable[Any]:
        """Each row of `actions`, in the form that an environment takes."""
        if isinstance(self._action_space, spaces.Discrete):
            return actions.tolist()  # a Python int can be the key of a dict
        # A Box of shape () wants an array, not a NumPy scalar.
        return map(np.array, actions) if actions.ndim == 1 else actions

    def reset(self) -> Any:
        self._batch.begin(len(self.envs))
        for index, instance in enumerate(self._instances):
            seed = self._seed + index if self._observation is None else None
            self._batch.put(index, instance.begin(seed))
        self._observation = self._batch.finish()
        return self._observation

    def hold(self, which: np.ndarray) -> None:
        self._held = set(np.flatnonzero(which).tolist())

    def step(self, actions: np.ndarray) -> Step:
        if self._observation is None:
            raise RuntimeError("call reset or restore before step")
        actions = self._cast(actions)
        self._log.append(actions.copy())  # an environment may write to its action
        size = len(actions)
        step = Step(
            observation=None,
            reward=np.zeros(size, np.float32),
            terminated=np.zeros(size, bool),
            truncated=np.zeros(size, bool),
            first=np.zeros(size, bool),
            signals={name: np.zeros(size, np.float32) for name in self.signals},
            recorded_return=self._no_returns.copy(),
        )
        self._batch.begin(size)
        for index, action in enumerate(self._split(actions)):
            self._batch.put(index, self._step_instance(index, action, step))
        self._held = set()
        self._observation = self._batch.finish()
        return step._replace(observation=self._observation)

    def _step_instance(self, index: int, action: Any, step: Step) -> Any:
        """Step one instance, write its row of `step`, and return its observation."""
        instance = self._instances[index]
        if index in self._held:
            step.first[index] = True
            return jax.tree.map(operator.itemgetter(index), self._observation)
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
                step.signals[name][index] = as_numbers(f"the signal {name!r}", info[name])[0]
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

    def _recorded_return(self, info: Mapping[str, Any]) -> float:
        """The return that a wrapper has recorded at an episode's end, or NaN."""
        record = info.get(self._recorder.key)
        if isinstance(record, Mapping) and "r" in record:
            return as_numbers("the recorded return", record["r"])[0]
        if self._recorder.is_needed:
            raise InputError(MISSED_ENDING)
        return np.nan

    def render(self) -> np.ndarray:
        return as_frame(self.envs[0].render())

    def close(self) -> None:
        self._closing.close()

    def snapshot(self) -> dict[str, np.ndarray] | None:
        if not self._restorable or self._observation is None:
            return None
        instances = self._instances
        lengths = np.array([x.length for x in instances], np.int64)
        present = [x.generator_state() for x in instances]
        origins = [x.generator_state() if x.from_seed else x.origin for x in instances]
        if lengths.max() > self._longest or None in present + origins:
            return None
        # The first row gives the shape, even if nothing is logged yet.
        log = np.array([self._no_actions, *list(self._log)[len(self._log) - lengths.max() :]])
        episodes = [log[len(log) - length :, index] for index, length in enumerate(lengths)]
        leaves = jax.tree.leaves(self._observation)
        return {
            "seed": np.array(self._seed, np.int64),
            "from_seed": np.array([x.from_seed for x in instances]),
            "generator_before": np.array(origins, np.uint64),
            "generator_now": np.array(present, np.uint64),
            "lengths": lengths,
            "actions": np.concatenate(episodes),
            "paused": np.array([x.paused for x in instances], bool),
            **{f"observation_{index}": leaf.copy() for index, leaf in enumerate(leaves)},
        }

    def restore(self, snapshot: Snapshot) -> bool:
        saved = {name: np.asarray(array) for name, array in snapshot.items()}
        own_seed = self._seed
        # The second snapshot is the proof: it holds the observations, endings and generators.
        again = self.snapshot() if self._fits(saved) and self._replay(saved) else None
        if again is not None and all(
            name in saved and np.array_equal(array, saved[name], equal_nan=True)
            for name, array in again.items()
        ):
            return True
        self._seed = own_seed
        self._observation = None
        return False

    def _fits(self, saved: Snapshot) -> bool:
        """Whether `saved` has the shapes of this pool's snapshots."""
        size = len(self.envs)
        shapes = {
            "seed": (),
            "from_seed": (size,),
            "generator_before": (size, 6),
            "lengths": (size,),
            "actions": (np.sum(saved.get("lengths", 0)), *self._action_space.shape),
        }
        return (
            self._restorable
            and all(name in saved and saved[name].shape == shape for name, shape in shapes.items())
            and 0 <= saved["lengths"].min() <= saved["lengths"].max() <= self._longest
        )

    def _episodes(self, saved: Snapshot) -> list[np.ndarray]:
        """A copy of the actions of each instance's episode."""
        actions = saved["actions"].astype(self._action_space.dtype)
        return np.split(actions, saved["lengths"].cumsum()[:-1])

    def _replay(self, saved: Snapshot) -> bool:
        """Play each saved episode again. False if one ends before its actions do."""
        log = np.repeat([self._no_actions], saved["lengths"].max(), axis=0)
        self._batch.begin(len(self.envs))
        for index, actions in enumerate(self._episodes(saved)):
            log[len(log) - len(actions) :, index] = actions
            observation = self._instances[index].replay(saved, index, self._split(actions))
            if observation is None:
                return False
            self._batch.put(index, observation)
        self._log.extend(log)
        self._seed = int(saved["seed"])
        self._observation = self._batch.finish()
        return True

    def outlives_episodes(self) -> bool:
        saved = self.snapshot()
        if saved is None:
            return False
        try:
            twin = _Instance(self._build(False))
            if any(twin.core is instance.core for instance in self._instances):
                return True
            with contextlib.closing(twin.env):
                return not self._is_matched_by(twin, saved)
        except Exception:  # noqa: BLE001  The user's code may raise anything.
            return True

    def _is_matched_by(self, twin: _Instance, saved: Snapshot) -> bool:
        """Whether `twin`, by playing each episode in turn, gets to that instance's state."""
        self._batch.begin(len(self.envs))
        for index, actions in enumerate(self._episodes(saved)):
            observation = twin.replay(saved, index, self._split(actions))
            if observation is None or plain_state(twin.env) != plain_state(self.envs[index]):
                return False
            self._batch.put(index, observation)
        is_equal = jax.tree.map(np.array_equal, self._batch.finish(), self._observation)
        return jax.tree.all(is_equal)
