"""Frozen pytrees of checked settings: the base of algorithms and built-in environments."""

import dataclasses
import functools
import inspect
import numbers
import operator
import sys
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax
import numpy as np

from rlkit.descriptions.limits import LIMITS
from rlkit.descriptions.values import CUSTOM, unboxed
from rlkit.errors import InputError, InputTypeError, suggest

__all__ = [
    "CUSTOM",
    "LIMITS",
    "Configurable",
    "Setting",
    "describe_settings",
    "setting",
    "traced_settings",
]

_BOUNDS: dict[str, Callable[[Any, Any], Any]] = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}
_KINDS: dict[Any, str] = {
    float: "float",
    int: "int",
    bool: "bool",
    str: "str",
    tuple[str, ...]: "names",
}


def setting(
    default: Any = dataclasses.MISSING,
    *,
    help: str = "",
    choices: Collection[str] = (),
    kw_only: bool = True,
    static: bool = False,
    derive: Callable[[Any], Any] | None = None,
    **bounds: float,
) -> Any:
    """Declare a field of a `Configurable`, with its help text and its allowed values.

    Args:
        default: The value when none is given.
        help: One line, shown by the command line.
        choices: The strings that the field may hold.
        kw_only: Whether the field must be passed by name.
        static: For a float that decides a shape: it is no leaf, so a new value compiles anew.
        derive: Gives the value in place of None, from the object whose field this is.
        **bounds: Any of `above`, `at_least`, `below` and `at_most`.
    """
    for name in bounds:
        if name not in _BOUNDS:
            raise InputTypeError(f"setting has no argument {name!r}{suggest(name, _BOUNDS)}")
    metadata = {
        "help": help,
        "choices": tuple(choices),
        "bounds": bounds,
        "static": static,
        "derive": derive,
    }
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


class Setting(NamedTuple):
    """What one setting may hold. Python and the command line check values by the same rule.

    Attributes:
        kind: "float", "int", "bool", "str", "names" for a `tuple[str, ...]`, or "other". All but
            the first three are checked only against `choices`.
        help: One line that stands alone.
        default: The value when none is given.
        optional: Whether it may be None.
        choices: The strings that it may hold. Unless its kind is "str", a function passes too.
        bounds: Any of `above`, `at_least`, `below` and `at_most`.
        static: It is no leaf, though it is a float.
        derive: Gives the value in place of None, from the object that has the setting.
    """

    kind: str
    help: str = ""
    default: Any = None
    optional: bool = False
    choices: tuple[str, ...] = ()
    bounds: Mapping[str, float] = {}
    static: bool = False
    derive: Callable[[Any], Any] | None = None

    def check(self, name: str, value: Any) -> Any:
        """Return `value` as this kind, or raise an `InputError` that calls it `name`."""
        if value is None and self.optional:
            return None
        if self.static and (isinstance(value, jax.core.Tracer) or np.ndim(value)):
            raise InputTypeError(f"{name} must be one number, fixed before tracing, got {value!r}")
        if self.kind == "float":
            return check_number(name, value, **self.bounds)
        if self.kind == "bool":
            return check_flag(name, value)
        if self.kind == "int":
            value = _within(name, _as_int(name, value), self.bounds)
        is_code = callable(value) and self.kind != "str"
        if self.choices and not is_code and value not in self.choices:
            raise InputError(f"unknown {name} {value!r}{suggest(value, self.choices)}")
        return value


def check_count(name: str, value: Any, at_least: int = 1, **bounds: float) -> int:
    """Return `value` as an int within the bounds. A whole float such as 1e6 passes."""
    return _within(name, _as_int(name, value), {"at_least": at_least, **bounds})


def check_number(name: str, value: Any, **bounds: float) -> Any:
    """Return `value` as a finite float, or an array of them, within `bounds`. A tracer passes."""
    if isinstance(value, jax.core.Tracer):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "iu" and not jax.dtypes.issubdtype(array.dtype, np.floating):
        raise InputTypeError(f"{name} must be a number, got {value!r}")
    if not np.all(np.abs(array) <= np.finfo(np.float32).max):
        raise InputError(f"{name} must be finite in float32, got {value!r}")
    # One type for every scalar, since 0, 0.0 and float32(0) would each compile anew.
    return _within(name, array.astype(np.float32) if array.ndim else float(array), bounds)


