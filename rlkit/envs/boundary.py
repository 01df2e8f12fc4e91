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

from rlkit.descriptions.spaces import Path, map_space, part_at, part_name, sorted_leaves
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
_SEQUENCES = (tuple, list)

Info = Mapping[Any, Any]
ResetResult = tuple[Any, dict[str, Any]]  # the observation and the info
StepResult = tuple[Any, Any, bool, bool, dict[str, Any]]  # Gymnasium's five values


def stored_dtype(space: spaces.Space) -> np.dtype:
    """The dtype in which a pool returns observations of a leaf space."""
    dtype = np.dtype(space.dtype)
    return np.dtype(np.float32) if dtype.kind == "f" else dtype


def compiled_dtype(space: spaces.Space) -> np.dtype:
    """The dtype in which compiled code holds the values of a leaf space."""
    return jax.dtypes.canonicalize_dtype(stored_dtype(space))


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
    limits = np.iinfo(compiled_dtype(space))
    return limits.min, limits.max


def check_misfits(space: spaces.Space, values: Mapping[str, Any]) -> None:
    """Raise for a value that compiled code found outside its part of `space`.

    Args:
        values: Under the name of a part, such values, and NaN where there was none.
    """
    for path, part in sorted_leaves(space):
        leaf = _Leaf(path, part)
        for value in np.ravel(values.get(leaf.name, ())):
            if not np.isnan(value):
                raise leaf.misfit(f"{value:.0f}")


class _Leaf:
    """Checks the values of one leaf space.

    Attributes:
        range: The `whole_range` of the space, or None for floats.
        is_narrow: Its dtype can hold values outside that range.
    """

    def __init__(self, path: Path, space: Any) -> None:
        self.path = path
        self.name = part_name(path)
        self.space = space
        self.shape = space.shape
        self.dtype = stored_dtype(space)
        self.range: Any = None if self.dtype.kind == "f" else whole_range(space)
        self.is_narrow = not isinstance(space, spaces.Box) or self.dtype.itemsize > 4

    def find(self, observation: Any) -> np.ndarray:
        """This leaf of `observation`, unchecked."""
        try:
            return np.asarray(part_at(observation, self.path))
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.name} does not fit its space: it is missing, or no array ({error!r})"
            ) from error

    def read(self, observation: Any, leading: tuple[int, ...]) -> np.ndarray:
        """This leaf of `observation`, as an array that a cast to `dtype` leaves as it is."""
        array = self.find(observation)
        if array.shape != leading + self.shape:
            raise InputError(
                f"{self.name} must have shape {leading + self.shape} for {self.space}, but "
                f"has shape {array.shape}: reshape it, or declare its shape"
            )
        if array.dtype != self.dtype:
            array = _without_objects(array)
            if array.dtype.kind not in "biuf" and not np.can_cast(array.dtype, np.float32):
                raise InputError(f"{self.name} must hold numbers, got {array!r:.200}")
            if self.range and not np.can_cast(array.dtype, self.dtype):
                self.check_range(array, is_fraction=array != np.floor(array))
        return array

    def check_range(self, array: np.ndarray, is_fraction: Any = False) -> None:
        """Raise for a value that is outside the range, or a fraction."""
        least, greatest = self.range
        is_wrong = is_fraction | (array < least) | (array > greatest)
        if is_wrong.any():
            raise self.misfit(array[is_wrong].flat[0])

    def misfit(self, value: Any) -> InputError:
        """The error for a value that a space of whole numbers cannot hold."""
        is_box = isinstance(self.space, spaces.Box)
        way_out = "a float32 Box" if is_box else "a space that contains it"
        return InputError(
            f"{self.name} holds {value}, which {self.space} cannot hand to the policy unchanged: "
            f"mend the environment, or declare {way_out}"
        )


def _without_objects(array: np.ndarray) -> np.ndarray:
    """An array of Python's numbers as one of NumPy's; any other array as it is."""
    return np.array(array.tolist()) if array.dtype == object else array


