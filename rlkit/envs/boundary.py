"""What a host environment returns, checked as it is copied into rlkit's arrays.

No value changes on the way, except that numbers are rounded to float32.
"""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from rlkit.descriptions.spaces import map_space, space_leaves
from rlkit.errors import InputError

SIX_VALUES = (
    "If the third is a cost, as in Safety-Gymnasium, move it to info['cost']: wrap the bare "
    "environment, as in rlkit.envs.CostInInfo(env.unwrapped), and put any time limit around that"
)
OLD_GYM = (
    "That is the old Gym interface: port it to Gymnasium, or wrap it in "
    "shimmy.GymV21CompatibilityV0(env=...)"
)
_FLAGS = (bool, np.bool_)
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


def stored_dtype(space: spaces.Space) -> np.dtype:
    """The dtype in which a pool returns observations of a leaf space."""
    dtype = np.dtype(space.dtype)
    return np.dtype(np.float32) if dtype.kind == "f" else dtype


def empty_observations(space: spaces.Space, size: int) -> Any:
    """Arrays for a batch of observations, `[size, ...]`."""
    return map_space(lambda leaf: np.empty((size, *leaf.shape), stored_dtype(leaf)), space)


def whole_range(space: Any) -> tuple[Any, Any]:
    """The least and the greatest value that a leaf space of whole numbers can hand on unchanged.

    A `Box` may be left, as many tasks do, but not the range of its dtype in JAX.
    """
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return space.start, space.start + (count - 1)
    if isinstance(space, spaces.MultiBinary) or space.dtype == bool:
        return 0, 1
    limits = np.iinfo(jax.dtypes.canonicalize_dtype(space.dtype))
    return limits.min, limits.max


def part_name(path: tuple[Any, ...]) -> str:
    """What messages call a part of an observation."""
    return "observation" + "".join(f"[{key!r}]" for key in path)


def check_misfits(space: spaces.Space, values: Mapping[str, Any]) -> None:
    """Raise for the first number that is not NaN under the name of a part of `space`."""
    for path, leaf in space_leaves(space):
        for value in np.ravel(values.get(part_name(path), ())):
            if not np.isnan(value):
                raise _misfit(part_name(path), leaf, f"{value:.0f}")


def _misfit(name: str, space: Any, value: Any) -> InputError:
    """The error for a value that a leaf space of whole numbers cannot hold."""
    way_out = "a float32 Box" if isinstance(space, spaces.Box) else "a space that contains it"
    return InputError(
        f"{name} holds {value}, which {space} cannot hand to the policy unchanged: mend the "
        f"environment, or declare {way_out}"
    )


class _Leaf:
    """Checks the values of one leaf space."""

    def __init__(self, path: tuple[Any, ...], space: Any) -> None:
        self.path, self.space, self.dtype = path, space, stored_dtype(space)
        self.name, self.shape = part_name(path), space.shape
        self.range = None if self.dtype.kind == "f" else whole_range(space)
        is_plain_box = isinstance(space, spaces.Box) and self.dtype.itemsize <= 4
        self.has_gaps = self.range is not None and not is_plain_box  # its dtype holds more than it

    def find(self, observation: Any) -> np.ndarray:
        try:
            for key in self.path:
                observation = observation[key]
            return np.asarray(observation)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.name} does not fit its space: it is missing, or no array ({error!r})"
            ) from error

    def read(self, observation: Any, leading: tuple[int, ...] = ()) -> np.ndarray:
        """This leaf of `observation`, as an array that a cast to `dtype` leaves as it is."""
        if (x := self.find(observation)).shape != leading + self.space.shape:
            raise InputError(
                f"{self.name} must have shape {leading + self.space.shape} for {self.space}, but "
                f"has shape {x.shape}: reshape it, or declare its shape"
            )
        if x.dtype != self.dtype:
            x = np.array(x.tolist()) if x.dtype == object else x
            if x.dtype.kind not in "biuf" and not np.can_cast(x.dtype, np.float32):
                raise InputError(f"{self.name} must hold numbers, got {x!r:.200}")
            if self.range and not np.can_cast(x.dtype, self.dtype):
                self.check_range(x, x != np.floor(x))
        return x

    def check_range(self, x: np.ndarray, wrong: Any = False) -> None:
        assert self.range is not None
        if (wrong := wrong | (x < self.range[0]) | (x > self.range[1])).any():
            raise _misfit(self.name, self.space, x[wrong].flat[0])


