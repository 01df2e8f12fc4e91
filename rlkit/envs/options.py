"""Checks of the options that `make` passes on: their names, and text in place of a flag."""

import contextlib
import inspect
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from rlkit.envs.redaction import redacted
from rlkit.errors import InputTypeError, suggest

EnvOptions = Mapping[str, Any]  # of an environment, by name


def parameters_of(code: Any) -> dict[str, inspect.Parameter]:
    """The named parameters of a function, or of the constructors of a class and its bases."""
    bases = [vars(base).get("__init__") for base in reversed(getattr(code, "__mro__", ()))]
    found: dict[str, inspect.Parameter] = {}
    for function in [*bases, code]:
        with contextlib.suppress(TypeError, ValueError):  # there is no constructor, or it is in C
            found |= inspect.signature(function).parameters
    return {
        name: parameter
        for name, parameter in found.items()
        if name != "self"
        and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


def takes(code: Any, name: str) -> bool:
    """False if the signature of a class or a function says that it has no such argument."""
    try:
        inspect.signature(code).bind_partial(**{name: None})
    except TypeError:
        return False
    except ValueError:  # it is in C, and has no signature
        pass
    return True


def check_arguments(
    owner: str, code: Any, options: EnvOptions, defaults: EnvOptions, added: Collection[str] = ()
) -> None:
    """Check the options for a class or a function.

    Args:
        owner: What messages call it.
        defaults: Values that take the place of the defaults in its signature.
        added: The names of options that something around it takes.
    """
    parameters = parameters_of(code)
    known = {*added, *(name for name in [*parameters, *options] if takes(code, name))}
    check_names(owner, options, known)
    examples = dict(defaults)
    for name, parameter in parameters.items():
        annotation = str(parameter.annotation)
        if "str" in annotation or "Literal" in annotation:
            examples[name] = ""
        elif parameter.annotation in (bool, "bool", bool | None, "bool | None"):
            examples[name] = False
        else:
            examples.setdefault(name, parameter.default)
    check_flags(examples, options)


def check_names(owner: str, options: EnvOptions, known: Collection[str]) -> None:
    """Raise for an option that is not among the `known` ones."""
    for name in options:
        if name not in known:
            raise InputTypeError(f"{owner} has no option {name!r}{suggest(name, known)}")


def cast_options(owner: str, present: EnvOptions, options: EnvOptions) -> dict[str, Any]:
    """Check changes to the `present` values. A float stays one, so that 9 and 9.5 compile once."""
    check_names(owner, options, present)
    changes = dict(options)
    for name, value in options.items():
        if isinstance(present[name], float | np.floating):
            if isinstance(value, str | bool):
                raise InputTypeError(f"{name} must be a number, got {value!r}")
            if isinstance(value, int | np.number):
                changes[name] = float(value)
    check_flags(present, options)
    return changes


def check_flags(
    defaults: Any, options: EnvOptions, denials: Collection[str] = ("false", "no", "off")
) -> None:
    """Raise for text where the default is a flag, and for one of `denials` where it is no text.

    Python would take any of these for True.
    """
    for name, value in options.items():
        default = defaults.get(name) if isinstance(defaults, Mapping) else None
        if isinstance(value, Mapping):
            # An entry of a table cannot be annotated, so "no" and "off" may be meant as text.
            check_flags(default, value, denials=["false"])
        if not isinstance(value, str) or isinstance(default, str):
            continue
        is_flag = isinstance(default, bool | np.bool_)
        if is_flag or value.strip().lower() in denials:
            advice = "" if is_flag else ". If text is meant, annotate the parameter as str"
            raise InputTypeError(
                f"the option {name} is the text {redacted(options)[name]!r}, which would count as "
                f"True: give True or False, written as {name}=false in a command and without "
                f"quotes in a config{advice}"
            )
