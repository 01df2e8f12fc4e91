"""Draws from given noise. This rests on names inside JAX, so it runs with every version."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from rlkit.deploy.noise import Noise
from rlkit.errors import InputError

NUMBERS = np.float32([-1.5, 0.25, 2, 0.5])
SHARES = stats.norm.cdf(NUMBERS)


def gumbel_shares(key):
    """`categorical` draws these. Some versions of JAX count their quantiles from the top."""
    return abs(jnp.exp(-jnp.exp(-jax.random.gumbel(key, (4,)))) - 0.5)


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda key: jax.random.normal(key, (4,)), NUMBERS),
        (lambda key: jax.random.uniform(key, (4,), minval=-2, maxval=3), 5 * SHARES - 2),
        (lambda key: jax.random.exponential(key, (4,)), stats.expon.ppf(SHARES)),
        (gumbel_shares, abs(SHARES - 0.5)),
    ],
    ids=["normal", "uniform", "exponential", "gumbel"],
)
def test_a_draw_is_the_quantile_of_its_noise(draw, expected):
    counter = Noise()
    jax.eval_shape(lambda: counter.sample(draw))
    assert counter.used == 4
    got = jax.jit(lambda numbers: Noise(numbers).sample(draw))(NUMBERS)
    np.testing.assert_allclose(got, expected, 1e-4)


def test_each_draw_gets_numbers_of_its_own():
    def difference(key):
        first, second = jax.random.split(key)
        return jax.random.normal(first, (2,)) - jax.random.normal(second, (2,))

    assert Noise(NUMBERS).sample(difference).tolist() == [-3.5, -0.25]


def test_a_draw_that_loops_is_refused():
    with pytest.raises(InputError, match=r"noise input.*deterministic=True"):
        jax.eval_shape(lambda: Noise().sample(lambda key: jax.random.gamma(key, 2.0)))