def check_flag(name: str, value: Any) -> bool:
    """Return `value` as a bool. Numbers and strings raise."""
    if not isinstance(value, bool | np.bool_):
        raise InputTypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def _as_int(name: str, value: Any) -> int:
    value = unboxed(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        when = ", fixed before tracing" if isinstance(value, jax.core.Tracer) else ""
        raise InputTypeError(f"{name} must be a whole number{when}, got {value!r}")
    if value % 1:  # also for NaN and infinity
        raise InputError(f"{name} must be a whole number, got {value!r}")
    return int(value)  # type: ignore[call-overload]


def _within(name: str, value: Any, bounds: Mapping[str, float]) -> Any:
    """Return `value`, or raise if it is outside the bounds."""
    if not all(np.all(_BOUNDS[side](value, limit)) for side, limit in bounds.items()):
        wanted = " and ".join(
            f"{side.replace('_', ' ')} {limit:,}" for side, limit in bounds.items()
        )
        raise InputError(f"{name} must be {wanted}, got {value}")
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
    _settings: ClassVar[dict[str, Setting]] = {}
    _traced: ClassVar[tuple[str, ...]]
    _static: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._settings = _make_dataclass(cls)
        cls._traced = traced_settings(cls)
        cls._static = tuple(name for name in cls._settings if name not in cls._traced)
        set_fields = cls.__init__

        @functools.wraps(set_fields)
        def set_and_check_fields(self: Configurable, *args: Any, **values: Any) -> None:
            for name in values:
                if name not in cls._settings:
                    hint = suggest(name, cls._settings)
                    raise InputTypeError(f"{cls.__name__} has no setting {name!r}{hint}")
            set_fields(self, *args, **values)
            for name, rule in cls._settings.items():
                value = getattr(self, name)
                if value is None and rule.derive:
                    value = rule.derive(self)
                object.__setattr__(self, name, rule.check(name, value))
            self.check()

        cls.__init__ = set_and_check_fields  # type: ignore[method-assign, assignment]
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)

    def check(self) -> None:
        """Raise if the settings do not fit together. Subclasses extend this."""

    def assign(self, **values: Any) -> None:
        """Inside `check`, and nowhere else: put fields into their normal form, in place.

        The values are not checked again. Everywhere else the object is frozen, so use `replace`.
        """
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed and checked."""
        return type(self)(**(settings_of(self) | changes))

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        leaves = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in self._traced]
        return leaves, tuple(getattr(self, name) for name in self._static)

    @classmethod
    def _unflatten(cls, static: tuple[Any, ...], leaves: Iterable[Any]) -> Self:
        self = object.__new__(cls)
        for name, value in zip(cls._static + cls._traced, (*static, *leaves), strict=True):
            object.__setattr__(self, name, value)
        return self


def describe_settings(kind: type[Configurable]) -> dict[str, Setting]:
    """Every field of a class such as `rlkit.TRPO`, by name."""
    return dict(kind._settings)  # noqa: SLF001 (private, to leave public names to the fields)


def traced_settings(kind: type[Configurable]) -> tuple[str, ...]:
    """The names of a class's float fields that are leaves of the pytree, in the leaves' order."""
    rules = describe_settings(kind)
    return tuple(name for name, rule in rules.items() if rule.kind == "float" and not rule.static)


def settings_of(configurable: Any) -> dict[str, Any]:
    """The value of every field of a `Configurable`, by name."""
    fields = dataclasses.fields(configurable)
    return {field.name: getattr(configurable, field.name) for field in fields}


def _make_dataclass(kind: Any) -> dict[str, Setting]:
    """Make a class a frozen dataclass, and return a `Setting` for each of its fields.

    An inherited field can get a bare new default. If it is declared again without help, choices
    or bounds, it keeps those that it had.
    """
    inherited: dict[str, Setting] = {}
    for base in reversed(kind.__mro__[1:]):  # so that the nearest base's setting holds
        inherited |= vars(base).get("_settings", {})
    declared = inspect.get_annotations(kind)
    for name in inherited:
        if name in vars(kind) and name not in declared:  # a dataclass would ignore this default
            declared[name] = kind.__dataclass_fields__[name].type
            kind.__annotations__ = declared
    dataclasses.dataclass(frozen=True, kw_only=True)(kind)
    settings = {}
    for field in dataclasses.fields(kind):
        rule = inherited.get(field.name, Setting("other"))
        if field.name in declared or field.name not in inherited:
            rule = _redeclared(rule, field, _evaluated_type(field, kind.__module__))
        settings[field.name] = rule
    return settings


def _redeclared(rule: Setting, field: dataclasses.Field, hint: Any) -> Setting:
    """`rule` with what a field of the type `hint` says."""
    given = {name: x for name, x in field.metadata.items() if x and name in Setting._fields}
    kinds = (name for known, name in _KINDS.items() if hint in (known, known | None))
    optional = types.NoneType in typing.get_args(hint)
    return rule._replace(
        kind=next(kinds, "other"), default=field.default, optional=optional, **given
    )


def _evaluated_type(field: dataclasses.Field, module: str) -> Any:
    """A field's annotation, with any text in it evaluated in `module`."""
    # One field at a time, so that a name that only a type checker knows spoils no other.
    holder = types.SimpleNamespace(__annotations__={"hint": field.type})
    names = getattr(sys.modules.get(module), "__dict__", {})
    try:
        return typing.get_type_hints(holder, names)["hint"]
    except (AttributeError, NameError, SyntaxError, TypeError):
        return Any
