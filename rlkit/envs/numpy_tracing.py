"""Tracing of plain NumPy code, by the protocols through which NumPy hands calls to other arrays."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np


def through_jax(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` for JAX's arrays, on which its calls of NumPy become those of `jax.numpy`.

    Code that needs an array's values, such as an `if` or `np.asarray`, raises.
    """
    return lambda *arrays: _bare(function(*map(_Traced, arrays)))


class _Traced(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, array: jax.Array) -> None:
        self.array = array

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **named: Any) -> Any:
        return _wrapping(getattr(getattr(jnp, ufunc.__name__), method))(*inputs, **named)

    def __array_function__(self, function: Any, types: Any, inputs: Any, named: Any) -> Any:
        module = {"numpy": jnp, "numpy.linalg": jnp.linalg}[function.__module__]
        return _wrapping(getattr(module, function.__name__))(*inputs, **named)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.array, name)
        return _wrapping(found) if callable(found) else _wrapped(found)

    def __getitem__(self, index: Any) -> "_Traced":
        return _Traced(self.array[_bare(index)])

    def __iter__(self) -> Iterator["_Traced"]:
        return map(_Traced, self.array)

    def __len__(self) -> int:
        return len(self.array)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a traced array has no values")

    __bool__ = __array__ = _refuse


def _wrapping(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs, **named: _wrapped(function(*_bare(inputs), **_bare(named)))


def _wrapped(tree: Any) -> Any:
    return jax.tree.map(lambda x: _Traced(x) if isinstance(x, jax.Array) else x, tree)


def _bare(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.array if isinstance(x, _Traced) else x, tree)
