"""Gymnasium spaces as plain data, so that they can be compared, hashed and saved."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.errors import InputError, InputTypeError

__all__ = ["build_space", "describe_space", "map_space"]


def map_space(f: Callable[..., Any], space: spaces.Space, *trees: Any) -> Any:
    """Apply `f(leaf_space, *leaves)` through `Dict` and `Tuple` spaces, keeping the structure."""
    if isinstance(space, spaces.Dict):
        return {k: map_space(f, s, *(tree[k] for tree in trees)) for k, s in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_space(f, s, *(t[i] for t in trees)) for i, s in enumerate(space.spaces))
    return f(space, *trees)


def describe_space(space: spaces.Space) -> dict[str, Any]:
    """A JSON description of `space`, from which `build_space` makes an equal one."""
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "spaces": {k: describe_space(space[k]) for k in sorted(space)}}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "spaces": [describe_space(part) for part in space.spaces]}
    if isinstance(space, spaces.Box):
        details = {"kind": "Box", "low": _bound(space.low), "high": _bound(space.high)}
    elif isinstance(space, spaces.Discrete):
        details = {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    elif isinstance(space, spaces.MultiDiscrete):
        details = {"kind": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    elif isinstance(space, spaces.MultiBinary):
        details = {"kind": "MultiBinary"}
    else:
        raise InputTypeError(
            f"unsupported space {space!r}: use Box, Discrete, MultiDiscrete, MultiBinary, or a "
            "Dict or Tuple of these. A Gymnasium wrapper can convert it"
        )
    return {**details, "shape": list(space.shape or ()), "dtype": str(space.dtype)}


def build_space(description: dict[str, Any]) -> spaces.Space:
    """The space that `describe_space` described."""
    kind = description["kind"]
    if kind == "Dict":
        return spaces.Dict({k: build_space(part) for k, part in description["spaces"].items()})
    if kind == "Tuple":
        return spaces.Tuple([build_space(part) for part in description["spaces"]])
    shape, dtype = tuple(description["shape"]), np.dtype(description["dtype"]).type
    if np.prod(shape, dtype=float) > 2**27:
        raise InputError(f"a space of shape {shape} is above the limit of 2^27 numbers")
    if kind == "Box":
        low, high = (np.array(description[side], dtype) for side in ("low", "high"))
        return spaces.Box(np.full(shape, low), np.full(shape, high), shape, dtype)
    if kind == "Discrete":
        return spaces.Discrete(description["n"], start=description["start"], dtype=dtype)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(description["n"], dtype=dtype, start=description["start"])
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    raise InputError(f"unknown kind of space {kind!r}")


def _bound(bound: np.ndarray) -> Any:
    """One value where all are equal. Floats are text, since JSON has no infinity."""
    if bound.size and np.all(bound == bound.flat[0]):
        bound = np.asarray(bound.flat[0])
    return (bound.astype(str) if bound.dtype.kind == "f" else bound).tolist()
