"""Functions on carries: pytrees whose leaves have one row per environment."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlkit.masking import select
from rlkit.networks.layers import shapes_of
from rlkit.pytrees import Carry, Params, take


def reset_carry(carry: Carry, where: Any, initial: Any = None) -> Any:
    """Reset the carry of some environments. It selects, so NaN in a reset row goes too.

    Args:
        carry: Leaves `[B, ...]`.
        where: Booleans `[B]`, or the indices or slice of the environments to reset.
        initial: What to reset to, such as `network.initial_carry(B)`; zeros by default.
    """
    leaves = jax.tree.leaves(carry)
    if not leaves:
        return carry
    if getattr(where, "dtype", None) != np.bool_:
        where = jnp.zeros(len(leaves[0]), bool).at[_indices(where, len(leaves[0]))].set(True)
    return select(~where, carry, 0 if initial is None else initial)


def take_carry(carry: Carry, indices: Any) -> Any:
    """The carry of some environments, by a slice, booleans or indices. The batch axis stays."""
    return jax.tree.map(lambda x: x[_indices(indices, len(x))], carry)


def concatenate_carries(carries: Sequence[Any]) -> Any:
    """Join carries of one network along the batch axis."""
    structures = set(map(jax.tree.structure, carries))
    if len(structures) != 1:
        raise ValueError(f"carries must be one or more of one structure, got {list(structures)}")
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *carries)


def _indices(indices: Any, size: int) -> Any:
    """Concrete indices go through NumPy, which raises where JAX would clamp."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(indices)):
        return jnp.atleast_1d(jnp.asarray(indices))
    return np.atleast_1d(np.arange(size)[indices, ...])


def check_carry(carry: Carry, expected: Any, owner: str) -> None:
    """Raise unless `carry` has the structure and shapes of `expected`."""
    given = shapes_of(carry)
    wanted = shapes_of(expected)
    if jax.tree.flatten(given) != jax.tree.flatten(wanted):
        raise ValueError(
            f"the carry of {owner} must have the shapes {wanted}, got {given}; "
            "make one with initial_carry(batch_size)"
        )


def run_sequences(
    network: Any,
    params: Params,
    sequences: Sequence[Any],
    carry: Carry = None,
    *,
    split: bool = True,
) -> tuple[Any, Any]:
    """Run a network over sequences of different lengths, as one batch.

    Args:
        network: A `Sequential`, `Branched` or `Recurrent`.
        params: Its variables, as `network.init` gives them.
        sequences: `B` pytrees, each with leaves `[length, ...]`.
        carry: The carry before each sequence; the initial one by default.
        split: Give a list with each sequence's outputs, or else all of them end to end.

    Returns:
        The carry after each sequence's own last step, and the outputs.
    """
    if len(sequences) == 0:
        raise ValueError("sequences must hold at least one sequence")
    sequences = [
        jax.tree.map(jnp.asarray, sequence, is_leaf=lambda x: isinstance(x, list))
        for sequence in sequences
    ]
    lengths = np.array([len(jax.tree.leaves(sequence)[0]) for sequence in sequences])

    def stack(*leaves: jax.Array) -> jax.Array:
        rows = jnp.concatenate(leaves)
        padded = jnp.zeros((lengths.max(), len(leaves), *rows.shape[1:]), rows.dtype)
        step = np.concatenate([np.arange(length) for length in lengths])
        column = np.repeat(np.arange(len(leaves)), lengths)
        return padded.at[step, column].set(rows)

    def advance(carry: Carry, row: tuple[Any, jax.Array]) -> tuple[Any, Any]:
        x, running = take(row, None)
        new_carry, y = network.apply(params, carry, x, jnp.zeros_like(running))
        return select(running[0], new_carry, carry), take(y, 0)

    carry = network.initial_carry(len(sequences)) if carry is None else carry
    running = np.arange(lengths.max())[:, None] < lengths
    inputs = jax.tree.map(stack, *sequences)
    carry, y = jax.lax.scan(advance, carry, (inputs, jnp.asarray(running)))

    def outputs_of(column: int) -> Any:
        return take(y, np.s_[: lengths[column], column])

    parts = [outputs_of(column) for column in range(len(lengths))]
    return carry, parts if split else concatenate_carries(parts)
