"""The data that an environment holds in its attributes, to compare it with another instance."""

import collections
import random
from collections.abc import Sequence
from typing import Any

import gymnasium
import jax
import numpy as np

from rlkit.descriptions.values import is_key
from rlkit.envs.layers import layers_of, only_watches
from rlkit.envs.redaction import fields_of


def plain_state(env: gymnasium.Env) -> list[Any]:
    """The numbers, text, arrays and generators that `env` holds, in a form that `==` compares.

    A wrapper that only watches, such as a recorder of statistics, is left out.
    """
    layers = [layer for layer in layers_of(env) if not only_watches(layer)]
    return [{name: _plain(value) for name, value in vars(layer).items()} for layer in layers]


def _plain(value: Any, parents: tuple[int, ...] = ()) -> Any:
    """The plain data in `value`, with None for any other object."""
    if id(value) in parents:
        return None
    parents = (*parents, id(value))
    if isinstance(value, np.random.Generator):
        value = value.bit_generator.state
    elif isinstance(value, np.random.RandomState):
        value = value.get_state(legacy=False)
    elif isinstance(value, random.Random):
        value = value.getstate()
    elif isinstance(value, np.ndarray | jax.Array):
        value = np.asarray(jax.random.key_data(value) if is_key(value) else value)
        return _plain(value.tolist(), parents) if value.dtype == object else value.tobytes()
    fields = fields_of(value)
    if fields is not None:
        value = list(fields.items())
    if isinstance(value, list | tuple | collections.deque | set | frozenset):
        parts = [_plain(part, parents) for part in value]
        return parts if isinstance(value, Sequence) else sorted(parts, key=repr)
    return repr(value) if isinstance(value, int | float | str | bytes | np.generic) else None
