"""Options that are true or false, given as text: Python would take "no" for True."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlkit.envs.redaction import redacted
from rlkit.errors import InputTypeError

_DENIALS = ("false", "no", "off")


def parameters_of(code: Any) -> dict[str, inspect.Parameter]:
    """The named parameters of a function, or of the constructors of a class and its bases."""
    bases = [vars(base).get("__init__") for base in reversed(getattr(code, "__mro__", ()))]
    found: dict[str, inspect.Parameter] = {}
    for function in [*bases, code]:
        try:
            found |= inspect.signature(function).parameters
        except (TypeError, ValueError):  # a base without a constructor, or code in C
            continue
    return {
        name: parameter
        for name, parameter in found.items()
        if name != "self"
        and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


def check_flag_arguments(code: Any, options: Mapping[str, Any], defaults: Any = ()) -> None:
    """`check_flags` for the arguments of a class or a function, with more `defaults` if any."""
    examples = dict(defaults)
    for name, parameter in parameters_of(code).items():
        annotation = str(parameter.annotation)
        if "str" in annotation or "Literal" in annotation:
            examples[name] = ""
        elif parameter.annotation in (bool, "bool", bool | None, "bool | None"):
            examples[name] = False
        elif parameter.default is not parameter.empty:
            examples.setdefault(name, parameter.default)
    check_flags(examples, options)


def check_flags(defaults: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    """Raise for text where the default is a flag, and for a word like "no" where it is no text."""
    for name, value in options.items():
        default = defaults.get(name)
        if isinstance(value, Mapping):
            _check_nested(default if isinstance(default, Mapping) else {}, value)
        if not isinstance(value, str) or isinstance(default, str):
            continue
        if isinstance(default, bool | np.bool_):
            raise _refusal(name, value)
        if value.strip().lower() in _DENIALS:
            raise _refusal(name, value, ". If text is meant, annotate the parameter as str")


def _check_nested(defaults: Mapping[str, Any], table: Mapping[str, Any]) -> None:
    """An entry of a table cannot be annotated, so "no" and "off" may well be meant as text."""
    may_be_text = {name: "" for name, value in table.items() if str(value).lower() in _DENIALS[1:]}
    check_flags({**may_be_text, **defaults}, table)


def _refusal(name: str, value: str, advice: str = "") -> InputTypeError:
    shown = redacted({name: value})[name]
    return InputTypeError(
        f"the option {name} is the text {shown!r}, which would count as True: give True or False, "
        f"written as {name}=false in a command and without quotes in a config{advice}"
    )
