"""A pool over a Gymnasium vector environment, in any of its three autoreset modes."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rlkit.envs.host import Pool, Step, action_caster, as_frame, as_signal, copy_observation
from rlkit.errors import InputError
from rlkit.spaces import map_space


def autoreset_mode(env: Any) -> AutoresetMode:
    """How `env` resets an instance whose episode has ended."""
    # The attribute comes first: vector environments of one task may share one metadata dict.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)


class VectorPool(Pool):
    """Steps a vector environment, and closes it only if `owned`. It cannot be restored."""

    def __init__(self, env: Any, seed: int, owned: bool) -> None:
        self.env, self._owned = env, owned
        # EnvPool is seeded when it is built, and warns about a seed at reset.
        self._seed = None if hasattr(env.unwrapped, "all_env_ids") else seed
        self._mode, self._space = autoreset_mode(env), env.single_observation_space
        self.pauses = self._mode == AutoresetMode.NEXT_STEP
        self._cast = action_caster(env.single_action_space, env.num_envs)
        self._ended = np.zeros(env.num_envs, bool)

    def reset(self) -> Any:
        observation, _ = self.env.reset(seed=self._seed)
        self._seed, self._ended = None, np.zeros_like(self._ended)
        return copy_observation(self._space, observation)

    def step(self, actions: np.ndarray) -> Step:
        raw, reward, terminated, truncated, info = self.env.step(self._cast(actions))
        observation, reward = copy_observation(self._space, raw), np.array(reward, np.float32)
        terminated = np.array(terminated, bool)
        truncated = np.array(truncated, bool) & ~terminated
        ended = terminated | truncated
        if self.pauses:
            # A reward wrapper may have paid for the padding step.
            first, self._ended = self._ended, ended & ~self._ended
            reward[first], terminated[first], truncated[first] = 0, False, False
            return Step(
                observation, reward, terminated, truncated, first, None, self._read(info, ~first)
            )
        final = copy_observation(self._space, observation)
        is_reset = ended & (self._mode == AutoresetMode.SAME_STEP)
        signals = self._read(info, ~is_reset)  # there `info` is the reset's
        if is_reset.any():
            last = self._read(info.get("final_info", {}), is_reset)
            signals = {name: x + last[name] for name, x in signals.items()}
            if "final_obs" not in info:
                raise InputError("a same-step vector environment must give info['final_obs']")
            for index in np.flatnonzero(ended):
                self._write(final, index, _row(info["final_obs"], index))
        elif ended.any():
            fresh, _ = self.env.reset(options={"reset_mask": ended.copy()})
            self._write(observation, ended, _row(fresh, ended))
        return Step(observation, reward, terminated, truncated, ended, final, signals)

    def _read(self, info: Any, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The signals of some instances, and 0 for the rest. `info["_name"]` says who has one."""
        signals = {name: np.zeros(len(rows), np.float32) for name in self.signals}
        for name in info if signals else ():
            given = rows & info.get(f"_{name}", True)
            if given.any() and not (str(name).startswith("_") and name[1:] in info):
                self.reported |= {name}
                if name in signals:
                    signals[name][given] = as_signal(name, _row(info[name], given), given.sum())
        return signals

    def _write(self, batch: Any, rows: Any, values: Any) -> None:
        map_space(lambda _, array, x: array.__setitem__(rows, x), self._space, batch, values)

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
