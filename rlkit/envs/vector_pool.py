"""A pool over a Gymnasium vector environment, in any of its three autoreset modes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rlkit.envs.boundary import Observations, as_numbers, reset_env, step_env, step_result
from rlkit.envs.gymnasium_vectors import autoreset_mode, counts_restarted, exact_info
from rlkit.envs.host import Pool, Step, action_caster, as_frame
from rlkit.envs.layers import MISSED_ENDING, Recorder
from rlkit.envs.masks import LATE_MASK, MASK
from rlkit.errors import InputError


class VectorPool(Pool):
    """Steps a vector environment, and closes it only if `owned`. It cannot be restored.

    Args:
        recorder: Where it reports the return of a finished episode.
        refuses_masks: A mask in a step's `info` is an error, since nothing would obey it.
    """

    def __init__(
        self, env: Any, seed: int, owned: bool, recorder: Recorder, refuses_masks: bool = False
    ) -> None:
        self.env, self._owned = env, owned
        # EnvPool is seeded when it is built, and warns about a seed at reset.
        self._seed = None if hasattr(env.unwrapped, "all_env_ids") else seed
        self._mode, self._space = autoreset_mode(env), env.single_observation_space
        self.pauses = self._mode == AutoresetMode.NEXT_STEP
        self._cast = action_caster(env.single_action_space, env.num_envs)
        self._size, self._ended = env.num_envs, np.zeros(env.num_envs, bool)
        self._batch = Observations(self._space)
        self._recorder = recorder
        self._refuses_masks = refuses_masks

    def reset(self) -> Any:
        with exact_info(self.env.unwrapped):
            observation, _ = reset_env(self.env, seed=self._seed)
        self._seed, self._ended = None, np.zeros_like(self._ended)
        return self._batch.copy(observation, self._size)

    def step(self, actions: np.ndarray) -> Step:
        with exact_info(self.env.unwrapped):
            result = step_env(self.env, self._cast(actions))
        raw, reward, terminated, truncated, info = step_result(result)
        if self._refuses_masks and MASK in info:
            raise InputError(LATE_MASK)
        observation, reward = (
            self._batch.copy(raw, self._size),
            as_numbers("the reward", reward, self._size),
        )
        terminated = as_numbers("terminated", terminated, self._size, bool)
        truncated = as_numbers("truncated", truncated, self._size, bool) & ~terminated
        ended = terminated | truncated
        recorded = self._recorded(info, ended)
        if self.pauses:
            # A reward wrapper may have paid for the padding step.
            first, self._ended = self._ended, ended & ~self._ended
            reward[first], terminated[first], truncated[first] = 0, False, False
            return Step(
                observation,
                reward,
                terminated,
                truncated,
                first,
                None,
                self._read(info, ~first),
                recorded,
            )
        is_reset, final = ended & (self._mode == AutoresetMode.SAME_STEP), observation
        signals = self._read(info, ~is_reset)  # there `info` is the reset's
        if is_reset.any():
            if "final_obs" not in info:
                raise InputError("a same-step vector environment must give info['final_obs']")
            last = self._read(info.get("final_info", {}), is_reset)
            signals = {name: x + last[name] for name, x in signals.items()}
            final = self._with_rows(observation, info["final_obs"], ended)
        if ended.any():
            with counts_restarted(self.env, ended):
                if self._mode == AutoresetMode.DISABLED:
                    fresh, _ = reset_env(self.env, options={"reset_mask": ended.copy()})
                    observation = self._with_rows(observation, fresh, ended)
        return Step(observation, reward, terminated, truncated, ended, final, signals, recorded)

    def _with_rows(self, batch: Any, other: Any, rows: np.ndarray) -> Any:
        """A copy of `batch` with some rows of `other`."""
        self._batch.copy(batch, self._size)
        for index in np.flatnonzero(rows):
            self._batch.put(index, _row(other, index))
        return self._batch.finish()

    def _recorded(self, info: Any, ended: np.ndarray) -> np.ndarray:
        """The returns that a wrapper has recorded. One around each instance is the innermost."""
        returns = np.full(self._size, np.nan, np.float32)
        for source in (info, info.get("final_info", {})) if ended.any() else ():
            if isinstance(record := source.get(self._recorder.key), Mapping) and "r" in record:
                given = ended & source.get(f"_{self._recorder.key}", True)
                returns[given] = as_numbers(
                    "the recorded return", _row(record["r"], given), given.sum()
                )
        if self._recorder.is_needed and np.isnan(returns[ended]).any():
            raise InputError(MISSED_ENDING)
        return returns

    def _read(self, info: Any, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The signals of some instances, and 0 for the rest. `info["_name"]` says who has one."""
        signals = {name: np.zeros(len(rows), np.float32) for name in self.signals}
        for name in info if signals else ():
            given = rows & info.get(f"_{name}", True)
            if given.any() and not (str(name).startswith("_") and name[1:] in info):
                self.reported |= {name}
                if name in signals:
                    signals[name][given] = as_numbers(
                        f"the signal {name!r}", _row(info[name], given), given.sum()
                    )
        return signals

    def render(self) -> np.ndarray:
        frames = self.env.render()
        return as_frame(None if frames is None else frames[0])

    def close(self) -> None:
        if self._owned:
            self._owned = False
            self.env.close()


def _row(batch: Any, rows: Any) -> Any:
    if isinstance(batch, dict):
        return {name: _row(part, rows) for name, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_row(part, rows) for part in batch)
    return np.asarray(batch)[rows]
