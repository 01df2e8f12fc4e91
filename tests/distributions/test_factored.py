import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from rlkit.distributions import Bernoulli, MultiCategorical


@jax.jit
def outputs(p, q, actions):
    draws = jax.vmap(p.sample)(jax.random.split(jax.random.key(0), 4000))
    return p.prob(actions), p.entropy(), p.kl(q), p.mode(), draws


def assert_joint(p, q, p_parts, q_parts):
    """Compare with the joint table of the choices' own probabilities."""
    actions = np.array(list(itertools.product(*(range(len(part)) for part in p_parts))))
    joint, other = (np.prod(list(itertools.product(*parts)), 1) for parts in (p_parts, q_parts))
    probs, entropy, kl, mode, draws = map(np.asarray, outputs(p, q, actions))
    assert_allclose(probs, joint, atol=1e-6)
    assert_allclose([entropy, kl], [stats.entropy(joint), stats.entropy(joint, other)], rtol=1e-5)
    assert_array_equal(mode, actions[joint.argmax()])
    assert draws.dtype == np.int32
    assert_allclose((draws[:, None] == actions).all(-1).mean(0), joint, atol=0.035)


@pytest.mark.parametrize("sizes", [(2, 4), (3, 3)])
def test_multi_categorical_is_the_product_of_its_choices(sizes):
    x, y = np.random.default_rng(0).normal(size=(2, 6))
    p = MultiCategorical(x, np.array(sizes), mask=[1, 1, 1, 1, 1, 0])
    p = p.with_mask(np.int8([1, 1, 1, 0, 1, 1]))
    parts = [np.split(z, sizes[:1]) for z in (np.where([1, 1, 1, 0, 1, 0], x, -np.inf), y)]
    tables = [[special.softmax(part) for part in side] for side in parts]
    assert_joint(p, MultiCategorical(parts[1]), *tables)


def test_bernoulli_is_the_product_of_its_bits():
    x, y = np.array([0.7, -1.0, np.inf, -np.inf]), np.array([0.0, 2.0, 1.0, -40.0])
    tables = [special.expit(np.stack([-z, z], -1)) for z in (x, y)]
    assert_joint(Bernoulli(x), Bernoulli(y), *tables)


def test_bernoulli_has_the_right_fisher_matrix_at_zero_and_at_infinity():
    x = np.array([0.0, 2.0, np.inf])
    fisher = jax.jit(jax.hessian(lambda y: Bernoulli(x).kl(Bernoulli(y))))(x)
    assert_allclose(fisher, np.diag(special.expit(x) * special.expit(-x)), atol=1e-6)


def test_an_action_beyond_its_own_choice_has_no_probability():
    log_prob = jax.jit(lambda p: p.log_prob([2, 0]))
    assert log_prob(MultiCategorical(np.zeros(5), (2, 3))) == -np.inf
    assert log_prob(Bernoulli(np.zeros(2))) == -np.inf


def test_bad_input_is_named():
    logits = np.zeros(5)
    with pytest.raises(ValueError, match="need a last axis of 4"):
        MultiCategorical(logits, (2, 2))
    with pytest.raises(ValueError, match="at least 1"):
        MultiCategorical(logits, (5, 0))
    with pytest.raises(TypeError, match="needs sizes"):
        MultiCategorical(logits)
    with pytest.raises(ValueError, match="share a batch shape"):
        MultiCategorical([logits, logits[None]])
    with pytest.raises(ValueError, match="between sizes"):
        MultiCategorical(logits, (2, 3)).kl(MultiCategorical(logits, (3, 2)))
