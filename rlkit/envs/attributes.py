"""Which attributes of a class hold its settings, read from the code of its methods.

An attribute is a setting if it is a constant of the class, or if the constructor stores its
argument of that name there. One that another method assigns is state. One that the constructor
computes, as in `self.name = name or uuid4().hex`, may differ each time, and is no setting either.
"""

import dis
import enum
import functools
import inspect
import itertools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

# A statement that uses no names but these and the arguments gives the same result each time.
_REPEATABLE = {
    *("bool", "int", "float", "str", "tuple", "list", "dict", "copy", "deepcopy", "Path"),
    *("np", "numpy", "jnp", "array", "asarray", "float32", "float64", "int32", "int64"),
    *("super", "__class__", "__init__", "isinstance", "len", "min", "max", "abs"),
}
_USES_A_NAME = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_ENDS_A_STATEMENT = ("STORE_", "POP_TOP", "RAISE_")


def is_constant(value: Any) -> bool:
    """Whether `value` is a number, text, a member of an enum, or a tuple of these."""
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return isinstance(value, int | float | str | np.number | np.bool_ | enum.Enum)


@functools.lru_cache(maxsize=256)
def setting_names(kind: type) -> list[str]:
    """The attributes of `kind` that may hold a setting."""
    parameters: set[str] = set()
    constants: set[str] = set()
    assigned: set[str] = set()
    unsteady: set[str] = set()
    for base in kind.__mro__:
        for name, member in vars(base).items():
            if is_constant(member) and not name.startswith("_"):
                constants.add(name)
            # A property has a setter, and a class method or a static method has a function.
            method = getattr(member, "__func__", member)
            method = member.fset if isinstance(member, property) else method
            if not isinstance(method, types.FunctionType):
                continue
            code = getattr(inspect.unwrap(method), "__code__", method.__code__)
            if name not in ("__init__", "__post_init__"):
                unsteady.update(_assigned_by(code))
                continue
            arguments = set(inspect.signature(method).parameters)
            if "__init__" not in unsteady:  # else a subclass computed this base's arguments
                parameters |= arguments | {f"_{argument}" for argument in arguments}
            assigned.update(_assigned_by(code))
            unsteady |= _computed_by(code, arguments)
    # A constant that the constructor assigns may count the instances.
    return sorted((parameters | (constants - assigned)) - unsteady - {"env"})


def _assigned_by(code: types.CodeType) -> Iterator[str]:
    """The attributes that a function assigns, of whatever object."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_ATTR":
            yield instruction.argval
        elif isinstance(instruction.argval, types.CodeType):
            yield from _assigned_by(instruction.argval)


def _computed_by(code: types.CodeType, arguments: set[str]) -> set[str]:
    """The names that a constructor assigns from more than its `arguments`.

    `__init__` is among them if the constructor passes such a value to that of a base class.
    """
    computed: set[str] = set()
    read: set[str] = set()
    lines = itertools.groupby(dis.get_instructions(code), lambda x: x.positions and x.positions[0])
    for _, line in lines:
        written: set[str] = set()
        is_complete = False
        for instruction in line:
            is_complete |= instruction.opname.startswith(_ENDS_A_STATEMENT)
            if instruction.opcode in _USES_A_NAME:
                names = written if instruction.opname.startswith("STORE_") else read
                names.update(np.ravel(instruction.argval))  # from Python 3.13 on, it may be two
        if is_complete:
            if read - _REPEATABLE - (arguments - computed):
                computed |= written | (read & {"__init__"})
            read = set()
    return computed
