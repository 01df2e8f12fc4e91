"""Secrets among an environment's options. Only their digests are ever written or shown."""

import argparse
import contextlib
import copy
import dataclasses
import functools
import hashlib
import inspect
import json
import os
import re
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from rlkit.descriptions.values import is_record
from rlkit.errors import InputError

_DIGEST = re.compile(r"<secret [0-9a-f]{16}>")
_SURE_NAME = re.compile(
    r"(passw(or)?d|passphrase|(api|access|secret|private|licen[cs]e|auth|account)_?key)s?(_id)?$"
)
# These also name ordinary numbers, such as a game's secret or a filter's low_pass.
_LIKELY_NAME = re.compile(
    r"(^|_)(secrets?|token|credentials?|auth|authorization|cookies?|pwd|pass|sig|signature)$"
)
_SECRET_TEXT = re.compile(
    r"://[^\s/:@]*:(?P<password>[^\s@]+)@|https?://(?P<user>[^\s/:@]+)@"
    r"|\b(?:Bearer|Basic) (?P<token>[\w.~+/=-]{8,})|PRIVATE KEY-----"
)
_NAMED_VALUE = re.compile(
    r"""
    (?<![\w.-]) (?= ([\w.-]++) )           # a name,
    (?: \1 \ ?=\ ?                         # as in name=value,
      | \1 ["']\s*:\s* (?=["'])            # in JSON's "name": "value",
      | (?=--) \1 \ + (?!-) )              # or in a command's --name value,
    (?= ["']? ( (?<=")[^"]+ | (?<=')[^']+ | [^\s&;"']+ ) )  # and its value, which may hold more
    """,
    re.VERBOSE,
)
_SHORTEST = 4  # shorter text occurs in any message by chance
_LONG_KEY = re.compile(r"(?=.*\d)\S{16,}")


