import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy import special, stats

from rlkit.distributions import (
    Bernoulli,
    Categorical,
    Deterministic,
    Gaussian,
    MultiCategorical,
    Product,
    SquashedGaussian,
)
from rlkit.optim import fisher_vector_product
from tests.references import relative_error

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 3))


def weights():
    shapes = {"mode": (3, 4), "power": (3, 2), "log_std": (2,)}
    return {name: RNG.normal(size=shape) / 2 for name, shape in shapes.items()}


OLD, NEW = weights(), weights()


def policy(w):
    """Its keys are not sorted."""
    return Product(
        {"power": Gaussian(X @ w["power"], w["log_std"]), "mode": Categorical(X @ w["mode"])}
    )


def numpy_kl(old, new):
    modes = stats.entropy(*(special.softmax(X @ w["mode"], -1) for w in (old, new)), axis=-1)
    shift = X @ (old["power"] - new["power"])
    ratio = (np.exp(2 * old["log_std"]) + shift**2) / np.exp(2 * new["log_std"])
    return modes + (new["log_std"] - old["log_std"] + (ratio - 1) / 2).sum(-1)


def test_its_scores_are_the_sums_of_scipys_over_the_parts():
    sample = np.asarray(policy(OLD).sample(jax.random.key(0)))
    probs = special.softmax(X @ OLD["mode"], -1)
    normal = stats.norm(X @ OLD["power"], np.exp(OLD["log_std"]))
    chosen = probs[np.arange(6), sample[:, 0].astype(int)]
    log_prob = np.log(chosen) + normal.logpdf(sample[:, 1:]).sum(-1)
    entropy = stats.entropy(probs, axis=-1) + normal.entropy().sum(-1)
    assert_allclose(policy(OLD).log_prob(sample), log_prob, 1e-5)
    assert_allclose(policy(OLD).entropy(), entropy, 1e-5)
    assert_allclose(policy(OLD).kl(policy(NEW)), numpy_kl(OLD, NEW), 1e-4)
    assert_allclose(policy(OLD).mode(), np.c_[probs.argmax(-1), normal.mean()], 1e-5)


def test_its_fisher_product_equals_finite_differences_of_the_kl():
    names = sorted(OLD)
    ends = np.cumsum([OLD[name].size for name in names])[:-1]

    def kl(move):
        parts = dict(zip(names, np.split(move, ends), strict=True))
        return numpy_kl(OLD, {k: OLD[k] + parts[k].reshape(OLD[k].shape) for k in names}).mean()

    step = 1e-4
    v = step * np.concatenate([NEW[name].ravel() for name in names])
    expected = [
        (kl(v + e) - kl(v - e) - kl(e - v) + kl(-v - e)) / (4 * step**2)
        for e in step * np.eye(len(v))
    ]
    at, vector = jax.tree.map(np.float32, (OLD, NEW))
    got = jax.jit(lambda v: fisher_vector_product(policy, at)(v))(vector)
    assert relative_error(ravel_pytree(got)[0], np.array(expected)) < 1e-4


def test_like_parts_draw_apart():
    part = Gaussian(np.zeros((2000, 1)), 0.0)
    sample = Product((part, part)).sample(jax.random.key(0))
    assert abs(np.corrcoef(sample.T)[0, 1]) < 0.1


def test_a_mask_reaches_the_choices_and_skips_the_other_parts():
    parts = (
        Categorical([3.0, 0.0]),
        Bernoulli([1.0]),
        MultiCategorical([0.0, 1.0, 0.0, 1.0, 2.0], (2, 3)),
    )
    masked = Product(parts).with_mask([0, 1, 1, 0, 1, 1, 0])
    assert masked.mode().tolist() == [1, 1, 0, 1] and masked.mode().dtype == jnp.int32
    assert not Product(parts).with_mask([1, 1, 0, 0, 1, 1, 1]).has_action()
    with pytest.raises(ValueError, match="a last axis of 7"):
        Product(parts).with_mask([1, 1])


def test_it_is_indexed_and_unsquashed_part_by_part():
    product = Product([Categorical(X), SquashedGaussian(X, 0.0)])
    assert_allclose(product[2].mode()[1:], np.tanh(X[2]), 1e-5)
    assert_allclose(product.unsquashed[2].mode()[1:], X[2], 1e-5)


def test_what_is_no_product_is_refused():
    with pytest.raises(TypeError, match="with a density"):
        Product([Categorical(X), Deterministic(X)])
    with pytest.raises(ValueError, match="share a batch shape"):
        Product([Categorical(X), Categorical(X[0])])
    with pytest.raises(TypeError, match="no KL"):
        Product({"a": Categorical(X)}).kl(Product({"b": Categorical(X)}))
