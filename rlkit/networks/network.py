"""One of a model's networks, as its user declares it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rlkit.errors import InputError


class Network(NamedTuple):
    """A module, and what it reads. It is called as `module(x)`, or as `module(x, action)`.

    Attributes:
        module: Linen, NNX or a plain function, on `[T, B, ...]`.
        inputs: The keys of a `Dict` observation that `x` holds, as a dict; None for all of it.
        action: It also takes the raw action: one-hot if that is a choice.
        torso: `x` is the features of the policy's torso, in place of the observation.
    """

    module: Any
    inputs: Sequence[str] | None = None
    action: bool = False
    torso: bool = False


def input_keys(name: str, keys: Any) -> tuple[str, ...] | None:
    """The keys that a network reads, sorted as a dict's leaves are. One key may stand alone."""
    if keys is None:
        return None
    if isinstance(keys, str):
        return (keys,)
    if not isinstance(keys, list | tuple | set | frozenset) or not keys:
        raise InputError(f"{name} must be one or more keys of the observation, got {keys!r}")
    return tuple(sorted(set(keys)))
