import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rlkit.distributions import Gaussian
from rlkit.optim import Refusal, line_search


@jax.jit
def scripted(gains, kls, max_kl=1.0, step=1.0):
    """Search from -0.0, where entry k of each table belongs to the fraction 2^-k."""

    def evaluate(x):
        k = jnp.round(-jnp.log2(x)).astype(int)
        return jnp.where(x == 0, 0, jnp.asarray(gains)[k]), jnp.asarray(kls)[k]

    return line_search(evaluate, jnp.float32(-0.0), step, max_kl=max_kl, max_backtracks=2)


@pytest.mark.parametrize(
    ("gains", "kls", "backtracks"),
    [
        ([1, 2, 3], [1, 0.5, 0.1], 0),
        ([0, 2, 3], [0.5, 0.5, 0.1], 0),
        ([1, 2, 3], [1.001, 0.5, 0.1], 1),
        ([-1e-6, 2, 3], [0.9, 0.5, 0.1], 1),
        ([np.inf, np.nan, 3], [0.9, 0.5, 0.1], 2),
        ([1, 2, 3], [np.nan, -np.inf, 0.1], 2),
    ],
)
def test_the_first_fraction_that_passes_is_taken(gains, kls, backtracks):
    gains, kls = np.float32(gains), np.float32(kls)
    x, info = scripted(gains, kls)
    assert x == info.step_size == 0.5**backtracks
    assert info[1:] == (kls[backtracks], gains[backtracks], backtracks, Refusal.ACCEPTED)


@pytest.mark.parametrize(
    ("gain", "kl", "max_kl", "step", "refusal"),
    [
        (-1, 0, 1.0, 1.0, Refusal.GAIN_FELL),
        (1, 2, 1.0, 1.0, Refusal.KL_TOO_LARGE),
        (1, 2, np.nan, 1.0, Refusal.KL_TOO_LARGE),
        (np.nan, 0, 1.0, np.nan, Refusal.NOT_FINITE),
        (1, 0, 1.0, 0.0, Refusal.NO_DIRECTION),
    ],
)
def test_a_refusal_returns_the_old_parameters_bit_for_bit(gain, kl, max_kl, step, refusal):
    x, info = scripted(np.full(3, gain, np.float32), np.full(3, kl, np.float32), max_kl, step)
    assert np.asarray(x).tobytes() == np.float32(-0.0).tobytes()
    assert info[:3] == (0, 0, 0) and info.refusal == refusal
    assert info.backtracks == (2 if step else 0)


def narrow(log_std):
    return -log_std[0], Gaussian([0.0], [0.0]).kl(Gaussian([0.0], log_std))


def test_the_true_kl_decides_and_vmap_searches_each_bound_alone():
    def search(max_kl):
        return line_search(narrow, np.zeros(1), np.array([-0.5]), max_kl=max_kl, max_backtracks=5)

    x, info = jax.jit(jax.vmap(search))(np.float32([0.25, 0.36]))
    assert x.tolist() == [[-0.25], [-0.5]]  # the quadratic estimate of the full step's KL is 0.25
    assert_allclose(info.kl, [(np.exp(0.5) - 1.5) / 2, 0.35914], rtol=1e-4)


def test_the_gradient_holds_the_fraction_fixed():
    def end(x, step):
        return line_search(lambda x: (x, x**2), x, step, max_kl=0.1)[0]

    assert jax.jit(jax.grad(end, (0, 1)))(0.0, 1.0) == (1, 0.25)


def test_parameters_may_be_python_numbers():
    x, _ = line_search(lambda p: (p["x"], 0.0), {"x": 1.0}, {"x": 2.0}, max_kl=0.1)
    assert x == {"x": 3}


@pytest.mark.parametrize("bad", [{"max_kl": -1}, {"max_kl": np.nan}, {"max_backtracks": -1}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        line_search(narrow, np.zeros(1), np.ones(1), **{"max_kl": 0.1, **bad})
