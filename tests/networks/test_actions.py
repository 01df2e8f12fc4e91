import itertools

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from rlkit.networks.actions import raw_shape, to_env_action

SHAPES = [(), (3,), (2, 2)]
BOUNDS = {
    np.float16: (-0.1, 0.3),
    np.float32: (-0.1, 0.1),
    np.float64: (-0.1, 0.1),  # neither is a float32
    np.int64: (-3, 2**40),
    np.int32: (-(2**31), 2**31 - 1),
    np.uint8: (3, 255),
    bool: (0, 1),
}
RAW = np.float32([-3e38, -1e4, -0.4, 0, 0.6, 300, 3e38])


def sent(space, raw, squashed=False):
    return np.asarray(jax.jit(lambda raw: to_env_action(space, raw, squashed))(raw))


@pytest.mark.parametrize("dtype", BOUNDS)
def test_a_box_contains_every_action(dtype):
    boxes = [spaces.Box(*BOUNDS[dtype], shape, dtype) for shape in SHAPES]
    cases = list(itertools.product(boxes, [False, True]))

    @jax.jit
    def send(raw):
        return [to_env_action(s, raw[:, : raw_shape(s)[0]], squashed) for s, squashed in cases]

    for (space, _), actions in zip(cases, send(np.repeat(RAW[:, None], 4, 1)), strict=True):
        assert all(space.contains(np.asarray(action)) for action in np.asarray(actions))


def test_a_box_clips_rounds_or_squashes_each_entry_to_its_own_bounds():
    raw = np.float32([[-3, 0.6, 0.6, 9]])
    low, high = np.array([[-1, 0], [2, -4]]), np.array([[1, 1], [6, 4]])
    floats, integers = (spaces.Box(low, high, dtype=dtype) for dtype in (np.float32, np.int16))
    assert_allclose(sent(floats, raw), [[[-1, 0.6], [2, 4]]])
    assert sent(integers, raw).tolist() == [[[-1, 1], [2, 4]]]
    expected = low + (high - low) * (np.tanh(raw).reshape(1, 2, 2) + 1) / 2
    assert_allclose(sent(floats, raw, squashed=True), expected, rtol=1e-5)
    assert sent(spaces.Box(-np.inf, np.inf, (7,)), RAW[None]).tolist() == [RAW.tolist()]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_choices_get_their_start_shape_and_dtype(dtype):
    start = 5 if dtype == np.uint8 else -1
    single = spaces.Discrete(3, start=start, dtype=dtype)
    actions = sent(single, np.arange(3))
    assert actions.tolist() == [start, start + 1, start + 2] and all(map(single.contains, actions))
    several = spaces.MultiDiscrete([[2], [3]], start=[[start], [4]], dtype=dtype)
    (action,) = sent(several, np.array([[1, 2]]))
    assert action.tolist() == [[start + 1], [6]] and several.contains(action)


def test_bits_get_their_shape():
    space = spaces.MultiBinary([2, 2])
    (action,) = sent(space, np.array([[1, 1, 0, 1]]))
    assert action.tolist() == [[1, 1], [0, 1]] and space.contains(action)