class Observations:
    """Gathers observations of one space into batches."""

    def __init__(self, space: spaces.Space) -> None:
        self._space, self._leaves = space, [_Leaf(*leaf) for leaf in space_leaves(space)]
        self._is_nested = isinstance(space, spaces.Dict | spaces.Tuple)
        is_floats = not self._is_nested and self._leaves[0].range is None
        self._plain = space.shape if is_floats else None  # the usual case, which must be quick

    def size_of(self, observation: Any) -> int | None:
        """How many observations a batch holds; None for what has no batch axis."""
        x, leaf = self._leaves[0].find(observation), self._leaves[0]
        return len(x) if x.ndim > len(leaf.space.shape) else None

    def begin(self, size: int) -> None:
        """Start a batch, to `put` each row in."""
        self._parts = [(x, np.empty((size, *x.shape), x.dtype)) for x in self._leaves]

    def put(self, row: Any, observation: Any, leading: tuple[int, ...] = ()) -> None:
        """Copy one observation, or with `leading` several, into the batch."""
        is_array = type(observation) is np.ndarray and not leading
        if is_array and observation.shape == self._plain and observation.dtype.kind == "f":
            self._parts[0][1][row] = observation
            return
        for leaf, array in self._parts:
            array[row] = leaf.read(observation, leading)

    def finish(self) -> Any:
        """The batch, a pytree of `[size, ...]`."""
        if self._plain is not None:
            return self._parts[0][1]
        for leaf, array in self._parts:
            if leaf.has_gaps:
                leaf.check_range(array)
        arrays = (array for _, array in self._parts)
        return map_space(lambda _: next(arrays), self._space) if self._is_nested else next(arrays)

    def is_finite(self) -> bool:
        """Whether the batch holds neither NaN nor infinity."""
        return all(np.isfinite(array).all() for leaf, array in self._parts if leaf.range is None)

    def copy(self, batch: Any, size: int) -> Any:
        """A checked copy of `size` observations."""
        self.begin(size)
        self.put(slice(None), batch, (size,))
        return self.finish()


def as_numbers(name: str, value: Any, size: int = 1, dtype: Any = np.float32) -> np.ndarray:
    """One number, or for `dtype=bool` one flag, from each of `size` environments: `[size]`."""
    array = np.asarray(value)
    array = np.array(array.tolist()) if array.dtype == object else array
    fits = array.dtype.kind in "biuf" and array.size == size and array.shape[:1] in ((), (size,))
    if not fits or (dtype is bool and array.dtype != bool and not np.isin(array, (0, 1)).all()):
        wanted = "True or False" if dtype is bool else "one number"
        each = f" for each of {size} environments" * bool(size > 1)
        raise InputError(f"{name} must be {wanted}{each}, got {value!r}")
    return array.astype(dtype).reshape(size)


def reset_result(result: Any) -> tuple[Any, Mapping[str, Any]]:
    """What `reset` returned, as the observation and the info."""
    if isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping):
        return result[0], result[1]
    raise InputError(f"reset must return (observation, info), got {result!r:.200}. {OLD_GYM}")


def reset_env(env: Any, **seed: Any) -> tuple[Any, Mapping[str, Any]]:
    """Call `env.reset`, and check what it returns."""
    try:
        return reset_result(env.reset(**seed))
    except TypeError as error:
        if not any(f"keyword argument '{name}'" in str(error) for name in ("seed", "options")):
            raise
        raise InputError(f"reset must take seed and options ({error}). {OLD_GYM}") from error


def step_advice(count: int) -> str:
    """What to add to an error about a `step` that returned `count` values."""
    return {4: f". {OLD_GYM}", 6: f". {SIX_VALUES}"}.get(count, "")


def step_env(env: Any, action: Any) -> Any:
    """Call `env.step`. A wrapper, such as a time limit, may be the first to meet six values."""
    try:
        return env.step(action)
    except (ValueError, gymnasium.error.Error) as error:
        if not re.search(
            r"too many values to unpack \(expected 5|elements returned: 6", str(error)
        ):
            raise
        raise InputError(f"step returned more than five values. {SIX_VALUES}") from error


def step_result(result: Any) -> Any:
    """What `step` returned, if it is Gymnasium's five values."""
    count = len(result) if isinstance(result, tuple | list) else 1
    if count != 5:
        raise InputError(
            "step must return (observation, reward, terminated, truncated, info), got "
            f"{count} values{step_advice(count)}"
        )
    return result


def single_step(result: Any) -> Any:
    """What one environment's `step` returned, with a number and two flags."""
    is_five = type(result) is tuple and len(result) == 5
    observation, reward, terminated, truncated, info = result if is_five else step_result(result)
    if not isinstance(reward, _NUMBERS):
        reward = as_numbers("the reward", reward)[0]
    if not (isinstance(terminated, _FLAGS) and isinstance(truncated, _FLAGS)):
        terminated = as_numbers("terminated", terminated, dtype=bool)[0]
        truncated = truncated is not None and as_numbers("truncated", truncated, dtype=bool)[0]
    return (
        observation,
        reward,
        terminated,
        truncated,
        info if isinstance(info, dict) else dict(info or {}),
    )
