import json

import numpy as np
import pytest
from gymnasium import spaces

from rlkit.descriptions.spaces import build_space, describe_space, map_space

SPACES = [
    spaces.Box(-np.inf, np.inf, (2, 3)),
    spaces.Box(np.array([0.1, -np.inf]), np.array([1 / 3, 7]), dtype=np.float64),
    spaces.Box(-0.1, 0.1, ()),
    spaces.Box(0, 255, (4, 4, 3), np.uint8),
    spaces.Box(0, 1, (2,), bool),
    spaces.Discrete(3, start=-1, dtype=np.int8),
    spaces.MultiDiscrete([[2], [3]], start=[[1], [-4]], dtype=np.int16),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
    spaces.Dict(b=spaces.Discrete(2), a=spaces.Tuple([spaces.Discrete(4), spaces.Box(0, 1)])),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_space_survives_json(space):
    built = build_space(json.loads(json.dumps(describe_space(space), allow_nan=False)))
    assert built == space and built.dtype == space.dtype
    if isinstance(space, spaces.Box):  # Gymnasium compares bounds only roughly
        assert np.array_equal([built.low, built.high], [space.low, space.high])


def test_map_space_pairs_each_part_with_its_value():
    mapped = map_space(lambda s, x: (type(s).__name__, x), SPACES[-1], {"a": [1, 2], "b": 3})
    assert mapped == {"a": (("Discrete", 1), ("Box", 2)), "b": ("Discrete", 3)}


def test_other_spaces_and_huge_descriptions_are_refused():
    with pytest.raises(TypeError, match=r"Text.*wrapper"):
        describe_space(spaces.Dict(name=spaces.Text(3)))
    box = describe_space(SPACES[0])
    with pytest.raises(ValueError, match="limit"):
        build_space({**box, "shape": [2**40, 2**40]})
    with pytest.raises(ValueError, match="Graph"):
        build_space({**box, "kind": "Graph"})