def redacted(options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` with a digest in place of each secret, at any depth.

    A secret is known by its name, such as `api_key`, `env.password` or `authToken`, or by its
    value, such as a URL with a password. A digest is left as it is.

    Example:
        >>> redacted({"api_key": "sesame", "hours": 24})
        {'api_key': '<secret 9476daec7ae559e8>', 'hours': 24}
    """
    return _replaced("", dict(options), digest)


def digest(secret: Any) -> str:
    """The text that stands for a secret, and is the same in every process."""
    text = "\0".join(_texts(secret))
    return text if _DIGEST.fullmatch(text) else _slow_digest(text)


@functools.lru_cache(maxsize=1024)
def _slow_digest(text: str) -> str:
    """Hash slowly, so that guessing a password from its digest is slow too."""
    hashed = hashlib.pbkdf2_hmac("sha256", text.encode(errors="replace"), b"rlkit", 100_000)
    return f"<secret {hashed.hex()[:16]}>"


def secrets_in(value: Any) -> set[str]:
    """The text of each secret at any depth of `value`, and of the password inside one."""
    found: set[str] = set()
    _replaced("", value, lambda secret: found.update(_texts(secret)))
    return found.union(*map(_secret_parts, found))


def refuse_digests(options: Mapping[str, Any]) -> None:
    """Raise for an option that holds a digest, asking for the secret that it stands for."""
    for name, value in options.items():
        if any(map(_DIGEST.fullmatch, _texts(value))):
            raise InputError(
                f"the option {name} holds a secret, of which only a digest was saved",
                "env_option",
                f"{name}=...",
            )


def without_secrets(text: str, secrets: Collection[str]) -> str:
    """`text` with a digest in place of each of `secrets`, also where it was escaped."""
    for secret in sorted(secrets, key=len, reverse=True):
        for spelling in (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]):
            if len(secret) >= _SHORTEST and spelling in text:
                text = text.replace(spelling, digest(secret))
    return text


@contextlib.contextmanager
def hidden_in_errors(secrets: Collection[str]) -> Iterator[None]:
    """Take `secrets` out of an error and its causes. Gymnasium, for one, quotes every option."""
    try:
        yield
    except Exception as error:
        if secrets:
            _clean_error(error, secrets, set())
        raise


def _clean_error(error: BaseException | None, secrets: Collection[str], seen: set[int]) -> None:
    """Replace the secrets in whatever an error's message may be made of, such as its notes."""

    def cleaned(part: Any) -> Any:
        if type(part) in (list, tuple):
            return type(part)(map(cleaned, part))
        text = without_secrets(str(part), secrets)
        return part if text == str(part) else text

    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    for other in (error.__cause__, error.__context__, *getattr(error, "exceptions", ())):
        _clean_error(other, secrets, seen)
    for name in ("args", "filename", "strerror", "reason", "msg", *vars(error)):
        if isinstance(getattr(error, name, None), str | bytes | list | tuple | os.PathLike):
            with contextlib.suppress(AttributeError):  # it is a property
                setattr(error, name, cleaned(getattr(error, name)))


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The parts of a mapping, a dataclass, a named tuple or a namespace by name; else None."""
    if isinstance(value, Mapping):
        return value
    if is_record(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, types.SimpleNamespace | argparse.Namespace):
        return vars(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    return None


def positional_arguments(call: functools.partial) -> dict[str, Any]:
    """The positional arguments of a `partial`, each under its parameter's name or its place."""
    names: list[str] = []
    with contextlib.suppress(TypeError, ValueError):  # code in C may have no signature
        names += inspect.signature(call.func).parameters
    names += map(str, range(len(names), len(call.args)))
    return dict(zip(names, call.args, strict=False))


def _named_parts(name: Any, value: Any) -> list[tuple[Any, Any]]:
    """The parts of `value`, which is called `name`, each with the name that it goes by."""
    fields = fields_of(value)
    if fields is not None:
        return list(fields.items())
    if isinstance(value, functools.partial):
        return [*positional_arguments(value).items(), *value.keywords.items()]
    if not isinstance(value, list | tuple):
        return []
    parts = []
    for before, part in zip([None, *value], value, strict=False):
        # A header's name comes first in a pair, and a command's flag before its value.
        is_named = isinstance(before, str) and (len(value) == 2 or before.startswith("-"))
        parts.append((before if is_named else name, part))
    return parts


def _with_parts(value: Any, parts: list[Any]) -> Any:
    """A copy of `value` that holds `parts` in place of its `_named_parts`."""
    if isinstance(value, functools.partial):
        keywords = dict(zip(value.keywords, parts[len(value.args) :], strict=True))
        return functools.partial(value.func, *parts[: len(value.args)], **keywords)
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(parts)
    fields = dict(zip(fields_of(value) or (), parts, strict=True))
    if isinstance(value, Mapping):
        return fields
    record = copy.copy(value)
    for name, part in fields.items():
        object.__setattr__(record, name, part)  # it may be frozen
    return record


def _replaced(
    name: Any, value: Any, replace: Callable[[Any], Any], parents: tuple[int, ...] = ()
) -> Any:
    """`value`, which is called `name`, with `replace` applied to each secret in it."""
    if id(value) in parents:
        return ...
    if is_secret(name, value):
        return replace(value)
    parts = []
    is_changed = False
    for part_name, part in _named_parts(name, value):
        parts.append(_replaced(part_name, part, replace, (*parents, id(value))))
        is_changed |= parts[-1] is not part
    return _with_parts(value, parts) if is_changed else value


def is_secret(name: Any, value: Any) -> bool:
    """Whether `value` as a whole is a secret, by its `name` or by its text."""
    if value is None or isinstance(value, bool | np.bool_):
        return False
    if isinstance(value, str | bytes | os.PathLike):
        text = os.fsdecode(value)
        return bool(text) and (_names_secret(name, text) or bool(_secret_parts(text)))
    if not _is_named(_LIKELY_NAME, name):
        return _is_named(_SURE_NAME, name)
    if isinstance(value, int | np.integer):
        return abs(int(value)) >= 10**7
    return not all(re.fullmatch(r"[-+.\de]+", text) for text in _texts(value))


@functools.lru_cache(maxsize=1024)
def _is_named(pattern: re.Pattern[str], name: Any) -> bool:
    """Whether any dotted part of `name` fits `pattern`, once it is written in snake case."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", str(name)).lower()
    return any(map(pattern.search, words.split(".")))


def _names_secret(name: Any, text: str) -> bool:
    """Whether `name` says that `text` is a secret."""
    if _is_named(_SURE_NAME, name) or _is_named(_LIKELY_NAME, name):
        return True
    # Any other name that ends in "key" may be that of a dict's key, so there the text decides.
    return str(name).lower().endswith("key") and bool(_LONG_KEY.fullmatch(text))


def _secret_parts(text: str) -> list[str]:
    """The passwords and tokens inside a URL, a header, a connection string, JSON or a command."""
    by_form = [match[match.lastgroup or 0] for match in _SECRET_TEXT.finditer(text)]
    by_name = [value for name, value in _NAMED_VALUE.findall(text) if _names_secret(name, value)]
    return by_form + by_name


def _texts(value: Any, parents: tuple[int, ...] = ()) -> Iterator[str]:
    """The leaves of `value` as text, so that JSON's and a command line's changes do not show."""
    if isinstance(value, bytes | os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, str | int | float | np.generic):
        yield str(value)
    elif fields_of(value) is None and not isinstance(value, list | tuple):
        yield f"<{type(value).__name__}>"
    elif id(value) not in parents:
        for _, part in _named_parts("", value):
            yield from _texts(part, (*parents, id(value)))
