"""Gymnasium spaces as plain data, so that they can be compared, hashed and saved."""

import collections
import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputError, InputTypeError

__all__ = ["build_space", "describe_space", "map_space", "space_leaves"]

Path = tuple[Any, ...]  # the keys and indices that lead to a part of a space


def has_parts(space: spaces.Space) -> bool:
    """Whether it is a `Dict` or a `Tuple`."""
    return isinstance(space, (spaces.Dict, spaces.Tuple))


def parts_of(space: Any) -> dict[Any, spaces.Space]:
    """Each part of a `Dict` or a `Tuple`, by its key or index."""
    return space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space))


def map_space(function: Callable[..., Any], space: spaces.Space, *trees: Any) -> Any:
    """Apply `function(leaf_space, *leaves)` through `Dict` and `Tuple` spaces, in their shape."""
    if not has_parts(space):
        return function(space, *trees)
    results = {}
    for key, part in parts_of(space).items():
        results[key] = map_space(function, part, *(tree[key] for tree in trees))
    return results if isinstance(space, spaces.Dict) else tuple(results.values())


def space_leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The path and the space of each leaf, in the order of `map_space`."""
    if not has_parts(space):
        yield path, space
        return
    for key, part in parts_of(space).items():
        yield from space_leaves(part, (*path, key))


def sorted_leaves(space: spaces.Space) -> list[tuple[Path, Any]]:
    """`space_leaves` in the order of a pytree's leaves, in which a dict's keys are sorted."""
    return sorted(space_leaves(space), key=lambda leaf: leaf[0])


def choice_sizes(space: spaces.Space) -> list[int]:
    """The number of values of each choice in a space's `Discrete` and `MultiDiscrete` parts."""
    sizes = []
    for _, leaf in sorted_leaves(space):
        if isinstance(leaf, spaces.Discrete):
            sizes.append(int(leaf.n))
        elif isinstance(leaf, spaces.MultiDiscrete):
            sizes += leaf.nvec.ravel().tolist()
    return sizes


def part_name(path: Path, whole: str = "observation") -> str:
    """What messages call the part that a path leads to."""
    return whole + "".join(f"[{key!r}]" for key in path)


def part_at(tree: Any, path: Path) -> Any:
    """The part of a value that a path of `space_leaves` leads to."""
    for key in path:
        tree = tree[key]
    return tree


def seeded(space: spaces.Space, seed: int) -> Any:
    """A copy of `space` to draw from, which leaves its own generator alone."""
    space = copy.deepcopy(space)
    space.seed(seed)
    return space


def describe_space(space: spaces.Space, path: str = "") -> dict[str, Any]:
    """A JSON description of `space`, from which `build_space` makes an equal one.

    `path` says where the space lies inside a larger one, for the message of an error.
    """
    if isinstance(space, spaces.Dict):
        _check_keys(space)
        parts = {str(key): describe_space(part, f"{path}[{key!r}]") for key, part in space.items()}
        if all(isinstance(key, str) for key in space):
            return {"kind": "Dict", "spaces": parts}
        return {"kind": "Dict", "spaces": parts, "integer_keys": True}
    if isinstance(space, spaces.Tuple):
        items = [describe_space(part, f"{path}[{index}]") for index, part in enumerate(space)]
        return {"kind": "Tuple", "spaces": items}
    if isinstance(space, spaces.Box):
        details = {"kind": "Box", "low": _bound(space.low), "high": _bound(space.high)}
    elif isinstance(space, spaces.Discrete):
        details = {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    elif isinstance(space, spaces.MultiDiscrete):
        details = {"kind": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    elif isinstance(space, spaces.MultiBinary):
        details = {"kind": "MultiBinary"}
        if np.shape(space.n) == (1,):  # to Gymnasium, MultiBinary([2]) is not MultiBinary(2)
            details["listed"] = True
    else:
        where = f" at {path}" if path else ""
        raise InputTypeError(
            f"unsupported space {space!r:.200}{where}: use Box, Discrete, "
            "MultiDiscrete, MultiBinary, or a Dict or Tuple of these. A Gymnasium wrapper can "
            "convert it, and FilterObservation can drop a part"
        )
    return {**details, "shape": list(space.shape or ()), "dtype": str(space.dtype)}


def _check_keys(space: spaces.Dict) -> None:
    """Raise unless JAX can sort the keys, and a checkpoint can name its arrays by them."""
    is_text = all(isinstance(key, str) and key.isprintable() and key for key in space)
    is_whole = all(isinstance(key, int | np.integer) and not isinstance(key, bool) for key in space)
    if not (is_text or is_whole) or any(len(str(key)) > LIMITS["key length"] for key in space):
        raise InputTypeError(
            "the keys of a Dict space must all be whole numbers, or all printable text of 1 to "
            f"{LIMITS['key length']} characters, got {list(space)!r:.500}"
        )
    names = ["/".join(map(str, path)).rstrip("/") for path, _ in space_leaves(space)]
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise InputError(f"two parts of a Dict space would be saved as {name!r}: rename one")


def build_space(description: dict[str, Any]) -> spaces.Space:
    """The space that `describe_space` described."""
    kind = description["kind"]
    if kind == "Dict":
        as_key: Any = int if description.get("integer_keys") else str
        parts = description["spaces"].items()
        return spaces.Dict([(as_key(key), build_space(part)) for key, part in parts])
    if kind == "Tuple":
        return spaces.Tuple([build_space(part) for part in description["spaces"]])
    shape = tuple(description["shape"])
    dtype = np.dtype(description["dtype"]).type
    if np.prod(shape, dtype=float) > 2**27:
        raise InputError(f"a space of shape {shape} is above the limit of 2^27 numbers")
    if kind == "Box":
        low = np.full(shape, np.array(description["low"], dtype))
        high = np.full(shape, np.array(description["high"], dtype))
        return spaces.Box(low, high, shape, dtype)
    if kind == "Discrete":
        return spaces.Discrete(description["n"], start=description["start"], dtype=dtype)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(description["n"], dtype=dtype, start=description["start"])
    if kind == "MultiBinary":
        is_count = len(shape) == 1 and not description.get("listed")
        return spaces.MultiBinary(shape[0] if is_count else shape)
    raise InputError(f"unknown kind of space {kind!r}")


def _bound(bound: np.ndarray) -> Any:
    """A bound for JSON: one value if all are equal, and floats as text, since it has no inf."""
    if bound.size and np.all(bound == bound.flat[0]):
        bound = np.asarray(bound.flat[0])
    if bound.dtype.kind == "f":
        bound = bound.astype(str)
    return bound.tolist()
