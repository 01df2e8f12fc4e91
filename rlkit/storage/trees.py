"""Pytrees to and from arrays that are named by their path."""

from typing import Any

import jax
import numpy as np

from rlkit.descriptions.values import is_key
from rlkit.errors import CheckpointError
from rlkit.storage.archive import Arrays


def leaf_name(prefix: str, path: Any) -> str:
    """The name of the leaf at `path` in the pytree called `prefix`."""
    return f"{prefix}/{jax.tree_util.keystr(path, simple=True, separator='/')}".rstrip("/")


def is_under(prefix: str, name: str) -> bool:
    """Whether the array of this name belongs to the pytree called `prefix`."""
    return f"{name}/".startswith(f"{prefix}/")


def flatten(tree: Any, prefix: str) -> Arrays:
    """Each leaf as a NumPy array named `prefix/path/to/leaf`; a random key as its data."""
    return {
        leaf_name(prefix, path): np.asarray(
            jax.device_get(jax.random.key_data(x) if is_key(x) else x)
        )
        for path, x in jax.tree.leaves_with_path(tree)
    }


def subtree(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays under `prefix`, by the rest of their names."""
    start = f"{prefix}/"
    return {name.removeprefix(start): x for name, x in arrays.items() if name.startswith(start)}


def restore(template: Any, arrays: Arrays, prefix: str) -> Any:
    """The pytree that `flatten` saved, checked against the shapes and dtypes of `template`."""
    unused = {name for name in arrays if is_under(prefix, name)}

    def leaf(path: Any, like: Any) -> Any:
        name = leaf_name(prefix, path)
        if name not in arrays:
            raise CheckpointError(f"the checkpoint is for another model: it has no {name}")
        unused.discard(name)
        saved: Any = arrays[name]
        wanted = jax.eval_shape(jax.random.key_data, like) if is_key(like) else like
        if (saved.shape, saved.dtype) != (wanted.shape, wanted.dtype):
            raise CheckpointError(
                f"the checkpoint is for another model: {name} is {saved.dtype} of shape "
                f"{saved.shape} there, and {wanted.dtype} of shape {wanted.shape} here"
            )
        return jax.random.wrap_key_data(saved, dtype=like.dtype) if is_key(like) else saved

    tree = jax.tree.map_with_path(leaf, template)
    if unused:
        raise CheckpointError(f"the checkpoint is for another model: it also has {min(unused)}")
    return tree
