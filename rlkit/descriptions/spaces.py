"""Gymnasium spaces as plain data, so that they can be compared, hashed and saved."""

import collections
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputError, InputTypeError

__all__ = ["build_space", "describe_space", "map_space", "space_leaves"]


def map_space(f: Callable[..., Any], space: spaces.Space, *trees: Any) -> Any:
    """Apply `f(leaf_space, *leaves)` through `Dict` and `Tuple` spaces, keeping the structure."""
    if isinstance(space, spaces.Dict):
        return {k: map_space(f, s, *(tree[k] for tree in trees)) for k, s in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_space(f, s, *(t[i] for t in trees)) for i, s in enumerate(space.spaces))
    return f(space, *trees)


def space_leaves(space: spaces.Space, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, Any]]:
    """The path and the space of each leaf, in the order of `map_space`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
        return
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from space_leaves(part, (*path, key))


def describe_space(space: spaces.Space, path: str = "") -> dict[str, Any]:
    """A JSON description of `space`, from which `build_space` makes an equal one."""
    if isinstance(space, spaces.Dict):
        _check_keys(space)
        parts = {str(key): describe_space(part, f"{path}[{key!r}]") for key, part in space.items()}
        numbered = {"integer_keys": True} if any(not isinstance(key, str) for key in space) else {}
        return {"kind": "Dict", "spaces": parts, **numbered}
    if isinstance(space, spaces.Tuple):
        return {
            "kind": "Tuple",
            "spaces": [describe_space(x, f"{path}[{i}]") for i, x in enumerate(space)],
        }
    if isinstance(space, spaces.Box):
        details = {"kind": "Box", "low": _bound(space.low), "high": _bound(space.high)}
    elif isinstance(space, spaces.Discrete):
        details = {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    elif isinstance(space, spaces.MultiDiscrete):
        details = {"kind": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    elif isinstance(space, spaces.MultiBinary):
        # To Gymnasium, MultiBinary([2]) does not equal MultiBinary(2).
        details = {"kind": "MultiBinary", **({"listed": True} if np.shape(space.n) == (1,) else {})}
    else:
        raise InputTypeError(
            f"unsupported space {space!r:.200}{f' at {path}' * bool(path)}: use Box, Discrete, "
            "MultiDiscrete, MultiBinary, or a Dict or Tuple of these. A Gymnasium wrapper can "
            "convert it, and FilterObservation can drop a part"
        )
    return {**details, "shape": list(space.shape or ()), "dtype": str(space.dtype)}


def _check_keys(space: spaces.Dict) -> None:
    """JAX sorts the keys, and a checkpoint names its arrays by them, with slashes between."""
    is_text = all(isinstance(key, str) and key.isprintable() and key for key in space)
    is_whole = all(isinstance(key, int | np.integer) and not isinstance(key, bool) for key in space)
    if not (is_text or is_whole) or any(len(str(key)) > LIMITS["key length"] for key in space):
        raise InputTypeError(
            "the keys of a Dict space must all be whole numbers, or all printable text of 1 to "
            f"{LIMITS['key length']} characters, got {list(space)!r:.500}"
        )
    names = ["/".join(map(str, path)).rstrip("/") for path, _ in space_leaves(space)]
    for name, count in collections.Counter(names).most_common(1):
        if count > 1:
            raise InputError(f"two parts of a Dict space would be saved as {name!r}: rename one")


def build_space(description: dict[str, Any]) -> spaces.Space:
    """The space that `describe_space` described."""
    kind = description["kind"]
    if kind == "Dict":
        key: Any = int if description.get("integer_keys") else str
        return spaces.Dict([(key(k), build_space(x)) for k, x in description["spaces"].items()])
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
        return spaces.MultiBinary(
            shape[0] if len(shape) == 1 and not description.get("listed") else shape
        )
    raise InputError(f"unknown kind of space {kind!r}")


def _bound(bound: np.ndarray) -> Any:
    """One value where all are equal. Floats are text, since JSON has no infinity."""
    if bound.size and np.all(bound == bound.flat[0]):
        bound = np.asarray(bound.flat[0])
    return (bound.astype(str) if bound.dtype.kind == "f" else bound).tolist()