class Observations:
    """Gathers observations of one space into batches."""

    def __init__(self, space: spaces.Space) -> None:
        self._leaves = [_Leaf(*leaf) for leaf in sorted_leaves(space)]
        self._structure: Any = jax.tree.structure(empty_observations(space, 0))
        self._narrow = [place for place, leaf in enumerate(self._leaves) if leaf.is_narrow]
        # One array of floats is the usual case, which must be quick.
        is_floats = isinstance(space, spaces.Box) and self._leaves[0].range is None
        self._shape_of_floats = space.shape if is_floats else None

    def size_of(self, observation: Any) -> int | None:
        """How many observations a batch holds; None for what has no batch axis."""
        leaf = self._leaves[0]
        array = leaf.find(observation)
        return len(array) if array.ndim > len(leaf.shape) else None

    def begin(self, size: int) -> Any:
        """Start a batch, a pytree of `[size, ...]`, to `put` each row in."""
        self._arrays = [np.empty((size, *leaf.shape), leaf.dtype) for leaf in self._leaves]
        self._batch = self._structure.unflatten(self._arrays)
        return self._batch

    def put(self, row: int | slice, observation: Any, leading: tuple[int, ...] = ()) -> None:
        """Copy one observation into the batch, or several, whose first axes are `leading`."""
        is_array = type(observation) is np.ndarray and not leading
        if (
            is_array
            and observation.shape == self._shape_of_floats
            and observation.dtype.kind == "f"
        ):
            self._batch[row] = observation
            return
        for leaf, array in zip(self._leaves, self._arrays, strict=True):
            array[row] = leaf.read(observation, leading)

    def finish(self) -> Any:
        """The batch, checked."""
        for place in self._narrow:
            self._leaves[place].check_range(self._arrays[place])
        return self._batch

    def is_finite(self) -> bool:
        """Whether the batch holds neither NaN nor infinity."""
        return all(np.isfinite(x).all() for x in self._arrays if x.dtype.kind == "f")

    def copy(self, batch: Any, size: int) -> Any:
        """A checked copy of `size` observations."""
        self.begin(size)
        self.put(slice(None), batch, (size,))
        return self.finish()


def as_numbers(name: str, value: Any, size: int = 1, dtype: type = np.float32) -> np.ndarray:
    """One number, or for `dtype=bool` one flag, from each of `size` environments: `[size]`."""
    array = _without_objects(np.asarray(value))
    fits = array.dtype.kind in "biuf" and array.size == size and array.shape[:1] in ((), (size,))
    if fits and dtype is bool and array.dtype != bool:
        fits = bool(np.isin(array, (0, 1)).all())
    if not fits:
        wanted = "True or False" if dtype is bool else "one number"
        each = f" for each of {size} environments" if size > 1 else ""
        raise InputError(f"{name} must be {wanted}{each}, got {value!r}")
    return array.astype(dtype).reshape(size)


def as_number(name: str, value: Any) -> float:
    """One number, such as a reward."""
    return float(value if isinstance(value, _NUMBERS) else as_numbers(name, value)[0])


def reset_env(env: Any, **arguments: Any) -> Any:
    """Reset a single or a vector environment, and return its observation and its info."""
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        if not re.search("keyword argument '(seed|options)'", str(error)):
            raise
        raise InputError(f"reset must take seed and options ({error}). {OLD_GYM}") from error
    if isinstance(result, _SEQUENCES) and len(result) == 2 and isinstance(result[1], Mapping):
        return result
    raise InputError(f"reset must return (observation, info), got {result!r:.200}. {OLD_GYM}")


def step_env(env: Any, action: Any) -> Any:
    """Step a single or a vector environment, and return Gymnasium's five values."""
    try:
        result = env.step(action)
    except (ValueError, gymnasium.error.Error) as error:
        # A wrapper, such as a time limit, may be the first to meet six values.
        if not re.search(
            r"too many values to unpack \(expected 5|elements returned: 6", str(error)
        ):
            raise
        raise InputError(f"step returned more than five values. {SIX_VALUES}") from error
    count = len(result) if isinstance(result, _SEQUENCES) else 1
    if count != 5:
        advice = {4: f". {OLD_GYM}", 6: f". {SIX_VALUES}"}.get(count, "")
        raise InputError(
            "step must return (observation, reward, terminated, truncated, info), got "
            f"{count} values{advice}"
        )
    return result


def step_single(env: gymnasium.Env, action: Any) -> StepResult:
    """Step one environment. The result holds a number, two flags and a dict."""
    observation, reward, terminated, truncated, info = step_env(env, action)
    if not isinstance(reward, _NUMBERS):
        reward = as_numbers("the reward", reward)[0]
    if not (isinstance(terminated, _FLAGS) and isinstance(truncated, _FLAGS)):
        terminated = as_numbers("terminated", terminated, dtype=bool)[0]
        truncated = truncated is not None and as_numbers("truncated", truncated, dtype=bool)[0]
    if not isinstance(info, dict):
        info = dict(info or {})
    return observation, reward, terminated, truncated, info
