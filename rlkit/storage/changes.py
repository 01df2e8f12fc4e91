"""The floats of an algorithm or an environment that a callback has changed, by name."""

from typing import Any

import jax

from rlkit.errors import InputError
from rlkit.storage.archive import Arrays
from rlkit.storage.trees import flatten, leaf_name, subtree


def changed_floats(old: Any, new: Any, name: str) -> Arrays:
    """The leaves in which `new` differs from `old`; raises if it differs in anything else."""
    if jax.tree.structure(old) == jax.tree.structure(new):  # type: ignore[operator]
        before = flatten(old, name)
        after = flatten(new, name)
        are_numbers = all(x.dtype.kind in "biufV" for x in after.values())
        if are_numbers and all(x.shape == before[key].shape for key, x in after.items()):
            return {key: x for key, x in after.items() if x.tobytes() != before[key].tobytes()}
    raise InputError(
        f"a callback may replace run.{name} only by a copy with other floats, such as "
        f"run.{name}.replace(...) gives for an algorithm or a compiled environment. Anything "
        "else would be another run"
    )


def with_changes(tree: Any, changes: Arrays, name: str) -> Any:
    """`tree` with its changed leaves, each of the type that it had, so that nothing compiles."""
    if not subtree(changes, name):
        return tree

    def change(path: Any, leaf: Any) -> Any:
        value = changes.get(leaf_name(name, path))
        if value is None:
            return leaf
        return float(value) if type(leaf) is float else value.astype(leaf.dtype)

    return jax.tree.map_with_path(change, tree)
