"""The RAM that a run needs, from shapes alone, so that what cannot fit is refused at once."""

import math
from typing import Any

import jax

from rlkit.algorithms.base import state_shapes
from rlkit.algorithms.common.chunks import block_rows
from rlkit.training.spec import RunSpec

HISTORY_BYTES_PER_UPDATE = 80


def least_ram(spec: RunSpec) -> dict[str, int]:
    """The bytes that a run needs at the least, by the settings that decide them."""
    model, options = spec.algo.model, spec.options
    state = state_shapes(spec.algo)
    step = _bytes(model.encoder.example()) + 4 * math.prod(model.action_shape) + 64
    return {
        "num_envs or rollout_length": 2 * step * options.rows * (options.length + 1),
        "hidden": 2 * _bytes(state.replace(buffer=None)),
        "capacity": _bytes(state.buffer),  # it is written in place
    }


def working_ram(spec: RunSpec) -> int:
    """A generous estimate of the bytes that a compiled run takes while it trains."""
    algo = spec.algo
    kernels = [x for x in jax.tree.leaves(state_shapes(algo).params) if x.ndim > 1]
    units = algo.model.encoder.size + sum(kernel.shape[-1] for kernel in kernels)
    rows = min(spec.options.steps_per_update, block_rows(algo))
    instance = _bytes(jax.eval_shape(lambda: spec.env.reset(jax.random.key(0))))
    stored = sum(least_ram(spec).values()) + 4 * spec.options.num_envs * instance
    return 2 * stored + 6 * 4 * units * rows  # about six floats a unit a row, with derivatives


def _bytes(tree: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))
