import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

from rlkit.distributions import Categorical
from rlkit.optim import fisher_vector_product, hessian_vector_product
from tests.optim.policies import ROWS, draw, gaussian_policy, softmax_policy
from tests.references import relative_error

PARAMS, BATCH = draw(0)
VECTOR = draw(1)[0]
MASK = np.array([1, 1, 0, 0, 0, 1, 1], bool)
POLICIES = {
    "softmax": softmax_policy,
    "gaussian": gaussian_policy,
    "masked": lambda *a: softmax_policy(*a).with_mask(np.array([True, False, True])),
}


@functools.partial(jax.jit, static_argnums=0)
def fisher_matrix(policy, params, batch, mask):
    flat, unravel = ravel_pytree(params)
    product = fisher_vector_product(lambda p: policy(p, batch), params, mask)
    return jax.vmap(lambda v: ravel_pytree(product(unravel(v)))[0])(jnp.eye(len(flat)))


def test_the_hessian_product_under_jit_vmap_and_grad():
    def product(x, v):
        return hessian_vector_product(lambda p: p["x"] ** 3 * p["y"], x, v)

    at, vectors = {"x": 2.0, "y": 5.0}, {"x": np.float32([1, 0]), "y": np.float32([0, 1])}
    hessian = jax.jit(jax.vmap(product, (None, 0)))(at, vectors)
    assert (hessian["x"].tolist(), hessian["y"].tolist()) == ([60, 12], [12, 0])
    third = jax.jit(jax.grad(lambda p: product(p, {"x": 1.0, "y": 0.0})["x"]))(at)
    assert third == {"x": 30, "y": 12}


@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_the_product_equals_an_explicit_hessian_of_the_kept_rows(policy):
    kept = {"x": BATCH["x"][MASK]}

    @jax.jit
    def explicit(params):
        flat, unravel = ravel_pytree(params)
        return jax.hessian(lambda x: policy(params, kept).kl(policy(unravel(x), kept)).mean())(flat)

    assert relative_error(fisher_matrix(policy, PARAMS, BATCH, MASK), explicit(PARAMS)) < 1e-4


def test_a_logit_of_minus_infinity_gives_the_closed_form():
    product = jax.jit(lambda x, v: fisher_vector_product(Categorical, x)(v))
    p, v = np.array([1, np.e, 0]) / (1 + np.e), np.float32([1, 2, 3])
    assert_allclose(product(np.float32([0, 1, -np.inf]), v), p * (v - p @ v), atol=1e-6)


@pytest.mark.parametrize("policy", [softmax_policy, gaussian_policy])
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(seed=st.integers(0, 2**32), mask=arrays(bool, ROWS))
def test_the_matrix_is_symmetric_and_positive_semidefinite(policy, seed, mask):
    matrix = np.asarray(fisher_matrix(policy, *draw(seed), mask), np.float64)
    rounding = 1e-5 * np.abs(matrix).max()
    assert np.abs(matrix - matrix.T).max() <= rounding
    assert np.linalg.eigvalsh(matrix).min() >= -rounding
    assert (np.trace(matrix) > 0) == mask.any()


def test_the_gradient_in_the_weights_is_that_of_the_closed_form():
    def form(x, v):
        return v @ fisher_vector_product(lambda x: Categorical(x**2), x)(v)

    def variance(x, v):
        p, change = jax.nn.softmax(x**2), 2 * x * v
        return p @ change**2 - (p @ change) ** 2

    x, v = np.float32([0.3, -1, 0.8]), np.float32([1, 2, -1])
    actual, expected = (jax.jit(jax.grad(f, (0, 1)))(x, v) for f in (form, variance))
    assert relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize(("block_size", "mask"), [(2, MASK), (3.0, None), (7, MASK.tolist())])
def test_blocks_give_the_product_of_the_whole(block_size, mask):
    seen = set()

    def policy(params, block):
        seen.add(len(block["x"]))
        return softmax_policy(params, block)

    product = fisher_vector_product(policy, PARAMS, mask, batch=BATCH, block_size=block_size)
    whole = fisher_matrix(softmax_policy, PARAMS, BATCH, MASK | (mask is None))
    expected = whole @ ravel_pytree(VECTOR)[0]
    assert relative_error(ravel_pytree(jax.jit(product)(VECTOR))[0], expected) < 1e-5
    assert max(seen) == block_size


@pytest.mark.parametrize(
    "backward",
    [lambda g: g, lambda g: jnp.clip(g, -1e-3, 1e-3), lambda g: g / jnp.maximum(1, 1e3 * norm(g))],
    ids=["linear", "clipped", "clipped by norm"],
)
def test_a_custom_vjp_layer_leaves_the_matrix_as_it_is(backward):
    layer = jax.custom_vjp(lambda x: x)
    layer.defvjp(lambda x: (layer(x), None), lambda _, g: (backward(g),))
    policy = functools.partial(softmax_policy, layer=layer)
    expected = fisher_matrix(softmax_policy, PARAMS, BATCH, MASK)
    assert relative_error(fisher_matrix(policy, PARAMS, BATCH, MASK), expected) < 1e-5


def norm(x):
    return jnp.sqrt(jnp.sum(x**2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block_size": 2}, "batch="),
        ({"batch": BATCH, "block_size": 0}, "block_size"),
        ({"batch": BATCH, "block_size": 2, "mask": MASK[:5]}, "one length along axis 0"),
        ({"batch": {**BATCH, "scale": 2.0}, "block_size": 2}, "one length along axis 0"),
        ({"batch": BATCH, "mask": MASK[:, None]}, "mask must have shape"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: fisher_vector_product(softmax_policy, PARAMS, **options)(VECTOR))
