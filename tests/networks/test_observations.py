import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from rlkit.networks.observations import Encoder

BOX = spaces.Box(-np.inf, np.inf, (2,))
CHOICE = spaces.Discrete(2)


def encode(encoder, seen, observation, kept=None):
    """Encode one observation after taking in the list `seen`."""

    def stacked(rows):
        return jax.tree.map(lambda *leaves: np.stack(leaves)[:, None], *rows)

    @jax.jit
    def run(seen, mask, observation):
        return encoder.encode(
            encoder.observe(encoder.initial_normalizer(), seen, mask), observation
        )

    mask = np.array(kept or [True] * len(seen))[:, None]
    encoded = jax.device_get(run(stacked(seen), mask, stacked([observation])))
    return jax.tree.map(lambda x: x[0, 0], (encoded.inputs, encoded.mask))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=5),
        spaces.Discrete(100, start=-100, dtype=np.int8),
        spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[-1, 0], [7, 2]]),
        spaces.MultiBinary([2, 2]),
        spaces.Box(-9, 9, ()),
        spaces.Box(-9, 9, (2, 2), np.float64),
        spaces.Box(0, 200, (3,), np.uint8),
        spaces.Dict(b=spaces.Tuple([spaces.Discrete(2), BOX]), a=spaces.MultiBinary(2)),
    ],
    ids=str,
)
def test_without_normalising_the_code_is_gymnasiums_flattening(space):
    space.seed(0)
    encoder, samples = Encoder(space, CHOICE, None, False), [space.sample() for _ in range(6)]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves)[None], *samples)
    leaves = jax.tree.leaves(jax.jit(encoder.encode)(encoder.initial_normalizer(), batch))
    assert all(x.dtype == np.float32 and x.ndim >= 3 for x in leaves)
    if isinstance(space, spaces.Dict):  # pytrees sort their keys
        space = spaces.Dict(sorted(space.items()))
    joined = np.concatenate([np.reshape(x, (6, -1)) for x in leaves], -1)
    assert_allclose(joined, [spaces.flatten(space, x) for x in samples], rtol=1e-6)
    assert encoder.size == spaces.flatdim(space)


def test_with_clipping_only_numbers_are_normalised_and_only_by_kept_rows():
    space = spaces.Dict(
        numbers=BOX,
        image=spaces.Box(0, 255, (1, 2), np.uint8),
        unit_image=spaces.Box(0, 1, (1, 1, 1)),
        choice=spaces.Discrete(2),
        action_mask=spaces.Box(0, 1, (2,)),
    )

    def observation(number):
        return {
            "numbers": np.float32([number, number / 100 if number != 7.5 else 9]),
            "image": np.uint8([[51, 255]]),
            "unit_image": np.float32([[[0.5]]]),
            "choice": 1,
            "action_mask": np.float32([0, 1]),
        }

    seen = [observation(3), observation(np.nan), observation(7)]
    clipping = Encoder(space, CHOICE, None, True, clip=True)
    inputs, mask = encode(clipping, seen, observation(7.5), [True, False, True])
    assert_allclose(inputs.pop("numbers"), [1.25, 5], rtol=1e-5)
    assert_allclose(inputs.pop("image"), [[0.2, 1]], rtol=1e-6)
    unchanged = {"unit_image": [[[0.5]]], "choice": [0, 1], "action_mask": [0, 1]}
    assert jax.tree.map(np.ndarray.tolist, inputs) == unchanged
    assert mask.tolist() == [False, True]


def test_features_come_before_the_normaliser_and_leave_the_mask_in_force():
    def observation(x):
        return {"x": np.float32([x, 0]), "action_mask": np.int8([1, 0])}

    space = spaces.Dict(x=BOX, action_mask=spaces.MultiBinary(2))
    encoder = Encoder(space, CHOICE, lambda o: o["x"][:1] ** 2, True)
    inputs, mask = encode(encoder, [observation(1), observation(3)], observation(-4))
    assert_allclose(inputs, [(16 - 5) / 4], rtol=1e-5)
    assert mask.tolist() == [True, False]


def test_non_finite_observations_and_features_are_found():
    is_finite = jax.jit(Encoder(BOX, CHOICE, lambda x: jnp.log(x[0]), True).is_finite)
    assert is_finite(np.float32([[[1, 1], [-1, 1], [1, np.inf]]])).tolist() == [[1, 0, 0]]


def test_a_wrong_observation_is_named():
    encoder = Encoder(spaces.Dict(x=BOX), CHOICE, None, True)
    encoder.check({"x": np.zeros((3, 2))}, (3,), "observation")
    for wrong in ({"x": np.zeros((3, 3))}, {"y": np.zeros((3, 2))}, np.zeros((3, 2))):
        with pytest.raises(ValueError, match="observation must have shape"):
            encoder.check(wrong, (3,), "observation")


@pytest.mark.parametrize(
    ("high", "dtype", "lit"), [(255, np.uint8, 2), (2, np.uint8, 2), (1e9, np.float32, 1e6)]
)
def test_a_picture_is_scaled_by_its_lit_pixels_and_not_by_its_bound(high, dtype, lit):
    encoder = Encoder(spaces.Box(0, high, (6, 6, 1), dtype), CHOICE, None, True)
    image = (lit * np.eye(6)[None, None, ..., None]).astype(dtype)
    fresh = encoder.initial_normalizer()
    assert not encoder.encode(fresh, image).inputs.any()
    measured = encoder.observe(fresh, image, np.ones((1, 1), bool))
    assert_allclose(encoder.encode(measured, image).inputs, image / lit, rtol=1e-5)


def test_a_grid_with_a_large_offset_keeps_its_contrast():
    encoder = Encoder(spaces.Box(0, 400, (6, 6, 1)), CHOICE, None, True)
    grids = np.random.default_rng(0).normal(290, 1, (9, 1, 6, 6, 1)).astype(np.float32)
    measured = encoder.observe(encoder.initial_normalizer(), grids, np.ones((9, 1), bool))
    assert encoder.encode(measured, grids).inputs.std() == pytest.approx(0.3, rel=0.01)
