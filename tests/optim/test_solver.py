import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rlkit.optim import conjugate_gradient

A = np.float32([[4, 1, 0], [1, 3, -1], [0, -1, 2]])
B = np.float32([1, -2, 3])


@jax.jit
def solve(a, b, tolerance=1e-6):
    return conjugate_gradient(lambda v: a @ v, b, tolerance=tolerance)


def test_a_zero_right_hand_side_gives_zero():
    x, info = solve(A, 0 * B)
    assert x.tolist() == [0, 0, 0]
    assert (info.iterations, info.residual, info.converged) == (0, 0, True)


@pytest.mark.parametrize("size", [1e-30, 1e-11, 1, 1e30])
def test_the_tolerance_is_relative(size):
    x, info = solve(np.diag(np.float32([1, 2, 3])), np.full(3, size, np.float32))
    assert_allclose(x, np.array([1, 1 / 2, 1 / 3]) * size, rtol=1e-5)
    assert info.converged and not info.negative_curvature


@pytest.mark.parametrize("diagonal", [[-1, -1, -1], [0, 0, 0], [5, 5, -1]])
def test_a_matrix_that_is_not_positive_gives_a_finite_answer_and_says_so(diagonal):
    x, info = solve(np.diag(np.float32(diagonal)), B)
    assert np.isfinite(x).all() and info.negative_curvature and not info.converged


def test_nan_shows_in_the_result():
    for a, b in [(A * np.nan, B), (A, B * np.nan)]:
        x, info = solve(a, b)
        assert np.isnan(x).all() and not info.converged


def test_it_stops_at_the_tolerance_and_reports_the_true_residual():
    x, info = jax.device_get(solve(A, B, 0.3))
    assert 0 < info.iterations < 3 and info.residual <= 0.3
    assert_allclose(info.residual, np.linalg.norm(B - A @ x) / np.linalg.norm(B), rtol=1e-4)
    assert_allclose(info.curvature, x @ A @ x, rtol=1e-5)


def test_vectors_are_pytrees():
    b = {"a": np.ones((2, 2), np.float32), "b": (3.0,)}
    x, _ = conjugate_gradient(lambda v: {"a": 2 * v["a"], "b": (4 * v["b"][0],)}, b)
    assert_allclose(x["a"], np.full((2, 2), 0.5), rtol=1e-5)
    assert_allclose(x["b"], [0.75], rtol=1e-5)


def test_vmap_stops_each_system_at_its_own_time():
    matrices = np.stack([A, 2 * np.eye(3, dtype=np.float32)])
    x, info = jax.vmap(solve, (0, None))(matrices, B)
    assert_allclose(x, [np.linalg.solve(a, B) for a in matrices], atol=1e-5)
    assert info.iterations.tolist() == [3, 1]


def test_the_gradient_is_that_of_the_solution():
    gradient = jax.jit(jax.grad(lambda s, b: jnp.sum(solve(s * A, b)[0]), (0, 1)))(1.0, B)
    assert_allclose(gradient[0], -np.linalg.solve(A, B).sum(), rtol=1e-4)
    assert_allclose(gradient[1], np.linalg.solve(A, np.ones(3)), rtol=1e-4)


@pytest.mark.parametrize("bad", [{"max_iterations": -1}, {"tolerance": -1.0}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        conjugate_gradient(lambda v: v, B, **bad)
