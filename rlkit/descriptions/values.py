"""Any Python value as plain data, or as a fingerprint that tells when two are the same."""

import dataclasses
import functools
import math
import sys
import types
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from gymnasium import spaces

CUSTOM = "<custom>"  # stands for the user's own code, which no file can hold
_DATA_KINDS = "biufSU"  # NumPy's codes for booleans, integers, floats, bytes and text


def unboxed(value: Any) -> Any:
    """A NumPy or JAX scalar as a Python number; anything else as it is."""
    is_scalar = isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0
    return value.item() if is_scalar and not isinstance(value, jax.core.Tracer) else value


def plain(value: Any, names: Mapping[str, Any] | None = None) -> Any:
    """`value` as JSON holds it. Code becomes its key in `names`, or else `CUSTOM`."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [plain(part, names) for part in value]
    for name, known in (names or {}).items():
        if known is value:
            return name
    return CUSTOM


def encoded(value: Any) -> Any:
    """Data as JSON holds it, marked so that `decoded` gives it back; `TypeError` for code."""
    value = unboxed(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in _DATA_KINDS:
        items = value.astype(str) if value.dtype.kind == "S" else value
        return {"__array__": [encoded(items.tolist()), value.dtype.str]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"__float__": str(value)}
    if type(value) in (list, tuple):
        parts = list(map(encoded, value))
        return parts if isinstance(value, list) else {"__tuple__": parts}
    if isinstance(value, dict):
        if all(isinstance(key, str) and key not in _MARKS for key in value):
            return {key: encoded(part) for key, part in value.items()}
        return {"__dict__": [list(map(encoded, item)) for item in value.items()]}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(f"{value!r} is not data")


def decoded(value: Any) -> Any:
    """The data that `encoded` marked: tuples, arrays, infinities and dicts with other keys."""
    if isinstance(value, list):
        return list(map(decoded, value))
    if not isinstance(value, dict):
        return value
    parts = {key: decoded(part) for key, part in value.items()}
    if len(parts) == 1:
        (mark,) = parts
        if mark in _MARKS:
            return _MARKS[mark](parts[mark])
    return parts


def _array(content: list[Any]) -> np.ndarray:
    items, dtype_code = content
    dtype = np.dtype(dtype_code)
    if dtype.kind not in _DATA_KINDS or dtype.itemsize > 2**12:
        raise ValueError(f"an array of {dtype} is not data")
    return np.array(items, dtype)


# For each mark that `encoded` writes, what rebuilds the value.
_MARKS: dict[str, Callable[[Any], Any]] = {
    "__array__": _array,
    "__dict__": dict,
    "__float__": float,
    "__tuple__": tuple,
}


def is_key(value: Any) -> bool:
    """Whether `value` is a typed random key, or an array or a shape of them."""
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def is_record(value: Any) -> bool:
    """Whether `value` is an instance of a dataclass."""
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def fingerprint(root: Any, opened: Callable[[Any], bool] = is_record) -> Hashable:
    """A value that is equal for things that were built alike, and so compile alike.

    Containers, arrays, spaces, Flax modules and the objects that `opened` accepts go by their
    content as it is now. Anything else compares as it does itself, so a function that a notebook
    redefines is new.
    """
    modules: dict[int, nn.Module] = {}  # holding a module keeps its id from being reused

    def visit(x: Any, parents: tuple[int, ...]) -> Hashable:
        if id(x) in parents:
            return "cycle", parents.index(id(x))
        parts = _parts(x, opened)
        if parts is None:
            return _atom(x)
        kind: Any = tuple if type(x) is list else type(x)
        if isinstance(x, nn.Module):
            # One module in two places shares its weights, and two equal modules do not.
            modules[id(x)] = x
            kind = kind, list(modules).index(id(x))
        return kind, tuple(visit(part, (*parents, id(x))) for part in parts)

    return visit(root, ())


def _parts(x: Any, opened: Callable[[Any], bool]) -> Any:
    """What `x` is made of, or None if it has no parts to look at."""
    if isinstance(x, list | tuple):
        return x
    if isinstance(x, Mapping):
        return list(x.items())
    if isinstance(x, nn.Module):
        return [getattr(x, field.name) for field in dataclasses.fields(x) if field.name != "parent"]
    if isinstance(x, functools.partial):
        return x.func, x.args, x.keywords
    if isinstance(x, jax.tree_util.PyTreeDef):
        return x.node_data(), *x.children()
    if isinstance(x, spaces.Space):
        return [item for item in vars(x).items() if item[0] != "_np_random"]
    if isinstance(x, types.FunctionType) and str(x.__module__).startswith("jax._src.nn.init"):
        # JAX's initialisers are closures, and two that were made alike compare unequal.
        captured = [cell.cell_contents for cell in x.__closure__ or ()]
        return x.__qualname__, captured, x.__defaults__
    if opened(x) and hasattr(x, "__dict__"):
        return list(vars(x).items())
    if is_record(x):
        return [getattr(x, field.name) for field in dataclasses.fields(x)]
    return None


def jax_function_name(x: Any) -> str | None:
    """The full name of one of JAX's own functions, or of the copy that pickling makes of one."""
    is_jitted = type(x) is type(jax.numpy.tanh)
    function = x.__getstate__()["fun"] if is_jitted else x  # a jitted copy has no name of its own
    home = str(getattr(function, "__module__", ""))
    name = str(getattr(function, "__name__", ""))
    if not home.startswith("jax."):
        return None
    original = getattr(sys.modules.get(home), name, None)
    is_copy = type(original) is type(x) and not isinstance(x, types.FunctionType | type)
    return f"{home}.{name}" if original is x or is_copy else None


def _atom(x: Any) -> Any:
    """The fingerprint of something that has no parts."""
    if isinstance(x, np.ndarray | jax.Array) and not isinstance(x, jax.core.Tracer):
        data = jax.device_get(jax.random.key_data(x) if is_key(x) else x)
        return x.shape, str(x.dtype), data.tobytes()
    if name := jax_function_name(x):
        return "jax", name
    try:
        hash(x)
    except TypeError:
        return object()  # it may change, so it equals nothing
    return type(x), x
