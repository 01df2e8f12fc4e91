import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rlkit.masking import masked_mean, select, standardize
from tests.strict import strict_mode

MASK = np.arange(100) % 3 > 0
VALUES = np.random.default_rng(0).normal(2, 3, 100).astype(np.float32)


@jax.jit
def outputs(x, mask):
    gradient = jax.grad(lambda x: masked_mean(standardize(x, mask) ** 3 + x, mask))(x)
    return masked_mean(x, mask), standardize(x, mask), gradient


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e25])
def test_masked_entries_reach_no_value_and_no_gradient(scale):
    valid = VALUES[MASK].astype(float)
    mean, scores, gradient = outputs(np.where(MASK, VALUES * scale, np.nan), MASK)
    assert_allclose(mean, valid.mean() * scale, rtol=1e-5)
    assert_allclose(scores, np.where(MASK, (VALUES - valid.mean()) / valid.std(), 0), atol=1e-5)
    assert_array_equal(np.asarray(gradient)[~MASK], 0)
    assert scale != 1 or np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("x", "count"), [(np.full(100, 0.1, np.float32), 100), (VALUES, 1), (VALUES, 0)]
)
def test_constant_single_and_empty_input_standardize_to_zeros(x, count):
    mean, scores, gradient = outputs(x, np.arange(100) < count)
    assert_array_equal(scores, 0)
    assert_allclose(mean, x[0] if count else 0, rtol=1e-5)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_valid_entry_is_not_hidden(bad):
    x = VALUES.copy()
    x[1] = bad
    assert np.isnan(outputs(x, MASK)[1][2])


@pytest.mark.parametrize("function", [masked_mean, standardize])
def test_a_column_against_a_row_is_a_shape_error(function):
    with pytest.raises(ValueError, match="shape"):
        function(np.ones((4, 1)), np.ones(4, bool))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_precision_is_kept_in_strict_mode(dtype):
    with strict_mode():
        shapes = jax.eval_shape(outputs, VALUES.astype(dtype), MASK)
    assert {leaf.dtype for leaf in shapes} == {np.dtype(dtype)}


def test_select_follows_leading_axes_and_keeps_dtypes():
    keys = jax.random.split(jax.random.key(0), (2, 2))
    a = {"h": np.array([[1, 2], [np.nan, 4]], np.float32), "n": np.uint8([5, 6]), "key": keys[0]}
    b = {"h": np.zeros((2, 2)), "n": np.int32([7, 8]), "key": keys[1]}
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        out = jax.jit(select)(np.array([True, False]), a, b)
    assert_array_equal(out["h"], np.float32([[1, 2], [0, 0]]), strict=True)
    assert_array_equal(out["n"], np.uint8([5, 8]), strict=True)
    data = np.asarray(jax.random.key_data(keys))
    assert_array_equal(jax.random.key_data(out["key"]), [data[0, 0], data[1, 1]])


def test_select_takes_scalars():
    flags, numbers = select(False, (np.ones(2, bool), np.ones((1, 2), np.int8)), 0)
    assert_array_equal(flags, np.zeros(2, bool), strict=True)
    assert_array_equal(numbers, np.zeros((1, 2), np.int8), strict=True)


def test_select_names_what_does_not_fit():
    with pytest.raises(ValueError, match="leading axes"):
        select([True, False], jnp.ones((3, 2)), 0)
    with pytest.raises(ValueError, match="leaf of b"):
        select([True, False], jnp.ones((2, 2)), jnp.ones((2, 1)))
    with pytest.raises(ValueError, match="int32 to key"):
        select(True, jax.random.key(0), 0)
