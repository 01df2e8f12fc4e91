"""Configurations as text, and their groups."""

import numbers
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from rlkit.report.summaries import describe_value


class Labels:
    """A short text for each setting of each configuration.

    Values that differ never share a label. A secret is shown by its digest.

    Attributes:
        columns: For each setting, its label in each configuration.
        axes: For each setting that takes several values, the distinct labels.
    """

    def __init__(self, configs: Sequence[dict[str, Any]]) -> None:
        from rlkit.envs import redacted  # here, so that plotting a history needs no JAX

        self._configs = [redacted(config) for config in configs]
        self.columns: dict[str, list[str]] = {}
        self.axes: dict[str, list[str]] = {}
        for name in dict.fromkeys(name for config in configs for name in config):
            values = [config.get(name, "default") for config in self._configs]
            self.columns[name] = _label_values(name, values)
            distinct = list(dict.fromkeys(self.columns[name]))
            if len(distinct) > 1:
                self.axes[name] = distinct

    @property
    def task_axes(self) -> list[str]:
        """The axes that choose the environment or set its options."""
        return [name for name in self.axes if name == "env" or name.startswith("env.")]

    def text(self, index: int, names: Collection[str] | None = None) -> str:
        """Describe a configuration by the named settings; by default by all."""
        if names is None:
            names = self.columns
        parts = []
        for name, column in self.columns.items():
            if name in names and name in self._configs[index]:
                prefix = "" if name in ("algorithm", "env") else f"{name}="
                parts.append(prefix + column[index])
        return ", ".join(parts)

    def groups(self, names: Collection[str]) -> dict[str, list[int]]:
        """The indices of the configurations that agree in the named settings, by their text."""
        groups: dict[str, list[int]] = {}
        for index in range(len(self._configs)):
            groups.setdefault(self.text(index, names), []).append(index)
        return groups

    def cells(self, index: int) -> dict[str, Any]:
        """A configuration for a table: its values, with labels in place of what is not data."""
        cells = {}
        for name, column in self.columns.items():
            value = self._configs[index].get(name, column[index])
            cells[name] = value if _is_data(value) else column[index]
        return cells

    def places(self, axis: str) -> np.ndarray:
        """Each configuration's position among the values of an axis."""
        return np.array([self.axes[axis].index(label) for label in self.columns[axis]])

    def numbers(self, name: str) -> np.ndarray | None:
        """A setting's value in each configuration, or None unless all are numbers."""
        values = [config.get(name) for config in self._configs]
        if all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values):
            return np.array(values, float)
        return None


def _label_values(name: str, values: list[Any]) -> list[str]:
    """Label a setting's values. Different ones that read alike are numbered: "f", "f #2"."""
    from rlkit.descriptions.values import fingerprint  # these import JAX
    from rlkit.envs import redacted

    # Once for each object, since some have a new fingerprint every time.
    fingerprints = {id(value): fingerprint(value) for value in values}
    seen_by_text: dict[str, dict[Hashable, int]] = {}
    labels = []
    for value in values:
        has_env_id = name == "env" and getattr(value, "id", None)
        text = describe_value(value.id if has_env_id else value)
        text = redacted({"label": text})["label"]  # an object's text may show a password
        seen = seen_by_text.setdefault(text, {})
        number = seen.setdefault(fingerprints[id(value)], len(seen) + 1)
        labels.append(text if number == 1 else f"{text} #{number}")
    return labels


def _is_data(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_data, value))
    return isinstance(value, numbers.Number | np.generic | str | None)
