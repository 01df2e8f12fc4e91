"""Names for the pytrees that networks and algorithms pass around, and indexing for any pytree."""

from typing import Any, TypeAlias

import jax

Params: TypeAlias = Any  # weights; a model's are a dict by the name of each network
Carry: TypeAlias = Any  # a recurrent state, with a row for each environment; `()` if there is none
Observation: TypeAlias = Any  # an array, or a dict or tuple of them, as the environment gave it
Normalizers: TypeAlias = Any  # a `Normalizer` or None for each part of an observation


def take(tree: Any, index: Any) -> Any:
    """Index every leaf alike. `None` adds a first axis, and `np.s_[:-1]` drops the last row."""
    return jax.tree.map(lambda leaf: leaf[index], tree)
