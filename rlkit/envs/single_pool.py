"""A pool over single Gymnasium environments, which can be restored in mid-episode."""

import contextlib
import operator
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from rlkit.envs.boundary import Observations, as_numbers, reset_env, single_step, step_env
from rlkit.envs.host import NO_PICTURE, Pool, Step, action_caster, as_frame
from rlkit.envs.layers import MISSED_ENDING, find_recorder, layers_of
from rlkit.envs.masks import LATE_MASK, MASK
from rlkit.errors import InputError

# The action log is a ring: an episode that outlasts it cannot be restored.
_LOG_BYTES, _FEWEST_LOGGED_STEPS, _MOST_LOGGED_STEPS = 2**25, 1_000, 100_000


def _generator_state_of(core: Any) -> Any:
    """Empty for a generator that is not NumPy's usual one, such as a `RandomState`."""
    generator = getattr(core.np_random, "bit_generator", None)
    return generator.state if isinstance(generator, np.random.PCG64) else {}


def _generator_words(state: Mapping[str, Any]) -> list[int]:
    """A PCG64 state as six 64-bit words."""
    halves = [*divmod(state["state"]["state"], 2**64), *divmod(state["state"]["inc"], 2**64)]
    return [*halves, state["has_uint32"], state["uinteger"]]


