import dataclasses

import jax
import numpy as np
import pytest
from gymnasium import spaces

from rlkit.descriptions.values import CUSTOM, fingerprint, plain


@dataclasses.dataclass
class Record:
    table: object


def cycle():
    parts = [1]
    parts.append(parts)
    return parts


BUILDERS = [
    lambda: 1,
    lambda: 1.0,
    lambda: True,
    lambda: [1, 2],
    lambda: {"a": [1, 2]},
    lambda: np.arange(2),
    lambda: np.arange(2.0),
    lambda: jax.random.key(0),
    lambda: jax.random.key(1),
    lambda: spaces.Box(0, 1, (2,), seed=np.random.default_rng()),
    lambda: spaces.Box(0, 2, (2,)),
    lambda: Record(np.ones(2)),
    lambda: Record(np.zeros(2)),
    cycle,
]


def test_fingerprints_are_equal_exactly_for_values_that_were_built_alike():
    first, second = ([fingerprint(build()) for build in BUILDERS] for _ in range(2))
    assert first == second and len(set(first)) == len(BUILDERS)


def test_what_may_change_unseen_equals_nothing():
    table = {1, 2}
    assert fingerprint(table) != fingerprint(table)


@pytest.mark.parametrize(
    ("value", "expected"),
    [((np.int64(1), np.ones(1), None), [1, [1.0], None]), (abs, "absolute"), (len, CUSTOM)],
)
def test_plain_data_names_the_code_that_it_knows(value, expected):
    assert plain(value, {"absolute": abs}) == expected
