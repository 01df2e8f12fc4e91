"""Frozen pytrees of checked settings: the base of algorithms and built-in environments."""

import dataclasses
import functools
import inspect
import numbers
import operator
import sys
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax
import numpy as np

from rlkit.descriptions.limits import LIMITS
from rlkit.descriptions.values import CUSTOM, unboxed
from rlkit.errors import InputError, InputTypeError, suggest

__all__ = ["CUSTOM", "LIMITS", "Configurable", "Setting", "describe_settings", "setting"]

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
    static: bool = False,
    **bounds: float,
) -> Any:
    """Declare a field of a `Configurable`, with its help text and its allowed values.

    Args:
        default: The value when none is given.
        help: One line, shown by the command line.
        choices: The strings that the field may hold.
        kw_only: Whether the field must be passed by name.
        static: For a float that decides a shape: it is no leaf, so a new value compiles anew.
        **bounds: Any of `above`, `at_least`, `below` and `at_most`.
    """
    for name in bounds.keys() - _BOUNDS.keys():
        raise InputTypeError(f"setting has no argument {name!r}{suggest(name, _BOUNDS)}")
    metadata = {"help": help, "choices": tuple(choices), "bounds": bounds, "static": static}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


class Setting(NamedTuple):
    """What one setting may hold. Python and the command line check values by the same rule.

    Attributes:
        kind: "float", "int" or "bool". Any other kind is checked only against `choices`.
        help: One line that stands alone.
        default: The value when none is given.
        optional: Whether it may be None.
        choices: The strings that it may hold. Unless its kind is "str", a function passes too.
        bounds: Any of `above`, `at_least`, `below` and `at_most`.
        static: It is no leaf, though it is a float.
    """

    kind: str
    help: str = ""
    default: Any = None
    optional: bool = False
    choices: tuple[str, ...] = ()
    bounds: Mapping[str, float] = {}
    static: bool = False

    def check(self, name: str, value: Any) -> Any:
        """`value` as this kind, or an `InputError` that calls it `name`."""
        if value is None and self.optional:
            return None
        if self.static and (isinstance(value, jax.core.Tracer) or np.ndim(value)):
            raise InputTypeError(f"{name} must be one number, fixed before tracing, got {value!r}")
        if self.kind == "float":
            return check_number(name, value, **self.bounds)
        if self.kind == "bool":
            return check_flag(name, value)
        if self.kind == "int":
            value = _as_int(name, value)
            _check_bounds(name, value, self.bounds)
        is_code = callable(value) and self.kind != "str"
        if self.choices and not is_code and value not in self.choices:
            raise InputError(f"unknown {name} {value!r}{suggest(value, self.choices)}")
        return value


def describe_settings(kind: type["Configurable"]) -> dict[str, Setting]:
    """Every field of a class such as `rlkit.TRPO`, by name."""
    return dict(kind._settings)


def _describe(field: dataclasses.Field, module: str, inherited: Setting | None) -> Setting:
    """A field that is declared again without help, choices or bounds keeps those that it had."""
    holder = types.SimpleNamespace(__annotations__={"hint": field.type})
    try:
        names = getattr(sys.modules.get(module), "__dict__", {})
        hint = typing.get_type_hints(holder, names)["hint"]
    except (AttributeError, NameError, SyntaxError, TypeError):  # only a type checker knows it
        hint = Any
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    members = set(typing.get_args(hint)) if is_union else {hint}
    kinds = (x.__name__ for x in (float, int, bool, str) if members - {type(None)} == {x})
    given = {name: x for name, x in field.metadata.items() if x and name in Setting._fields}
    return (inherited or Setting(""))._replace(
        kind=next(kinds, "other"), default=field.default, optional=type(None) in members, **given
    )


def check_count(name: str, value: Any, at_least: int = 1, **bounds: float) -> int:
    """`value` as an int. A whole float such as 1e6 passes; anything else raises."""
    count = _as_int(name, value)
    _check_bounds(name, count, {"at_least": at_least, **bounds})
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
        raise InputTypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def _as_int(name: str, value: Any) -> int:
    value = unboxed(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        when = ", fixed before tracing" * isinstance(value, jax.core.Tracer)
        raise InputTypeError(f"{name} must be a whole number{when}, got {value!r}")
    if not isinstance(value, numbers.Integral) and not float(value).is_integer():
        raise InputError(f"{name} must be a whole number, got {value!r}")
    return int(value)  # type: ignore[call-overload]


def _as_float(name: str, value: Any) -> float | np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf":
        raise InputTypeError(f"{name} must be a number, got {value!r}")
    if not np.all(np.abs(array) <= np.finfo(np.float32).max):
        raise InputError(f"{name} must be finite in float32, got {value!r}")
    # One type for every scalar, since 0, 0.0 and float32(0) would each compile anew.
    return float(array) if array.ndim == 0 else array.astype(np.float32)


def _check_bounds(name: str, value: Any, bounds: Mapping[str, float]) -> None:
    if not all(np.all(_BOUNDS[side](value, limit)) for side, limit in bounds.items()):
        wanted = " and ".join(
            f"{side.replace('_', ' ')} {limit:,}" for side, limit in bounds.items()
        )
        raise InputError(f"{name} must be {wanted}, got {value}")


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
    _settings: ClassVar[dict[str, Setting]] = {}
    _traced: ClassVar[tuple[str, ...]]
    _static: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        inherited = {k: v for base in cls.__mro__[:0:-1] for k, v in _own(base).items()}
        declared = dict(inspect.get_annotations(cls))
        # A dataclass would ignore a new default that comes without an annotation.
        for name in (inherited.keys() & vars(cls).keys()) - declared.keys():
            declared[name] = cls.__dataclass_fields__[name].type  # type: ignore[attr-defined]
            cls.__annotations__ = declared
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        cls._settings = fields = {
            field.name: _describe(field, cls.__module__, inherited.get(field.name))
            if field.name in declared or field.name not in inherited
            else inherited[field.name]
            for field in dataclasses.fields(cls)  # type: ignore[arg-type]
        }
        cls._traced = tuple(
            name for name, x in fields.items() if x.kind == "float" and not x.static
        )
        cls._static = tuple(name for name in fields if name not in cls._traced)
        assign = cls.__init__

        @functools.wraps(assign)
        def initialize(self: Configurable, *args: Any, **values: Any) -> None:
            for name in values.keys() - fields.keys():
                raise InputTypeError(
                    f"{cls.__name__} has no setting {name!r}{suggest(name, fields)}"
                )
            assign(self, *args, **values)
            vars(self).update({n: f.check(n, getattr(self, n)) for n, f in fields.items()})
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


def _own(kind: type) -> dict[str, Setting]:
    return vars(kind).get("_settings", {})


def settings_of(configurable: Any) -> dict[str, Any]:
    """Every field of a `Configurable` by name."""
    return {f.name: getattr(configurable, f.name) for f in dataclasses.fields(configurable)}
