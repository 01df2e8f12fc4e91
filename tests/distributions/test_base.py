"""What every distribution promises."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from rlkit.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    Gaussian,
    Mellowmax,
    MultiCategorical,
    SquashedGaussian,
)
from tests.references import load, relative_error
from tests.strict import strict_mode

FAMILIES = {
    "categorical": Categorical,
    "floored": lambda x: Categorical(x, 2.0, 0.05, mask=[1, 1, 0, 1]),
    "traced": lambda x: Categorical(x, jnp.asarray(0.5), jnp.asarray(0.01)),
    "mellowmax": Mellowmax,
    "gaussian": lambda x: Gaussian(x[..., :2], x[..., 2:] / 8),
    "squashed": lambda x: SquashedGaussian(x[..., :2], x[..., 2:] / 8),
    "multi": lambda x: MultiCategorical(x, (1, 3)),
    "bernoulli": Bernoulli,
}
each_family = pytest.mark.parametrize("make", FAMILIES.values(), ids=FAMILIES)
INPUTS = arrays(np.float32, (4,), elements=st.floats(-4, 4, width=32))
X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)


@pytest.mark.parametrize("case", load("distributions"), ids=lambda case: case["kind"])
def test_reference(case):
    def make(prefix=""):
        if case["kind"] == "softmax":
            return Categorical(case[prefix + "logits"], case["beta"], case["min_prob"])
        if case["kind"] == "mellowmax":
            return Mellowmax(case["values"], np.array(case["omega"]))
        family = Gaussian if case["kind"] == "gaussian" else SquashedGaussian
        return family(case[prefix + "mean"], case[prefix + "log_std"])

    outputs = {
        "probs": lambda p: p.probs,
        "log_prob": lambda p: p.log_prob(case["x"]),
        "entropy": lambda p: p.entropy(),
        "kl": lambda p: p.kl(make("other_")),
        "mode": lambda p: p.mode(),
    }
    actual = jax.jit(lambda p: {name: f(p) for name, f in outputs.items() if name in case})(make())
    assert actual
    for name, value in actual.items():
        assert relative_error(value, case[name]) < 1e-5, name


@functools.partial(jax.jit, static_argnums=0)
def divergences(make, x, y):
    keys = jax.random.split(jax.random.key(0), 2000)
    p, q = make(x), make(y)
    samples, log_probs = jax.vmap(p.unsquashed.sample_and_log_prob)(keys)
    return p.kl(q), log_probs - q.unsquashed.log_prob(samples)


@each_family
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(x=INPUTS, y=INPUTS)
def test_kl_is_zero_to_itself_never_negative_and_the_mean_log_ratio(make, x, y):
    assert divergences(make, x, x)[0] == 0
    assert divergences(make, x, x + y * 1e-6)[0] >= 0
    kl, log_ratios = map(np.asarray, divergences(make, x, y))
    assert kl >= 0
    # The constant allows for actions too rare to be among the draws.
    assert abs(kl - log_ratios.mean()) < 5 * log_ratios.std() / np.sqrt(2000) + 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "dtype"),
    # In 64-bit mode the usual fault is a float32 that widens. All take their type in two places.
    [(name, np.float32) for name in FAMILIES] + [("traced", np.float64), ("squashed", np.float64)],
)
def test_shapes_and_precision_in_strict_mode(family, dtype):
    make = FAMILIES[family]

    def outputs(x, key):
        p = make(x)
        sample, log_prob = p.sample_and_log_prob(key)
        scores = log_prob, p.prob(p.mode()), p.entropy(), p.kl(p), p.kl(p[0, 0])
        gradient = jax.grad(lambda x: p.kl(make(x)).sum())
        return sample, scores, p.log_prob(jnp.stack([sample] * 5)), jax.jvp(gradient, (x,), (x,))[1]

    with strict_mode():
        sample, scores, stacked, product = jax.eval_shape(
            outputs, X.astype(dtype), jax.random.key(0)
        )
    assert sample.dtype in (np.int32, dtype)
    assert {(score.shape, score.dtype) for score in scores} == {((2, 3), np.dtype(dtype))}
    assert (stacked.shape, product.shape, product.dtype) == ((5, 2, 3), X.shape, dtype)


@each_family
def test_indexing_and_vmap_act_on_the_batch(make):
    @jax.jit
    def leaves(x):
        p = make(x)
        actual = p[1], p[..., 0], p[[1, 0], None], jax.vmap(make)(x)
        return actual, (make(x[1]), make(x[:, 0]), make(x[np.array([1, 0]), None]), p)

    actual, expected = leaves(X)
    assert [p.batch_shape for p in actual] == [(3,), (2,), (2, 1, 3), (2, 3)]
    jax.tree.map(functools.partial(assert_array_equal, strict=True), actual, expected)
    for index in (2, (0, 0, 0)):
        with pytest.raises(IndexError):
            actual[-1][index]


@each_family
def test_actions_and_kl_never_broadcast_a_column_against_a_row(make):
    row, column = jax.eval_shape(lambda x: (make(x), make(x[:, None])), X[0])
    for p, q in [(row, column), (column, row)]:
        with pytest.raises(ValueError, match="shape"):
            jax.eval_shape(lambda p, q: p.log_prob(q.mode()), p, q)
        with pytest.raises(ValueError, match="shape"):
            p.kl(q)


class Uniform(Distribution):
    def __init__(self, width, label="mine"):
        self.width, self.label = jnp.asarray(width), label

    def sample(self, key):
        return self.width * jax.random.uniform(key, self.width.shape)

    def log_prob(self, x):
        return -self.entropy()

    def entropy(self):
        return jnp.log(self.width).sum(-1)

    def kl(self, other):
        return other.entropy() - self.entropy()

    def mode(self):
        return self.width / 2


def test_a_subclass_is_a_pytree_with_the_whole_interface():
    _, stacked = jax.lax.scan(lambda _, x: (None, Uniform(x)), None, np.array([[2.0], [4.0]]))
    assert (stacked.batch_shape, stacked.label) == ((2,), "mine")
    assert stacked.unsquashed is stacked
    assert_allclose([p.prob(0.0) for p in stacked], [0.5, 0.25])
    gradient = jax.grad(lambda p: (p.entropy() + 5 * p.stop_gradient().entropy()).sum())(stacked)
    assert_allclose(gradient.params[0], [[0.5], [0.25]])
    with pytest.raises(TypeError, match="Uniform takes no action mask"):
        stacked.with_mask([1])


def test_numbers_are_static_and_placeholders_stay_leaves():
    p = Categorical([0.0, 1.0], beta=2, mask=[1, 1])
    axes = jax.tree.map(lambda _: 0, p)
    assert jax.tree.leaves(axes) == [0, 0]
    assert jax.tree.structure(axes) == jax.tree.structure(p)


def test_repr_shows_small_arrays_and_sums_up_large_ones():
    assert repr(Gaussian([0.5, 1.0], 0.0)) == "Gaussian(mean=[0.5, 1. ], log_std=[0., 0.])"
    assert repr(Mellowmax(X)) == "Mellowmax(values=float32[2, 3, 4], omega=8.0)"


def test_kl_between_families_is_refused():
    with pytest.raises(TypeError, match="from Gaussian to SquashedGaussian"):
        Gaussian([0.0], 0.0).kl(SquashedGaussian([0.0], 0.0))
