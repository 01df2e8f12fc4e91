"""A small compiled function that Python calls once a step, at the least cost for each call.

On a CPU each array that goes in or out costs about as much as a small network does, so the small
ones travel together, as one array of 32-bit words.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlkit.runtime.xla import acting_device, current_platform, small_jit

_MOST_WORDS = 2**13  # of an array that joins the others; a larger one is not worth copying
_WORDS = {"b": np.int32, "i": np.int32, "u": np.uint32, "f": np.float32}  # by a dtype's kind


class _Layout:
    """Where each leaf of a pytree goes: into the words, or after them by itself."""

    def __init__(self, structure: Any, kinds: Sequence[Any]) -> None:
        self._structure = structure
        # Of each small leaf: its position, shape and dtype, the dtype of its words, and the first.
        self._small = []
        self._large = []  # their positions
        self._size = 0
        for position, (shape, dtype) in enumerate(kinds):
            size = math.prod(shape)
            fits = isinstance(dtype, np.dtype) and dtype.kind in _WORDS and dtype.itemsize <= 4
            if fits and size <= _MOST_WORDS:
                word: np.dtype = np.dtype(_WORDS[dtype.kind])
                self._small.append((position, shape, dtype, word, self._size))
                self._size += size
            else:
                self._large.append(position)

    def host_packer(self) -> Callable[[Any], list[Any]]:
        """`pack` in NumPy. Each call writes over the words that the one before returned."""
        words = np.empty(self._size, np.uint32)
        views = [
            (position, np.ndarray(shape, word, words, 4 * start))
            for position, shape, _, word, start in self._small
        ]

        def pack(tree: Any) -> list[Any]:
            leaves = self._structure.flatten_up_to(tree)
            for position, view in views:
                view[...] = leaves[position]
            return [words, *map(leaves.__getitem__, self._large)]

        return pack

    def placed(self, tree: Any, device: Any) -> list[Any]:
        """The packed arrays on `device`. With None, a large one stays on its own device."""
        leaves = self._structure.flatten_up_to(tree)
        # A `device` is a CPU, whose small arrays the packer can read where they are.
        moving = self._large if device else [position for position, *_ in self._small]
        for index, leaf in jax.device_get({i: leaves[i] for i in moving}).items():
            leaves[index] = leaf
        return jax.device_put(self.host_packer()(self._structure.unflatten(leaves)), device)

    def pack(self, tree: Any) -> list[Any]:
        """The words, and then the large leaves."""
        leaves = jax.tree.leaves(tree)
        words = [leaves[i].astype(word).ravel().view("u4") for i, _, _, word, _ in self._small]
        return [jnp.concatenate([jnp.zeros(0, "u4"), *words]), *[leaves[i] for i in self._large]]

    def unpack(self, arrays: Sequence[Any]) -> Any:
        """The pytree again."""
        words, *leaves = arrays
        for position, shape, dtype, word, start in self._small:
            own = words[start : start + math.prod(shape)]
            leaves.insert(position, own.view(word).reshape(shape).astype(dtype))
        return self._structure.unflatten(leaves)

    def unpack_on_host(self, arrays: Sequence[Any]) -> Any:
        """`unpack` in NumPy, which copies only the leaves that are narrower than a word."""
        leaves = [*map(np.asarray, arrays)]
        words = leaves.pop(0)
        for position, shape, dtype, word, start in self._small:
            view = np.ndarray(shape, word, words, 4 * start)
            leaves.insert(position, view if dtype is word else view.astype(dtype))
        return self._structure.unflatten(leaves)


_layouts = functools.lru_cache(maxsize=256)(_Layout)


def _layout(tree: Any) -> _Layout:
    leaves, structure = jax.tree.flatten(tree)
    return _layouts(structure, tuple((x.shape, x.dtype) for x in map(jax.typeof, leaves)))


def quick(function: Callable[[Any, Any], Any], fixed: Any) -> Callable[[Any], Any]:
    """`inputs -> function(fixed, inputs)`, from NumPy arrays to NumPy arrays.

    The inputs of every call must have the structure, shapes and dtypes of the first one's.
    """
    layout = _layout(fixed)
    held = layout.placed(fixed, acting_device())
    platform = current_platform()
    program: Any = None
    pack: Any = None

    def call(inputs: Any) -> Any:
        nonlocal program, pack
        if program is None:
            given = _layout(inputs)
            program = _program(function, layout, given, len(held), platform)
            pack = given.host_packer()
        return program(*held, *pack(inputs))

    if jax.sharding.get_abstract_mesh().empty:
        return call

    def call_without_mesh(inputs: Any) -> Any:  # the acting device is in no user's mesh
        with jax.set_mesh(None):
            return call(inputs)

    return call_without_mesh


@functools.lru_cache(maxsize=64)
def _program(
    function: Any, fixed: _Layout, given: _Layout, held: int, platform: str
) -> Callable[..., Any]:
    """The function of packed arrays. Each platform has its own, since it is compiled for one."""
    compiled: Any = None
    results: Any = None

    def act(*arrays: Any) -> Any:
        nonlocal results
        result = function(fixed.unpack(arrays[:held]), given.unpack(arrays[held:]))
        results = _layout(result)
        return results.pack(result)

    def call(*arrays: Any) -> Any:
        nonlocal compiled
        compiled = compiled or small_jit(act, *arrays)
        return results.unpack_on_host(compiled(*arrays))

    return call
