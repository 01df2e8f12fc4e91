"""The findings of a check, and the tests that compiled and host environments share."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from rlkit.descriptions.spaces import describe_space
from rlkit.errors import InputError


def kind_of(value: Any) -> str:
    """One of "bool", "integer" and "float" for an array or a number; else the name of its type."""
    if isinstance(value, bool | int | float):
        value = np.asarray(value)
    if not hasattr(value, "dtype"):
        return type(value).__name__
    kinds: dict[str, Any] = {"bool": jnp.bool_, "integer": jnp.integer, "float": jnp.floating}
    return next((k for k, t in kinds.items() if jnp.issubdtype(value.dtype, t)), str(value.dtype))


def is_numeric(value: Any) -> bool:
    return kind_of(value) in ("bool", "integer", "float")


def shape_of(value: Any) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))


def random_actions(space: spaces.Space, count: int, seed: int) -> list[Any]:
    """Samples of `space`, whose own generator is left alone."""
    space = copy.deepcopy(space)
    space.seed(seed)
    return [space.sample() for _ in range(count)]


class Problems:
    """Keeps the first example of each problem. Unless `strict`, what can be cast is allowed."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self._found: dict[str, str] = {}
        self._cause: Exception | None = None

    def add(self, problem: str, example: str = "") -> None:
        self._found.setdefault(problem, example)

    def report(self) -> None:
        """Raise if anything was found."""
        lines = [f"- {name}{': ' * bool(text)}{text}" for name, text in self._found.items()]
        if lines:
            title = f"the environment has {len(lines)} problem{'s' * (len(lines) > 1)}:"
            raise InputError("\n".join([title, *lines])) from self._cause

    @contextlib.contextmanager
    def catching(self, what: str) -> Iterator[None]:
        """Record an exception of the author's code, and leave the block."""
        try:
            yield
        except Exception as error:
            self._cause = self._cause or error
            self.add(f"{what} raised {type(error).__name__}", str(error).partition("\n")[0])

    def check_spaces(self, env: Any) -> bool:
        """Whether both spaces are ones that rlkit supports."""
        before = len(self._found)
        for name in ("observation_space", "action_space"):
            with self.catching(name):
                describe_space(getattr(env, name))
        return len(self._found) == before

    def check_length(
        self, call: str, result: Any, names: str, *lengths: int, advice: Any = None
    ) -> bool:
        """Whether `result` is a tuple of one of `lengths`. `advice` adds text, by its length."""
        is_tuple = isinstance(result, tuple | list)
        if is_tuple and len(result) in lengths:
            return True
        got = (
            f"{len(result)} values{advice(len(result)) if advice else ''}"
            if is_tuple
            else "one value"
        )
        self.add(f"{call} must return ({names})", f"got {got}")
        return False

    def check_outcome(self, reward: Any, terminated: Any, truncated: Any) -> bool:
        """Whether all three are scalars."""
        scalars = True
        outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
        for name, value in outcome.items():
            if not is_numeric(value) or shape_of(value) not in ((), () if self.strict else (1,)):
                self.add(f"{name} must be a scalar", f"got {kind_of(value)} {shape_of(value)}")
                scalars = False
            elif self.strict and name != "reward" and kind_of(value) != "bool":
                self.add(f"{name} must be a bool", f"got {kind_of(value)}")
        return scalars

    def check_layout(self, name: str, space: Any, value: Any) -> list[tuple[str, Any, Any]]:
        """Check structure, shapes and dtypes. Returns `(name, space, value)` of sound leaves."""
        if isinstance(space, spaces.Dict):
            if not isinstance(value, Mapping) or set(value) != set(space.spaces):
                got = list(value) if isinstance(value, Mapping) else kind_of(value)
                self.add(f"{name} must be a dict with the keys {list(space.spaces)}", f"got {got}")
                return []
            keys: list[Any] = list(space.spaces)
        elif isinstance(space, spaces.Tuple):
            if not isinstance(value, tuple | list) or len(value) != len(space):
                self.add(f"{name} must be a tuple of {len(space)}")
                return []
            keys = list(range(len(space)))
        else:
            return [(name, space, value)] if self._check_leaf(name, space, value) else []
        parts = [self.check_layout(f"{name}[{key!r}]", space[key], value[key]) for key in keys]
        return [leaf for part in parts for leaf in part]

    def _check_leaf(self, name: str, space: Any, value: Any) -> bool:
        if not is_numeric(value):
            self.add(f"{name} must be an array", f"got {kind_of(value)}")
            return False
        dtype = np.dtype(getattr(value, "dtype", type(value)))
        # Floats of any width become float32, and codes may be any integer; pixels must be uint8.
        wrong = kind_of(value) == "float" and kind_of(space) != "float"
        if self.strict and isinstance(space, spaces.Box):
            wrong = kind_of(value) != kind_of(space) or (space.dtype == np.uint8 != dtype)
        if wrong:
            self.add(f"{name} has dtype {dtype}, but its space has {space.dtype}")
        if shape_of(value) != space.shape:
            self.add(f"{name} has shape {shape_of(value)}, but its space has {space.shape}")
        return shape_of(value) == space.shape

    def check_values(self, name: str, space: Any, values: Any) -> None:
        """Check one value of a leaf space, or a stack of them."""
        values = np.asarray(values)
        if isinstance(space, spaces.Box):
            low, high = space.low, space.high
            if space.dtype.kind == "f" and values.dtype.kind == "f":
                with np.errstate(over="ignore"):  # Compared as the learner sees them.
                    low, high, values = (x.astype(np.float32) for x in (low, high, values))
        elif isinstance(space, spaces.MultiBinary):
            low, high = np.array(0), np.array(1)
        else:
            count = space.n if isinstance(space, spaces.Discrete) else space.nvec
            low, high = space.start, space.start + count - 1
        self.check_finite(name, values)
        low, high, values = (x.ravel() for x in np.broadcast_arrays(low, high, values))
        outside = np.flatnonzero(np.isfinite(values) & ((values < low) | (values > high)))
        for at in outside[:1]:
            example = f"{values[at]!s} is not in [{low[at]!s}, {high[at]!s}]"
            self.add(f"{name} is outside its space", example)

    def check_finite(self, name: str, values: Any) -> None:
        if not np.isfinite(values).all():
            self.add(f"{name} is not finite")
