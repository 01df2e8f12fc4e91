"""Secrets among an environment's options. Only their digests are ever written or shown."""

import contextlib
import functools
import hashlib
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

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
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]++) ?= ?["']?([^\s&;"']+)""")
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
    """What stands for a secret in every process. It is slow, so that guessing a password is."""
    texts = list(_texts(secret))
    if len(texts) == 1 and _DIGEST.fullmatch(texts[0]):
        return texts[0]
    return _slow_digest("\0".join(texts))


@functools.lru_cache(maxsize=1024)
def _slow_digest(text: str) -> str:
    hashed = hashlib.pbkdf2_hmac("sha256", text.encode(errors="replace"), b"rlkit", 100_000)
    return f"<secret {hashed.hex()[:16]}>"


def secrets_in(options: Mapping[str, Any]) -> list[str]:
    """The text of each secret in `options`, and of the password inside one, the longest first."""
    found: set[str] = set()
    _replaced("", dict(options), lambda secret: found.update(_texts(secret)))
    for text in list(found):
        found.update(_secret_parts(text))
    return sorted((text for text in found if len(text) >= _SHORTEST), key=len, reverse=True)


def refuse_digests(options: Mapping[str, Any]) -> None:
    """Raise for an option that holds a digest, asking for the secret that it stands for."""
    for name, value in options.items():
        if any(map(_DIGEST.fullmatch, _texts(value))):
            raise InputError(
                f"the option {name} holds a secret, of which only a digest was saved",
                "env_option",
                f"{name}=...",
            )


def without_secrets(text: str, secrets: Sequence[str]) -> str:
    """`text` with a digest in place of each of `secrets`."""
    for secret in secrets:
        for spelling in {secret, repr(secret)[1:-1]}:
            if spelling in text:
                text = text.replace(spelling, digest(secret))
    return text


@contextlib.contextmanager
def hidden_in_errors(secrets: Sequence[str]) -> Iterator[None]:
    """Take `secrets` out of an error and its causes. Gymnasium, for one, quotes every option."""
    try:
        yield
    except Exception as raised:
        waiting: list[Any] = [raised]
        seen = set()
        while secrets and waiting:
            error = waiting.pop()
            if error is not None and id(error) not in seen:
                seen.add(id(error))
                _hide(error, secrets)
                waiting += [error.__cause__, error.__context__]
        raise


def _hide(error: BaseException, secrets: Sequence[str]) -> None:
    def hidden(part: Any) -> Any:
        text = without_secrets(str(part), secrets)
        return part if text == str(part) else text

    error.args = tuple(map(hidden, error.args))
    for name in ("filename", "strerror", "reason", "example", "msg"):  # what messages are made of
        if isinstance(getattr(error, name, None), str):
            with contextlib.suppress(AttributeError):  # a property
                setattr(error, name, hidden(getattr(error, name)))


def _replaced(name: Any, value: Any, replace: Callable[[Any], Any], depth: int = 0) -> Any:
    """`value`, which is called `name`, with `replace` applied to each secret in it."""

    def inner(part_name: Any, part: Any) -> Any:
        return _replaced(part_name, part, replace, depth + 1)

    if depth > 32:  # it contains itself
        return ...
    if _is_secret(name, value):
        return replace(value)
    if isinstance(value, Mapping):
        return {key: inner(key, part) for key, part in value.items()}
    if isinstance(value, functools.partial):
        names = [*positional_names(value.func), *[""] * len(value.args)]
        arguments = map(inner, names, value.args)
        replaced = functools.partial(value.func, *arguments, **inner("", value.keywords))
        return value if repr(replaced) == repr(value) else replaced
    if type(value) in (list, tuple):
        if len(value) == 2 and isinstance(value[0], str) and _is_header(*value):
            return type(value)([value[0], replace(value[1])])
        return type(value)(inner(name, part) for part in value)
    return value


def _is_header(name: str, value: Any) -> bool:
    """Whether a pair is a secret under its name, as in a list of HTTP headers."""
    return not _secret_parts(name) and _is_secret(name, value)


def positional_names(code: Any) -> list[str]:
    """The names of the parameters of `code`, in order; none if it does not say."""
    try:
        return list(inspect.signature(code).parameters)
    except (TypeError, ValueError):
        return []


def _is_secret(name: Any, value: Any) -> bool:
    if value is None or isinstance(value, bool | np.bool_):
        return False
    if isinstance(value, str | bytes | os.PathLike):
        text = os.fsdecode(value)
        return bool(text) and (_names_secret(name, text) or bool(_secret_parts(text)))
    if _is_named(_SURE_NAME, name):
        return True
    if not _is_named(_LIKELY_NAME, name):
        return False
    if isinstance(value, int | np.integer):
        return abs(int(value)) >= 10**7
    return any(not _is_number(text) for text in _texts(value))


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+.\de]+", text))


@functools.lru_cache(maxsize=1024)
def _is_named(pattern: re.Pattern[str], name: Any) -> bool:
    """Whether any dotted part of `name` fits `pattern`, once it is written in snake case."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", str(name)).lower()
    return any(map(pattern.search, words.split(".")))


def _names_secret(name: Any, text: str) -> bool:
    """Any other name that ends in "key" may be that of a dict's key, so there the text decides."""
    if _is_named(_SURE_NAME, name) or _is_named(_LIKELY_NAME, name):
        return True
    return str(name).lower().endswith("key") and bool(_LONG_KEY.fullmatch(text))


def _secret_parts(text: str) -> list[str]:
    """The passwords and tokens inside a URL, a header or a connection string."""
    parts = [match[match.lastgroup or 0] for match in _SECRET_TEXT.finditer(text)]
    return parts + [
        value for name, value in _ASSIGNMENT.findall(text) if _names_secret(name, value)
    ]


def _texts(value: Any, depth: int = 0) -> Iterator[str]:
    """The leaves of `value` as text, so that JSON's and a command line's changes do not show."""
    if isinstance(value, Mapping | list | tuple) and depth <= 32:
        parts = value.values() if isinstance(value, Mapping) else value
        for part in parts:
            yield from _texts(part, depth + 1)
    elif isinstance(value, bytes | os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, str | int | float | np.generic):
        yield str(value)
    else:
        yield f"<{type(value).__name__}>"
