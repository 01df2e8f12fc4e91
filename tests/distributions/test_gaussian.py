import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from rlkit.distributions import Gaussian, SquashedGaussian, StateDependentNoise

draw = jax.jit(lambda p: p.sample_and_log_prob(jax.random.key(0)))


def log_tanh_slope(u):
    return 2 * (np.log(2) - np.abs(u) - np.log1p(np.exp(-2 * np.abs(u))))


def test_samples_follow_the_density_with_a_shared_deviation():
    samples, log_probs = draw(Gaussian(np.full((100, 40, 2), [1.0, -3.0]), np.log([0.5, 2.0])))
    exact = stats.norm([1, -3], [0.5, 2])
    assert_allclose(log_probs, exact.logpdf(samples).sum(-1), rtol=1e-5)
    assert stats.kstest(exact.cdf(samples).ravel(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("features", [[0.0, 0.0], [0.3, -2.0], [1e4, 1.0]])
def test_state_dependent_noise_is_the_plain_gaussian_in_every_state(features):
    mean, log_std = np.full((4000, 2), [1.0, -3.0]), np.log([0.5, 2.0])
    p = StateDependentNoise(mean, log_std, np.full((4000, 2), features))
    (samples, log_probs), exact = draw(p), stats.norm([1, -3], [0.5, 2])
    assert_allclose(log_probs, exact.logpdf(samples).sum(-1), rtol=1e-5)
    assert stats.kstest(exact.cdf(samples).ravel(), "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(samples.T)[0, 1]) < 0.06
    assert_allclose(p.entropy(), exact.entropy().sum(), rtol=1e-6)
    assert_allclose(p.kl(Gaussian(mean + 1, log_std)), (1 / 0.25 + 1 / 4) / 2, rtol=1e-6)


def test_one_key_correlates_the_noise_of_two_states_by_the_cosine_of_their_features():
    a, b = (
        draw(StateDependentNoise(np.zeros((20_000, 1)), 0.0, np.full((20_000, 2), x)))[0][:, 0]
        for x in ([2.0, 2.0], [-2.0, -2.0])
    )
    assert np.corrcoef(a, b)[0, 1] == pytest.approx((1 - 8) / 9, abs=0.02)
    with pytest.raises(ValueError, match="features must have the batch shape"):
        StateDependentNoise(np.zeros((3, 1)), 0.0, np.zeros((4, 2)))


def test_squashed_samples_follow_the_density():
    p = SquashedGaussian(np.full((4000, 1), 0.3), -0.5)
    samples, log_probs = draw(p)
    raw, exact = np.arctanh(np.asarray(samples, float)[:, 0]), stats.norm(0.3, np.exp(-0.5))
    assert stats.kstest(raw, exact.cdf).pvalue > 1e-3
    assert_allclose(log_probs, exact.logpdf(raw) - log_tanh_slope(raw), atol=1e-4)


def test_saturation_is_scored_exactly_before_tanh():
    p = SquashedGaussian(np.full((4000, 1), 10.0), np.log(0.1))
    raw, raw_log_probs = draw(p.unsquashed)
    raw = np.asarray(raw, float)[:, 0]
    expected = stats.norm(10, 0.1).logpdf(raw)
    assert_allclose(raw_log_probs, expected, atol=1e-4)
    assert_allclose(draw(p)[1], expected - log_tanh_slope(raw), atol=1e-4)
    score = jax.jit(jax.value_and_grad(lambda p, x: p.log_prob(x)))
    for edge in (1.0, -1.0):
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(score(p[0], edge)))
    assert score(p[0], 1.5)[0] == -np.inf
    assert jax.jit(SquashedGaussian.prob)(p[0], 1.5) == 0


squashed_entropy = jax.jit(jax.value_and_grad(lambda x: SquashedGaussian(x[:1], x[1:]).entropy()))


@pytest.mark.parametrize("mean", [0.0, -1.5, 10.0])
@pytest.mark.parametrize("std", [0.01, 0.99, 1.01, 4.0, 50.0])
def test_squashed_entropy_and_its_gradient_match_adaptive_quadrature(mean, std):
    def expectation(function):
        def integrand(z):
            return np.exp(-z * z / 2) / np.sqrt(2 * np.pi) * function(mean + std * z, z)

        bend = np.clip((np.array([-5, 0, 5]) - mean) / std, -8, 8)
        return integrate.quad(integrand, -9, 9, points=bend)[0]

    entropy, gradient = squashed_entropy(np.array([mean, np.log(std)]))
    expected = stats.norm(mean, std).entropy() + expectation(lambda u, z: log_tanh_slope(u))
    by_mean = expectation(lambda u, z: -2 * np.tanh(u))
    by_log_std = 1 + expectation(lambda u, z: -2 * np.tanh(u) * std * z)
    assert_allclose([entropy, *gradient], [expected, by_mean, by_log_std], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("step", [-0.5, 1e-4])
def test_kl_of_a_step_in_log_std(step):
    kl = jax.jit(Gaussian.kl)(Gaussian([0.0], 0.0), Gaussian([0.0], step))
    assert_allclose(kl, step + np.exp(-2 * step) / 2 - 0.5, rtol=3e-3)


def test_the_fisher_matrix_has_its_closed_form():
    def kl(x):
        return Gaussian([1.0], np.log(2.0)).kl(Gaussian(x[:1], x[1:]))

    assert_allclose(
        jax.jit(jax.hessian(kl))(np.array([1, np.log(2)])), np.diag([0.25, 2]), atol=1e-6
    )


def test_shapes_that_would_broadcast_in_silence_are_refused():
    with pytest.raises(ValueError, match="log_std"):
        Gaussian(np.zeros((3, 1)), np.zeros(3))
    with pytest.raises(ValueError, match="actions have shape"):
        Gaussian(np.zeros((3, 1)), 0.0).log_prob(np.zeros(3))
    with pytest.raises(ValueError, match="mean must have shape"):
        Gaussian(0.0, 0.0)
