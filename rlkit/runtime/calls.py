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


class _Layout:
    """Where each leaf of a pytree goes: into the words, or after them by itself."""

    def __init__(self, structure: Any, kinds: tuple[tuple[tuple[int, ...], np.dtype], ...]) -> None:
        self._structure = structure
        self._kinds = kinds
        self._small = [
            index
            for index, (shape, dtype) in enumerate(kinds)
            if _fits_a_word(dtype) and math.prod(shape) <= _MOST_WORDS
        ]
        self._large = [index for index in range(len(kinds)) if index not in self._small]
        self._order = np.argsort(self._small + self._large).tolist()
        self._starts = np.cumsum([0, *(math.prod(kinds[i][0]) for i in self._small)]).tolist()
        self._places = [
            (kinds[index][0], _word(kinds[index][1]), 4 * start)
            for index, start in zip(self._small, self._starts, strict=False)
        ]
        self._narrow = [i for i, index in enumerate(self._small) if kinds[index][1].itemsize < 4]

    def packer(self) -> Callable[[Any], list[Any]]:
        """`pack` on the host. Each call writes over the words that the one before returned."""
        words = np.empty(self._starts[-1], np.uint32)
        views = list(zip(self._small, self._views(words), strict=True))
        large = self._large

        def pack(tree: Any) -> list[Any]:
            leaves = self._structure.flatten_up_to(tree)
            for index, view in views:
                view[...] = leaves[index]
            return [words, *map(leaves.__getitem__, large)]

        return pack

    def placed(self, tree: Any, device: Any) -> list[Any]:
        """The packed arrays on `device`. With None, a large one stays on its own device."""
        leaves = self._structure.flatten_up_to(tree)
        moving = self._small if device is None else range(len(leaves))
        for index, leaf in zip(moving, jax.device_get([leaves[i] for i in moving]), strict=True):
            leaves[index] = leaf
        return jax.device_put(self.packer()(self._structure.unflatten(leaves)), device)

    def unpack_on_host(self, arrays: list[Any]) -> Any:
        leaves = self._views(np.asarray(arrays[0]))
        for i in self._narrow:
            leaves[i] = leaves[i].astype(self._kinds[self._small[i]][1])
        if self._large:
            return self._tree([*leaves, *map(np.asarray, arrays[1:])])
        return self._structure.unflatten(leaves)

    def _views(self, words: np.ndarray) -> list[np.ndarray]:
        return [np.ndarray(shape, dtype, words, start) for shape, dtype, start in self._places]

    def pack(self, tree: Any) -> list[Any]:
        leaves = jax.tree.leaves(tree)
        words = [leaves[i].astype(_word(leaves[i].dtype)).ravel().view("u4") for i in self._small]
        return [jnp.concatenate([jnp.zeros(0, "u4"), *words]), *[leaves[i] for i in self._large]]

    def unpack(self, arrays: Sequence[Any]) -> Any:
        kinds = [self._kinds[index] for index in self._small]
        pairs = zip(jnp.split(arrays[0], self._starts[1:])[:-1], kinds, strict=True)
        small = [x.view(_word(dtype)).reshape(shape).astype(dtype) for x, (shape, dtype) in pairs]
        return self._tree([*small, *arrays[1:]])

    def _tree(self, leaves: list[Any]) -> Any:
        return self._structure.unflatten([leaves[index] for index in self._order])


_layouts = functools.lru_cache(maxsize=256)(_Layout)


def _layout(tree: Any) -> _Layout:
    leaves, structure = jax.tree.flatten(tree)
    return _layouts(structure, tuple((x.shape, x.dtype) for x in map(jax.typeof, leaves)))


def _fits_a_word(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 4


def _word(dtype: np.dtype) -> np.dtype:
    return np.dtype({"f": "f4", "u": "u4"}.get(dtype.kind, "i4"))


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
            pack = given.packer()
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
        arrays = compiled(*arrays)
        return results.unpack_on_host(arrays)

    return call
