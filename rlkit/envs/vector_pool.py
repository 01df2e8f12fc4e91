"""A pool over a Gymnasium vector environment, in any of its three autoreset modes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rlkit.envs.boundary import Info, Observations, as_numbers, reset_env, step_env
from rlkit.envs.gymnasium_vectors import autoreset_mode, counts_restarted, exact_info
from rlkit.envs.host import Pool, Step, action_caster, as_frame
from rlkit.envs.layers import MISSED_ENDING, Recorder, is_envpool
from rlkit.envs.masks import LATE_MASK, MASK
from rlkit.errors import InputError


class VectorPool(Pool):
    """Steps a vector environment, and closes it only if `owned`. It cannot be restored.

    Its `info` is that of all instances, and `info["_name"]` says which of them report "name".

    Args:
        recorder: Where it reports the return of a finished episode.
        refuses_masks: A mask in a step's `info` is an error, since nothing would obey it.
    """

    def __init__(
        self, env: Any, seed: int, owned: bool, recorder: Recorder, refuses_masks: bool = False
    ) -> None:
        self.env = env
        self._owned = owned
        self._recorder = recorder
        self._refuses_masks = refuses_masks
        # EnvPool is seeded when it is built, and warns about a seed at reset.
        self._seed = None if is_envpool(env.unwrapped) else seed
        self._mode = autoreset_mode(env)
        self.pauses = self._mode == AutoresetMode.NEXT_STEP
        self._size = env.num_envs
        self._cast = action_caster(env.single_action_space, self._size)
        self._batch = Observations(env.single_observation_space)
        self._paused = np.zeros(self._size, bool)

    def reset(self) -> Any:
        with exact_info(self.env.unwrapped):
            observation, _ = reset_env(self.env, seed=self._seed)
        self._seed = None
        self._paused[:] = False
        return self._batch.copy(observation, self._size)

    def step(self, actions: Any) -> Step:
        with exact_info(self.env.unwrapped):
            result = step_env(self.env, self._cast(actions))
        observation, reward, terminated, truncated, info = result
        if self._refuses_masks and MASK in info:
            raise InputError(LATE_MASK)
        observation = self._batch.copy(observation, self._size)
        reward = as_numbers("the reward", reward, self._size)
        terminated = as_numbers("terminated", terminated, self._size, bool)
        truncated = as_numbers("truncated", truncated, self._size, bool) & ~terminated
        ended = terminated | truncated
        recorded = self._recorded_returns(info, ended)
        signals = {name: np.zeros(self._size, np.float32) for name in self.signals}
        if signals:  # where an instance was reset, `info` is the reset's
            was_reset = ended if self._mode == AutoresetMode.SAME_STEP else self._paused
            self._read_signals(info, ~was_reset, signals)
            self._read_signals(info.get("final_info", {}), ended, signals)
        if self.pauses:
            first = self._paused
            self._paused = ended & ~first
            # A reward wrapper may have paid for the padding step.
            reward[first] = terminated[first] = truncated[first] = 0
            return Step(observation, reward, terminated, truncated, first, None, signals, recorded)
        observation, final = self._begin_episodes(observation, info, ended)
        return Step(observation, reward, terminated, truncated, ended, final, signals, recorded)

    def _begin_episodes(self, observation: Any, info: Info, ended: np.ndarray) -> tuple[Any, Any]:
        """The observations once the `ended` instances are reset, and those from before."""
        if not ended.any():
            return observation, observation
        with counts_restarted(self.env, ended):
            if self._mode == AutoresetMode.DISABLED:
                fresh, _ = reset_env(self.env, options={"reset_mask": ended.copy()})
                return self._with_rows(observation, fresh, ended), observation
            if "final_obs" not in info:
                raise InputError("a same-step vector environment must give info['final_obs']")
            return observation, self._with_rows(observation, info["final_obs"], ended)

    def _with_rows(self, batch: Any, other: Any, rows: np.ndarray) -> Any:
        """A copy of `batch` with some rows of `other`."""
        self._batch.copy(batch, self._size)
        for index in np.flatnonzero(rows).tolist():
            self._batch.put(index, _row(other, index))
        return self._batch.finish()

    def _recorded_returns(self, info: Info, ended: np.ndarray) -> np.ndarray:
        """The returns that a wrapper has recorded, or NaN. One around each instance counts last."""
        returns = np.full(self._size, np.nan, np.float32)
        key = self._recorder.key
        for source in (info, info.get("final_info", {})):
            record = source.get(key)
            if isinstance(record, Mapping) and "r" in record:
                rows = ended & source.get(f"_{key}", True)
                _copy("the recorded return", record["r"], rows, returns)
        if self._recorder.is_needed and np.isnan(returns[ended]).any():
            raise InputError(MISSED_ENDING)
        return returns

    def _read_signals(self, info: Info, rows: np.ndarray, signals: dict[str, np.ndarray]) -> None:
        """Write what the instances in `rows` report into `signals`."""
        for name, values in info.items():
            given = rows & info.get(f"_{name}", True)
            says_who_reports = str(name).startswith("_") and name[1:] in info
            if given.any() and not says_who_reports:
                self.reported |= {name}
                if name in signals:
                    _copy(f"the signal {name!r}", values, given, signals[name])

    def render(self) -> np.ndarray:
        frames = self.env.render()
        return as_frame(None if frames is None else frames[0])

    def close(self) -> None:
        if self._owned:
            self._owned = False
            self.env.close()


def _copy(name: str, values: Any, rows: np.ndarray, target: np.ndarray) -> None:
    """Copy some rows of `values`, which must hold one number each, into `target`."""
    target[rows] = as_numbers(name, _row(values, rows), rows.sum())


def _row(batch: Any, rows: int | np.ndarray) -> Any:
    """Some rows of a batch of dicts, tuples and arrays."""
    if isinstance(batch, dict):
        return {name: _row(part, rows) for name, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_row(part, rows) for part in batch)
    return np.asarray(batch)[rows]
