"""The named numbers that an update returns."""

from collections.abc import Iterable, Mapping
from typing import Self

import jax
from jax import Array

from rlkit.errors import InputError, suggest

Parts = dict[str, Array]  # scalars by name, such as the terms of a loss


@jax.tree_util.register_pytree_with_keys_class
class Info(dict[str, Array]):
    """One update's diagnostics: a pytree of scalars, each read as `info.kl` or `info["kl"]`.

    Example:
        >>> info = Info.of({"kl": 0.01}, {"finite": True})
        >>> info.kl, dict(info)
        (0.01, {'kl': 0.01, 'finite': True})
    """

    @classmethod
    def of(cls, *groups: Mapping[str, Array]) -> Self:
        """Join groups of named numbers. Raises if one would hide another."""
        info = cls()
        for group in groups:
            shared = sorted(info.keys() & group.keys())
            if shared:
                raise InputError(
                    f"two parts of the update's info are named {shared[0]!r}: rename one, so that "
                    "each gets a column"
                )
            info.update(group)
        return info

    def __getattr__(self, name: str) -> Array:
        if name not in self:
            raise AttributeError(f"the info has no {name!r}{suggest(name, self)}")
        return self[name]

    def _asdict(self) -> Parts:
        """The same as a named tuple's, which an algorithm may return in place of an `Info`."""
        return dict(self)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[object, Array]], tuple[str, ...]]:
        names = tuple(sorted(self))
        return [(jax.tree_util.DictKey(name), self[name]) for name in names], names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Iterable[Array]) -> Self:
        return cls(zip(names, values, strict=True))
