"""When two networks are the same, so that they can share compiled programs."""

import dataclasses
import functools
import sys
import types
from collections.abc import Hashable, Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np


def fingerprint(root: Any) -> Hashable:
    """A value that is equal for modules that were built alike, lists and initialisers included.

    Anything else compares as it does itself, so a function that a notebook redefines is new.
    """
    order: dict[int, int] = {}

    def visit(x: Any) -> Any:
        if isinstance(x, nn.Module):
            # One module in two places shares its weights, and two equal modules do not.
            number = order.setdefault(id(x), len(order))
            names = [field.name for field in dataclasses.fields(x) if field.name != "parent"]
            return type(x), number, visit([getattr(x, name) for name in names])
        if isinstance(x, functools.partial):
            return visit([x.func, x.args, x.keywords])
        if isinstance(x, list | tuple):
            return tuple(map(visit, x))
        if isinstance(x, Mapping):
            return visit(list(x.items()))
        if isinstance(x, np.ndarray | jax.Array):
            return x.shape, str(x.dtype), x.tobytes()
        if callable(x) and (home := str(getattr(x, "__module__", ""))).startswith("jax."):
            # A name, unlike a jitted function, is still equal after pickling.
            if getattr(sys.modules.get(home), name := getattr(x, "__name__", ""), None) is x:
                return home, name
            if isinstance(x, types.FunctionType) and home.endswith(".initializers"):
                closure = [cell.cell_contents for cell in x.__closure__ or ()]
                return home, x.__qualname__, visit([closure, x.__defaults__])
        try:
            hash(x)
        except TypeError:
            return object()  # it may change, so it equals nothing
        return x

    return visit(root)
