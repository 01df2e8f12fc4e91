"""The findings of a check, and the tests that compiled and host environments share."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from rlkit.descriptions.spaces import describe_space, part_at, part_name, space_leaves
from rlkit.envs.boundary import whole_range
from rlkit.errors import InputError

_KINDS: dict[str, Any] = {"bool": jnp.bool_, "integer": jnp.integer, "float": jnp.floating}


def kind_of(value: Any) -> str:
    """One of "bool", "integer" and "float" for an array or a number; else the name of its type."""
    if isinstance(value, int | float):
        value = np.asarray(value)
    if not hasattr(value, "dtype"):
        return type(value).__name__
    for kind, dtype in _KINDS.items():
        if jnp.issubdtype(value.dtype, dtype):
            return kind
    return str(value.dtype)


class Problems:
    """Keeps the first example of each problem. Unless `strict`, what can be cast is allowed."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.lines: dict[str, str] = {}
        self._cause: Exception | None = None

    def add(self, problem: str, example: str = "") -> None:
        """Record a problem, unless it is known already."""
        self.lines.setdefault(problem, f"- {problem}: {example}".removesuffix(": "))

    def report(self) -> None:
        """Raise if anything was found."""
        if self.lines:
            noun = "problems" if len(self.lines) > 1 else "problem"
            title = f"the environment has {len(self.lines)} {noun}:"
            raise InputError("\n".join([title, *self.lines.values()])) from self._cause

    @contextlib.contextmanager
    def catching(self, what: str) -> Iterator[None]:
        """Record an exception of the author's code, and leave the block."""
        try:
            yield
        except Exception as error:  # noqa: BLE001  The user's code may raise anything.
            self._cause = self._cause or error
            self.add(f"{what} raised {type(error).__name__}", str(error).partition("\n")[0])

    def check_spaces(self, env: Any) -> bool:
        """Whether both spaces are ones that rlkit supports."""
        for name in ("observation_space", "action_space"):
            with self.catching(name):
                describe_space(getattr(env, name))
        return not self.lines

    def check_scalar(self, name: str, value: Any, allows_axis: bool = False) -> bool:
        """Whether `value` is one number. With `allows_axis`, it may have shape `(1,)`."""
        shape = getattr(value, "shape", ())
        if kind_of(value) in _KINDS and (shape == () or (allows_axis and shape == (1,))):
            return True
        self.add(f"{name} must be a scalar", f"got {kind_of(value)} {shape}")
        return False

    def check_outcome(self, reward: Any, terminated: Any, truncated: Any) -> None:
        """Check what a step gives beside its observation."""
        is_scalar = self.check_scalar("reward", reward, not self.strict)
        if is_scalar and not isinstance(reward, jax.ShapeDtypeStruct):
            self.check_finite("reward", reward)
        for name, flag in {"terminated": terminated, "truncated": truncated}.items():
            is_scalar = self.check_scalar(name, flag, not self.strict)
            if is_scalar and self.strict and kind_of(flag) != "bool":
                self.add(f"{name} must be a bool", f"got {kind_of(flag)}")

    def check_observation(
        self, method: str, space: spaces.Space, observation: Any, *batch: int
    ) -> None:
        """Check what `method` gave: one observation, or as many as `batch` says."""
        parts = dict(space_leaves(space))
        if len(jax.tree.leaves(observation)) > len(parts):
            self.add(f"{method}'s observation has more parts than its space")
        for path, part in parts.items():
            name = f"{method}'s {part_name(path)}"
            try:
                value = part_at(observation, path)
            except (LookupError, TypeError):
                self.add(f"{name} is missing")
            else:
                self._check_array(name, part, value, batch + part.shape)

    def _check_array(self, name: str, space: Any, value: Any, shape: tuple[int, ...]) -> None:
        """Check the dtype, the shape and, unless it is traced, the values of one part."""
        if kind_of(value) not in _KINDS:
            self.add(f"{name} must be an array", f"got {kind_of(value)}")
            return
        is_traced = isinstance(value, jax.ShapeDtypeStruct)
        array: Any = value if is_traced else np.asarray(value)
        # Floats of any width become float32, and codes may be any integer; pixels must be uint8.
        is_wrong = kind_of(array) == "float" and kind_of(space) != "float"
        if self.strict and isinstance(space, spaces.Box):
            is_wrong = kind_of(array) != kind_of(space)
            is_wrong |= space.dtype == np.uint8 and array.dtype != np.uint8
        if is_wrong:
            self.add(f"{name} has dtype {array.dtype}, but its space has {space.dtype}")
        if array.shape != shape:
            self.add(f"{name} has shape {array.shape}, but its space has {space.shape}")
        elif not is_traced:
            self._check_values(name, space, array)

    def _check_values(self, name: str, space: Any, values: np.ndarray) -> None:
        self.check_finite(name, values)
        bounds = (space.low, space.high) if isinstance(space, spaces.Box) else whole_range(space)
        arrays: Any = np.broadcast_arrays(values, *bounds)
        if space.dtype.kind == values.dtype.kind == "f":
            with np.errstate(over="ignore"):  # They are compared as the learner sees them.
                arrays = np.array(arrays, np.float32)
        values, low, high = arrays
        is_outside = np.isfinite(values) & ((values < low) | (values > high))
        if is_outside.any():
            example = [array[is_outside][0] for array in arrays]
            self.add(f"{name} is outside its space", "{!s} is not in [{!s}, {!s}]".format(*example))

    def check_finite(self, name: str, values: Any) -> None:
        """Record NaN or infinity among `values`."""
        if not np.isfinite(values).all():
            self.add(f"{name} is not finite")
