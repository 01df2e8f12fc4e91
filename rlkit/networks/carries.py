"""Functions on carries: pytrees whose leaves have one row per environment."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from rlkit.distributions.arguments import is_traced
from rlkit.masking import select
from rlkit.networks.layers import shapes_of
from rlkit.pytrees import Carry, Params, take

CarryAndOutput: TypeAlias = tuple[Carry, Any]  # what a layer gives for a sequence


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
        size = len(leaves[0])
        where = jnp.zeros(size, bool).at[_indices(where, size)].set(True)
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
    if is_traced(indices):
        return jnp.atleast_1d(jnp.asarray(indices))
    return np.atleast_1d(np.arange(size)[indices, ...])


def check_carry(carry: Carry, network: Any, batch_size: int, name: str) -> None:
    """Raise unless `carry` has the structure and the shapes of the network's initial one."""
    given = shapes_of(carry)
    wanted = shapes_of(jax.eval_shape(lambda: network.initial_carry(batch_size)))
    if jax.tree.flatten(given) != jax.tree.flatten(wanted):
        raise ValueError(
            f"the carry of {name} must have the shapes {wanted}, got {given}; "
            "make one with initial_carry(batch_size)"
        )


def run_sequences(
    network: Any,
    params: Params,
    sequences: Sequence[Any],
    carry: Carry = None,
    *,
    split: bool = True,
) -> CarryAndOutput:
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
    steps = np.arange(lengths.max())[:, None]
    running = steps < lengths
    rows = np.where(running, lengths.cumsum() - lengths + steps, 0)  # with all laid end to end
    inputs = take(concatenate_carries(sequences), rows)

    def advance(carry: Carry, row: tuple[Any, jax.Array]) -> CarryAndOutput:
        x, running = take(row, None)
        new_carry, y = network.apply(params, carry, x, jnp.zeros_like(running))
        return select(running[0], new_carry, carry), take(y, 0)

    carry = network.initial_carry(len(sequences)) if carry is None else carry
    carry, y = jax.lax.scan(advance, carry, (inputs, jnp.asarray(running)))
    parts = [take(y, np.s_[:length, column]) for column, length in enumerate(lengths)]
    return carry, parts if split else concatenate_carries(parts)