def _generator_state(words: np.ndarray) -> Any:
    high, low, increment_high, increment_low, has_spare, spare = words.tolist()
    state = {"state": high << 64 | low, "inc": increment_high << 64 | increment_low}
    return {"bit_generator": "PCG64", "state": state, "has_uint32": has_spare, "uinteger": spare}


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
            self._cores = [env.unwrapped for env in self.envs]
            if len(set(map(id, self._cores))) < num_envs:
                raise InputError("the function must build a new environment at every call")
            if render and self.envs[0].render_mode != "rgb_array":
                raise InputError(NO_PICTURE)
            self._closing = stack.pop_all()
        self._size, self._rendered, self._restorable = num_envs, render, restorable and not render
        self._batch, actions = (
            Observations(self.envs[0].observation_space),
            self.envs[0].action_space,
        )
        self._recorder = find_recorder(layers_of(self.envs[0]))
        self._refuses_masks = refuses_masks
        self._cast = action_caster(actions, num_envs)
        # Python ints can be dict keys, and a Box of shape () wants arrays, not NumPy scalars.
        self._split: Callable[[np.ndarray], Any] = iter
        if isinstance(actions, spaces.Discrete):
            self._split = np.ndarray.tolist
        elif actions.shape == ():
            self._split = lambda batch: [np.array(action) for action in batch]
        row = np.empty((num_envs, *actions.shape), actions.dtype)
        length = int(np.clip(_LOG_BYTES // row.nbytes, _FEWEST_LOGGED_STEPS, _MOST_LOGGED_STEPS))
        self._log = np.empty((length, *row.shape), row.dtype)
        self._seed, self._time, numbers = seed, 0, np.zeros(num_envs, np.float32)
        self._blanks = numbers, numbers + np.nan, *np.zeros((3, num_envs), bool)
        self._observation: Any = None
        self._paused = [False] * num_envs
        self._began, self._held = [0] * num_envs, set[int]()
        # None stands for the first episode, which began from the seed.
        self._origins: list[Any] = [None] * num_envs

    def _restart(self, index: int) -> Any:
        self._origins[index] = _generator_state_of(self._cores[index])
        self._began[index], self._paused[index] = self._time, False
        return reset_env(self.envs[index])[0]

    def _start_from_seed(self, index: int, seed: int) -> Any:
        self._origins[index], self._began[index], self._paused[index] = None, self._time, False
        return reset_env(self.envs[index], seed=seed + index)[0]

    def reset(self) -> Any:
        fresh = self._observation is None
        self._batch.begin(self._size)
        for index in range(self._size):
            self._batch.put(
                index, self._start_from_seed(index, self._seed) if fresh else self._restart(index)
            )
        self._observation = self._batch.finish()
        return self._observation

    def hold(self, which: np.ndarray) -> None:
        self._held = set(np.flatnonzero(which).tolist())

    def step(self, actions: np.ndarray) -> Step:
        if self._observation is None:
            raise RuntimeError("call reset or restore before step")
        actions = self._cast(actions)
        self._log[self._time % len(self._log)] = actions
        self._time += 1
        self._batch.begin(self._size)
        put, paused, envs = self._batch.put, self._paused, self.envs
        held, self._held = self._held, set()
        rewards, recorded, terminations, truncations, first = map(np.ndarray.copy, self._blanks)
        signals = {name: np.zeros(self._size, np.float32) for name in self.signals}
        for index, action in enumerate(self._split(actions)):
            if index in held:
                put(index, jax.tree.map(operator.itemgetter(index), self._observation))
                first[index], self._began[index] = True, self._time
                continue
            if paused[index]:
                put(index, self._restart(index))
                first[index] = True
                continue
            result = single_step(step_env(envs[index], action))
            observation, rewards[index], terminated, truncated, info = result
            if self._refuses_masks and MASK in info:
                raise InputError(LATE_MASK)
            if signals:
                self.reported = self.reported.union(info)
                for name in signals.keys() & info.keys():
                    signals[name][index] = as_numbers(f"the signal {name!r}", info[name])[0]
            if terminated or truncated:
                record = info.get(self._recorder.key)
                if isinstance(record, Mapping) and "r" in record:
                    recorded[index] = as_numbers("the recorded return", record["r"])[0]
                elif self._recorder.is_needed:
                    raise InputError(MISSED_ENDING)
                (terminations if terminated else truncations)[index] = True
                if terminated and not self._rendered:  # else the last frame is yet to be drawn
                    observation, first[index] = self._restart(index), True
                else:
                    paused[index] = True
            put(index, observation)
        self._observation = self._batch.finish()
        return Step(
            self._observation, rewards, terminations, truncations, first, None, signals, recorded
        )

    def render(self) -> np.ndarray:
        return as_frame(self.envs[0].render())

    def close(self) -> None:
        self._closing.close()

    def snapshot(self) -> dict[str, np.ndarray] | None:
        lengths = self._time - np.array(self._began, np.int64)
        if not self._restorable or self._observation is None or lengths.max() > len(self._log):
            return None
        present = list(map(_generator_state_of, self._cores))
        origins = [now if x is None else x for x, now in zip(self._origins, present, strict=True)]
        if not all(present + origins):
            return None
        episodes = [
            self._log[np.arange(began, self._time) % len(self._log), index]
            for index, began in enumerate(self._began)
        ]
        leaves = jax.tree.leaves(self._observation)
        return {
            "seed": np.array(self._seed, np.int64),
            "from_seed": np.array([origin is None for origin in self._origins]),
            "generator_before": np.array([_generator_words(s) for s in origins], np.uint64),
            "generator_now": np.array([_generator_words(s) for s in present], np.uint64),
            "lengths": lengths,
            "actions": np.concatenate(episodes),
            "paused": np.array(self._paused),
            **{f"observation_{index}": leaf.copy() for index, leaf in enumerate(leaves)},
        }

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> bool:
        saved = {name: np.asarray(array) for name, array in snapshot.items()}
        own_seed = self._seed
        # The second snapshot is the proof: it holds the observations, endings and generators.
        again = self.snapshot() if self._fits(saved) and self._replay(saved) else None
        if again is not None and all(
            name in saved and np.array_equal(array, saved[name], equal_nan=True)
            for name, array in again.items()
        ):
            return True
        self._seed, self._observation = own_seed, None
        return False

    def _fits(self, saved: Mapping[str, np.ndarray]) -> bool:
        shapes = {
            "seed": (),
            "from_seed": (self._size,),
            "generator_before": (self._size, 6),
            "lengths": (self._size,),
            "actions": (int(np.sum(saved.get("lengths", 0))), *self._log.shape[2:]),
        }
        return (
            self._restorable
            and all(name in saved and saved[name].shape == shape for name, shape in shapes.items())
            and 0 <= saved["lengths"].min() <= saved["lengths"].max() <= len(self._log)
        )

    def _replay(self, saved: Mapping[str, np.ndarray]) -> bool:
        """Play each saved episode again. False if one ends before its actions do."""
        self._seed, self._time = int(saved["seed"]), int(saved["lengths"].max())
        episodes = np.split(
            saved["actions"].astype(self._log.dtype), saved["lengths"].cumsum()[:-1]
        )
        self._batch.begin(self._size)
        for index, actions in enumerate(episodes):
            observation = self._start_from_seed(index, self._seed)
            if not saved["from_seed"][index]:
                if not _generator_state_of(self._cores[index]):
                    return False
                generator = self._cores[index].np_random.bit_generator
                generator.state = _generator_state(saved["generator_before"][index])
                observation = self._restart(index)
            self._began[index] = self._time - len(actions)
            self._log[self._began[index] : self._time, index] = actions
            for action in self._split(actions):
                if self._paused[index]:
                    return False
                observation, _, terminated, truncated, _ = single_step(
                    self.envs[index].step(action)
                )
                if terminated:
                    return False
                self._paused[index] = bool(truncated)
            self._batch.put(index, observation)
        self._observation = self._batch.finish()
        return True
