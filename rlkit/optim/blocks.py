"""Means over a batch that is read one block at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.hyperparameters import check_count


class Blocks:
    """A `batch` and its `mask`, split along `axis` into blocks of `block_size`, or left whole."""

    def __init__(self, batch: Any, mask: Any, block_size: int | None, axis: int) -> None:
        self.batch = batch
        self.axis = axis
        self.whole = True
        self.mask = None if mask is None else jnp.asarray(mask).astype(bool)
        if block_size is None:
            return
        self.block_size = check_count("block_size", block_size)
        if batch is None:
            raise ValueError("block_size needs the data as batch=")
        shapes = [np.shape(x) for x in jax.tree.leaves((batch, self.mask))]
        lengths = {shape[axis:][:1] for shape in shapes}
        if len(lengths) != 1 or () in lengths:
            raise ValueError(
                f"batch and mask must have one length along axis {axis}, got shapes {shapes}"
            )
        self.length = shapes[0][axis]
        self.whole = self.block_size >= self.length

    def bind(self, f: Callable[..., Any], block: Any) -> Callable[[Any], Any]:
        """`f` of one argument: it takes the block as its second only if there is a batch."""
        return f if self.batch is None else lambda x: f(x, block)

    def take(self, rows: Array) -> tuple[Any, Array | None]:
        """The `batch` and the `mask` at some indices along the axis."""
        if self.batch is None:
            raise ValueError("fisher_rows needs the data as batch=")
        data = self.batch, self.mask
        return jax.tree.map(lambda x: jnp.take(x, rows, self.axis, mode="clip"), data)

    def mean(self, f: Callable[[Any, Array | None], Any]) -> Any:
        """The mean over all rows of `f(block, mask)`, a pytree of means over a block's rows."""
        if self.whole:
            return f(self.batch, self.mask)
        size = self.block_size
        count, rest = divmod(self.length, size)
        rows = self.length if self.mask is None else jnp.maximum(self.mask.sum(), 1)

        def share(start: Array | int, size: int) -> Any:
            block, mask = jax.tree.map(
                lambda x: jax.lax.dynamic_slice_in_dim(x, start, size, self.axis),
                (self.batch, self.mask),
            )
            weight = (size if mask is None else mask.sum()) / rows
            # The mean of a block with no rows may be 0 / 0.
            return jax.tree.map(
                lambda x: jnp.where(weight > 0, weight * x, 0).astype(x.dtype), f(block, mask)
            )

        full_share = jax.jit(lambda index: share(index * size, size))  # traced once, used twice
        total = jax.tree.map(jnp.zeros_like, full_share.eval_shape(0))
        if rest:
            total = share(count * size, rest)
        return jax.lax.fori_loop(
            0, count, lambda index, total: jax.tree.map(jnp.add, total, full_share(index)), total
        )
