"""Frozen pytrees of checked settings: the base of algorithms and built-in environments."""

import dataclasses
import functools
import numbers
import operator
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np

from rlkit.errors import suggest

__all__ = ["Configurable", "setting"]

_BOUNDS: dict[str, Callable[[Any, Any], Any]] = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}


def setting(
    default: Any = dataclasses.MISSING,
    *,
    help: str = "",
    choices: Collection[str] = (),
    kw_only: bool = True,
    **bounds: float,
) -> Any:
    """Declare a field of a `Configurable`, with its help text and its allowed values.

    Args:
        default: The value when none is given.
        help: One line, shown by the command line.
        choices: The strings that the field may hold.
        kw_only: Whether the field must be passed by name.
        **bounds: Any of `above`, `at_least`, `below` and `at_most`.
    """
    for name in bounds.keys() - _BOUNDS.keys():
        raise TypeError(f"setting has no argument {name!r}{suggest(name, _BOUNDS)}")
    metadata = {"help": help, "choices": tuple(choices), "bounds": bounds}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


def kind_of(field: dataclasses.Field) -> tuple[str, bool]:
    """A field's type by name ("float", "int", "bool" or other), and whether it may be None."""
    text = field.type.__name__ if isinstance(field.type, type) else str(field.type)
    kind = re.sub(r"^(?:typing\.)?Optional\[(.*)\]$|^(.*) \| None$", r"\1\2", text)
    return kind, kind != text


def check_count(name: str, value: Any, at_least: int = 1) -> int:
    """`value` as an int. A whole float such as 1e6 passes; anything else raises."""
    count = _as_int(name, value)
    _check_bounds(name, count, {"at_least": at_least})
    return count


def check_number(name: str, value: Any, **bounds: float) -> Any:
    """`value` as a finite float, or an array of them, within `bounds`. A tracer passes."""
    if isinstance(value, jax.core.Tracer):
        return value
    number = _as_float(name, value)
    _check_bounds(name, number, bounds)
    return number


def check_flag(name: str, value: Any) -> bool:
    """`value` as a bool. Numbers and strings raise."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def _as_int(name: str, value: Any) -> int:
    if isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
        value = value.item() if value.ndim == 0 else value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, fixed before tracing, got {value!r}")
    if not isinstance(value, numbers.Integral) and not float(value).is_integer():
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    return int(value)  # type: ignore[call-overload]


def _as_float(name: str, value: Any) -> float | np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not np.all(np.abs(array) <= np.finfo(np.float32).max):
        raise ValueError(f"{name} must be finite in float32, got {value!r}")
    # One type for every scalar, since 0, 0.0 and float32(0) would each compile anew.
    return float(array) if array.ndim == 0 else array.astype(np.float32)


def _check_bounds(name: str, value: Any, bounds: Mapping[str, float]) -> None:
    if not all(np.all(_BOUNDS[side](value, limit)) for side, limit in bounds.items()):
        wanted = " and ".join(f"{side.replace('_', ' ')} {limit}" for side, limit in bounds.items())
        raise ValueError(f"{name} must be {wanted}, got {value}")


def _checked(field: dataclasses.Field, value: Any) -> Any:
    name, (kind, optional) = field.name, kind_of(field)
    if value is None and optional:
        return None
    bounds, choices = field.metadata.get("bounds", {}), field.metadata.get("choices")
    if kind == "float":
        return check_number(name, value, **bounds)
    if kind == "bool":
        return check_flag(name, value)
    if kind == "int":
        value = _as_int(name, value)
        _check_bounds(name, value, bounds)
    elif choices and value not in choices and (kind == "str" or not callable(value)):
        raise ValueError(f"unknown {name} {value!r}{suggest(value, choices)}")
    return value


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(setting,))
class Configurable:
    """A frozen dataclass and pytree whose `float` fields are leaves and whose others are static.

    A changed float therefore compiles nothing, and `vmap` can sweep it. The constructor and
    `replace` check and cast concrete values and let tracers pass. Unflattening checks nothing,
    because `vmap` and `eval_shape` put placeholders in the leaves.

    Example:
        >>> class Decay(Configurable):
        ...     rate: float = setting(default=0.5, above=0, at_most=1)
        ...     steps: int = 3
        >>> jax.tree.leaves(Decay().replace(rate=1))
        [1.0]
    """

    # On the class and not in closures: cloudpickle rebuilds a notebook's class by running
    # `__init_subclass__` on an empty one, and sets its attributes afterwards.
    _traced: ClassVar[tuple[str, ...]]
    _static: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        fields = {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
        cls._traced = tuple(name for name, field in fields.items() if kind_of(field)[0] == "float")
        cls._static = tuple(name for name in fields if name not in cls._traced)
        assign = cls.__init__

        @functools.wraps(assign)
        def initialize(self: Configurable, *args: Any, **values: Any) -> None:
            for name in values.keys() - fields.keys():
                raise TypeError(f"{cls.__name__} has no setting {name!r}{suggest(name, fields)}")
            assign(self, *args, **values)
            vars(self).update({n: _checked(f, getattr(self, n)) for n, f in fields.items()})
            self.check()

        def flatten(self: Configurable) -> tuple[list[Any], tuple[Any, ...]]:
            values = vars(self)
            leaves = [(jax.tree_util.GetAttrKey(name), values[name]) for name in cls._traced]
            return leaves, tuple(values[name] for name in cls._static)

        def unflatten(fixed: tuple[Any, ...], leaves: Any) -> Configurable:
            self = object.__new__(cls)
            vars(self).update(zip(cls._static + cls._traced, (*fixed, *leaves), strict=True))
            return self

        cls.__init__ = initialize  # type: ignore[method-assign, assignment]
        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def check(self) -> None:
        """Raise if the settings do not fit together. Subclasses extend this."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed and checked."""
        return type(self)(**{**settings_of(self), **changes})


def settings_of(configurable: Any) -> dict[str, Any]:
    """Every field of a `Configurable` by name."""
    return {f.name: getattr(configurable, f.name) for f in dataclasses.fields(configurable)}
