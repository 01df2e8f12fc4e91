"""The action mask in an observation, as the one row of flags that a policy takes."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from rlkit.descriptions.spaces import has_parts, part_at, part_name, sorted_leaves, space_leaves
from rlkit.errors import InputError
from rlkit.networks.actions import choice_count

MASK = "action_mask"


def check_mask_space(mask_space: spaces.Space, action_space: spaces.Space) -> None:
    """Raise unless a mask is one row for all the choices, or has a row for some of their parts."""
    choices = {path: leaf for path, leaf in space_leaves(action_space) if choice_count(leaf)}
    if not has_parts(mask_space) and list(choices) != sorted(choices):
        raise InputError(
            f"one row of flags does not say in which order it holds the parts of {action_space}: "
            f"make {MASK} a dict by part"
        )
    masked = choices if has_parts(mask_space) else {(): action_space}
    for path, mask in space_leaves(mask_space):
        if path not in masked or math.prod(mask.shape) != choice_count(masked[path]):
            raise InputError(
                f"{part_name(path, MASK)} must have one entry for each choice of Discrete or "
                f"MultiDiscrete actions, got {mask} for {action_space}"
            )


def mask_row(mask_space: spaces.Space, action_space: spaces.Space, mask: Any) -> Array:
    """Masks `[T, B, ...]` as `[T, B, choices]`. A part that has no mask is free."""
    given = {path: _flags(part_at(mask, path)) for path, _ in space_leaves(mask_space)}
    if () in given:
        return given[()]
    leading = next(iter(given.values())).shape[:2]
    rows = [
        given.get(path, jnp.ones((*leading, choice_count(leaf) or 0), bool))
        for path, leaf in sorted_leaves(action_space)
        if choice_count(leaf)
    ]
    return jnp.concatenate(rows, axis=-1)


def _flags(mask: Array) -> Array:
    numbers = mask.astype(jnp.float32)  # onnxruntime 1.17 cannot compare bytes
    return jax.lax.collapse(numbers, 2) != 0
