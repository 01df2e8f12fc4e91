"""Reading the recorded values in tests/reference, and measuring the distance to them."""

import json
from pathlib import Path

import jax
import numpy as np


def load(name):
    """The list of cases in `reference/NAME.json`, as plain JSON values."""
    path = Path(__file__).parent / "reference" / f"{name.removesuffix('.json')}.json"
    return json.loads(path.read_text(encoding="utf-8"))


def relative_error(actual, expected):
    """`|actual - expected| / |expected|` over whole pytrees; `|actual|` if `expected` is all 0.

    A nested list of numbers counts as an array. Structures and shapes must agree.
    """
    actual, structure = jax.tree.flatten(actual, is_leaf=_is_numbers)
    pairs = [
        (np.asarray(left, np.float64), np.asarray(right, np.float64))
        for left, right in zip(actual, structure.flatten_up_to(expected), strict=True)
    ]
    assert pairs, "there is nothing to compare"
    for left, right in pairs:
        assert left.shape == right.shape, f"shape {left.shape}, expected {right.shape}"
    difference = np.sqrt(sum(np.sum((left - right) ** 2) for left, right in pairs))
    size = np.sqrt(sum(np.sum(right**2) for _, right in pairs))
    return float(difference / (size or 1.0))


def _is_numbers(value):
    return isinstance(value, list) and all(
        isinstance(item, int | float) or _is_numbers(item) for item in value
    )
