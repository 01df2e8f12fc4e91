from decimal import Decimal, localcontext

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from rlkit.distributions import Mellowmax
from tests.references import relative_error

DIRECTION = np.float32([0.5, -1.0, 0.25])
probs_of = jax.jit(lambda values, omega: Mellowmax(values, omega).probs)


def exact_log_probs(values, omega):
    """The defining equation, bisected in decimals long enough to need no care near a tie."""
    x = [omega * (value - max(values)) for value in values]
    mellowmax = (sum(z.exp() for z in x) / len(x)).ln()
    low, high = Decimal(0), Decimal(1)
    for _ in range(130):
        b = (low + high) / 2
        low, high = (b, high) if sum((b * z).exp() * (z - mellowmax) for z in x) < 0 else (low, b)
    return np.array([b * z - sum((b * y).exp() for y in x).ln() for z in x])


def exact_derivatives(values, omega):
    """Log-probabilities, their Jacobian, and their second derivative along DIRECTION."""
    with localcontext(prec=70):
        step = Decimal("1e-13")

        def at(shift):
            pairs = zip(values.tolist(), shift.tolist(), strict=True)
            return exact_log_probs([Decimal(v) + step * Decimal(s) for v, s in pairs], omega)

        center = at(np.zeros(3))
        jacobian = np.array([(at(unit) - at(-unit)) / (2 * step) for unit in np.eye(3)]).T
        curvature = (at(DIRECTION) - 2 * center + at(-DIRECTION)) / step**2
    return [array.astype(float) for array in (center, jacobian, curvature)]


@jax.jit
def derivatives(values, omega):
    def log_probs(values):
        return Mellowmax(values, omega).log_probs

    def along(function):
        return lambda values: jax.jvp(function, (values,), (DIRECTION.astype(values.dtype),))[1]

    fisher = along(jax.grad(lambda new: Mellowmax(values, omega).kl(Mellowmax(new, omega))))
    jacobian = jax.jacrev(log_probs)(values)
    return log_probs(values), jacobian, along(along(log_probs))(values), fisher(values)


@pytest.mark.parametrize(
    "values",
    [np.float32([0.3, -0.6, 0.4]) * scale for scale in (1e-8, 1e-4, 1e-2, 0.124, 0.126, 1, 1e3)]
    + [np.float32([5, 5.001, 4.9995]), np.float32([1, 1, 0])],
)
def test_values_and_derivatives_match_high_precision(values):
    log_probs, jacobian, curvature = exact_derivatives(values, 8)
    fisher = jacobian.T @ (np.exp(log_probs) * (jacobian @ DIRECTION))
    actual = derivatives(values, 8.0)
    for got, expected in zip(actual, (log_probs, jacobian, curvature, fisher), strict=True):
        assert relative_error(got, expected) < 1e-4


@pytest.mark.parametrize("values", [[0, 0, 0], [7.3, 7.3, 7.3], [0, 1e-30, 0], [0, 1e-12, 0]])
def test_a_tie_is_uniform_with_half_of_omega_as_inverse_temperature(values):
    log_probs, jacobian, curvature, fisher = derivatives(np.float32(values), 8.0)
    centering = np.eye(3) - 1 / 3
    assert_allclose(log_probs, -np.log(3), rtol=1e-6)
    assert_allclose(jacobian, 4 * centering, rtol=1e-5)
    assert_allclose(fisher, 16 / 3 * centering @ DIRECTION, rtol=1e-4)
    assert np.isfinite(curvature).all()


def test_known_probabilities_and_gradient():
    values = np.float32([0, 1, 2])
    assert_allclose(np.exp(derivatives(values, 8.0)[0]), [0.014, 0.110, 0.876], atol=1e-3)
    assert_allclose(derivatives(values, 1.0)[1][2], [-0.069, -0.170, 0.239], atol=1e-3)


@pytest.mark.parametrize("scale", [0.1, 2])
def test_float64_gets_float64_accuracy(scale):
    values = np.array([0.3, -0.6, 0.4]) * scale
    with jax.enable_x64(True):
        probs = np.asarray(probs_of(values, 8.0))
    expected = exact_log_probs([Decimal(value) for value in values], 8).astype(float)
    assert_allclose(probs, np.exp(expected), rtol=1e-12)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    arrays(np.float32, 5, elements=st.floats(-10, 10, width=32)),
    st.floats(0.01, 100),
    arrays(bool, 5).filter(np.any),
)
def test_the_mean_value_is_the_mellowmax_of_the_allowed_values(values, omega, mask):
    probs = np.asarray(probs_of(np.where(mask, values, -np.inf), omega), float)
    gaps = values[mask].astype(float) - values[mask].max()
    assert probs[mask].sum() == pytest.approx(1, abs=1e-5)
    assert not probs[~mask].any()
    mellowmax = np.log(np.exp(omega * gaps).mean()) / omega
    assert_allclose(probs[mask] @ gaps, mellowmax, rtol=1e-4, atol=1e-9)


def test_omega_must_be_positive():
    with pytest.raises(ValueError, match="omega must be"):
        Mellowmax([0.0, 1.0], omega=0)
