import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from rlkit.distributions import Categorical, Mellowmax

kl = jax.jit(lambda x, y: Categorical(x).kl(Categorical(y)))


@pytest.mark.parametrize(
    ("logits", "mask"), [([0.0, 1.0, -np.inf], None), ([0.0, 1.0, np.nan], np.int8([1, 1, 0]))]
)
def test_a_banned_action_leaves_values_and_derivatives_finite(logits, mask):
    @jax.jit
    def outputs(x):
        p = Categorical(x, mask=mask)
        gradient = jax.grad(lambda x: Categorical(x, mask=mask).entropy())(x)
        fisher = jax.hessian(lambda x: p.kl(Categorical(x, mask=mask)))(x)
        by_beta = jax.grad(lambda beta: Categorical(x, beta, mask=mask).log_prob(1))(1.0)
        return p.entropy(), p.kl(p), gradient, fisher, by_beta

    entropy, self_kl, gradient, fisher, by_beta = outputs(np.array(logits))
    probs = special.softmax([0, 1, -np.inf])
    assert (entropy, self_kl) == (pytest.approx(0.5822, abs=1e-4), 0)
    assert_allclose(gradient, probs[0] * probs[1] * np.array([1, -1, 0]), atol=1e-6)
    assert_allclose(fisher, np.diag(probs) - np.outer(probs, probs), atol=1e-6)
    assert by_beta == pytest.approx(probs[0])


@jax.jit
def table_and_draws(logits, beta, min_prob, mask):
    p = Categorical(logits, beta, min_prob, mask)
    return p.probs, jax.vmap(p.sample)(jax.random.split(jax.random.key(0), 4000))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    arrays(np.float32, 4, elements=st.floats(-50, 50, width=32)),
    st.floats(0, 3),
    st.floats(0, 0.25),
    arrays(bool, 4).filter(np.any),
)
def test_probabilities_sum_to_one_and_samples_follow_them(logits, beta, min_prob, mask):
    probs, draws = map(np.asarray, table_and_draws(logits, beta, min_prob, mask))
    soft = special.softmax(beta * logits[mask].astype(float))
    assert_allclose(probs[mask], soft * (1 - mask.sum() * min_prob) + min_prob, atol=1e-5)
    assert probs.sum() == pytest.approx(1, abs=1e-5)
    assert not probs[~mask].any()
    assert mask[draws].all()
    assert_allclose(np.bincount(draws, minlength=4) / 4000, probs, atol=0.035)


def test_many_equal_logits_with_every_second_one_masked():
    p = Categorical(np.zeros((200, 1400)), mask=np.arange(1400) % 2)
    draws, log_probs = jax.jit(Categorical.sample_and_log_prob)(p, jax.random.key(0))
    assert_array_equal(np.asarray(draws) % 2, 1)
    assert_allclose(log_probs, -6.551, atol=1e-3)


@pytest.mark.parametrize("family", [Categorical, Mellowmax])
def test_masks_combine_and_bind_the_mode(family):
    p = family([9.0, 0.0, 1.0], mask=[0, 1, 1])
    assert p.mode() == 2
    assert p.with_mask(np.int8([[1, 1, 0], [1, 1, 1]])).mode().tolist() == [1, 2]


@pytest.mark.parametrize("make", [Categorical, lambda x: Categorical(x, 2.0, 0.1), Mellowmax])
def test_no_allowed_action_gives_nan_in_that_row_alone(make):
    def first_row(x):
        p = make(x).with_mask([[1, 1], [0, 0]])
        scores = jax.numpy.stack(
            [p.sample_and_log_prob(jax.random.key(0))[1], p.entropy(), p.kl(p)]
        )
        return scores[:, 0].sum(), scores

    gradient, scores = jax.jit(jax.grad(first_row, has_aux=True))(np.eye(2))
    assert_array_equal(np.isnan(scores), [[False, True]] * 3)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("actions", [[-1, 3, 2**31 - 1], [0.5, np.nan, 3.0]])
def test_an_action_out_of_range_has_no_probability(actions):
    log_probs = jax.jit(Categorical.log_prob)(Categorical([0.0, 1.0, 2.0]), np.array(actions))
    assert_array_equal(log_probs, -np.inf)
    for action in np.array(actions):
        assert jax.jit(Categorical.prob)(Categorical([0.0, 1.0, 2.0]), action) == 0


@pytest.mark.parametrize("distance", [1e-4, 1e-2, 1, 300])
def test_kl_is_accurate_near_and_far(distance):
    x = np.float32([0.3, -1.2, 2.0])
    y = x + np.float32([1, -2, 0.5]) * distance
    for left, right in [(x, y), (y, x)]:
        log_p, log_q = (special.log_softmax(z.astype(float)) for z in (left, right))
        assert_allclose(
            kl(left, right), np.exp(log_p) @ (log_p - log_q), rtol=1e-6 / distance + 1e-5
        )


def test_kl_between_different_supports():
    narrow, wide = np.float32([0, 0, -np.inf]), np.zeros(3, np.float32)
    assert kl(narrow, wide) == pytest.approx(np.log(1.5))
    assert kl(wide, narrow) == np.inf


def test_a_traced_floor_that_is_too_high_gives_nan():
    assert np.isnan(table_and_draws(np.zeros(4, np.float32), 1.0, 0.3, np.ones(4, bool))[0]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_prob": 0.4}, "min_prob must be from 0 to 1 / 3"),
        ({"min_prob": np.array([0.1, -0.1])}, "min_prob"),
        ({"beta": np.nan}, "beta"),
        ({"beta": np.ones((2, 1))}, "beta"),
        ({"mask": [[1], [0]]}, "mask has shape"),
        ({"logits": 1.0}, "logits must have shape"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        Categorical(**{"logits": np.zeros((2, 3)), **options})
