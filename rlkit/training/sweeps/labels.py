"""A sweep's configurations as text, and their groups."""

import numbers
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from rlkit import report
from rlkit.descriptions.values import fingerprint
from rlkit.envs import redacted


class Labels:
    """Of each setting in each configuration. Values that differ never share one.

    A secret is shown by its digest.

    Attributes:
        columns: By setting, a label for each configuration.
        axes: By setting, if it takes several values, their labels.
    """

    def __init__(self, configs: Sequence[dict[str, Any]]) -> None:
        self._configs = configs = list(map(redacted, configs))
        self.columns: dict[str, list[str]] = {}
        marks: dict[int, Hashable] = {}  # what has no content to go by still equals itself
        for name in {name: None for config in configs for name in config}:
            alike: dict[str, list[Hashable]] = {}
            self.columns[name] = []
            for config in configs:
                value = config.get(name, "default")
                shown = (name == "env" and getattr(value, "id", None)) or value
                others = alike.setdefault(text := report.describe_value(shown), [])
                if (mark := marks.setdefault(id(value), fingerprint(value))) not in others:
                    others.append(mark)
                place = others.index(mark)
                self.columns[name].append(f"{text} #{place + 1}" if place else text)
        distinct = {name: list(dict.fromkeys(column)) for name, column in self.columns.items()}
        self.axes = {name: labels for name, labels in distinct.items() if len(labels) > 1}

    @property
    def task_axes(self) -> list[str]:
        """The axes that choose the environment or set its options."""
        return [name for name in self.axes if name.partition(".")[0] == "env"]

    def text(self, index: int, names: Collection[str] | None = None) -> str:
        """A configuration by the named settings; by default by those that vary, if any do."""
        names = self.axes or self.columns if names is None else names
        return ", ".join(
            f"{name}=" * (name not in ("algorithm", "env")) + self.columns[name][index]
            for name in self.columns
            if name in names and name in self._configs[index]
        )

    def groups(self, names: Collection[str]) -> dict[str, list[int]]:
        """The configurations that agree in the named settings, by their text."""
        groups: dict[str, list[int]] = {}
        for index in range(len(self._configs)):
            groups.setdefault(self.text(index, names), []).append(index)
        return groups

    def cells(self, index: int) -> dict[str, Any]:
        """A configuration for a table: its values, with labels in place of what is not data."""
        values = {
            name: self._configs[index].get(name, x[index]) for name, x in self.columns.items()
        }
        return {k: x if _is_data(x) else self.columns[k][index] for k, x in values.items()}

    def numbers(self, name: str) -> np.ndarray | None:
        """Each configuration's value, if all are numbers."""
        values = [config.get(name) for config in self._configs]
        is_ordered = all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in values)
        return np.array(values, float) if is_ordered else None


def _is_data(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_data, value))
    return isinstance(value, numbers.Number | np.generic | str | None)
