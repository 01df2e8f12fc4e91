"""Small work stays on one thread of a CPU, and gives what it gave before."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from rlkit.algorithms.base import OPTIMIZERS
from rlkit.algorithms.common.sgd import apply_gradient, clipped
from rlkit.runtime.kernels import in_one_kernel, is_small
from rlkit.runtime.xla import outer_jit

MARK = "xla_cpu_small_call"


def lowered(function, *arguments, platform="cpu"):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimisers_step_is_one_kernel_on_a_cpu_alone(name):
    def step(params):
        optimizer = OPTIMIZERS[name](0.1)
        return apply_gradient(optimizer, params, params, optimizer.init(params))

    params = {"kernel": jnp.ones((3, 2)), "bias": jnp.ones(2)}
    assert MARK in lowered(step, params)
    assert MARK not in lowered(step, params, platform="cuda")
    assert MARK not in lowered(step, {"kernel": jnp.ones((300, 300))})


def test_a_clipped_step_of_a_wide_layer_runs():
    def stepped(weights):
        optimizer = clipped(optax.sgd(1.0), 2.0)
        return apply_gradient(optimizer, weights, weights, optimizer.init(weights))[0]

    weights = np.ones((2, 80, 80), "f")  # each has a norm of 80
    assert (MARK in lowered(stepped, weights[0])) == (jax.__version_info__ >= (0, 12, 1))
    assert_allclose(jax.jit(stepped)(weights[0]), 1 - 2 / 80, rtol=1e-6)
    assert_allclose(jax.jit(jax.vmap(stepped))(weights), 1 - 2 / 80, rtol=1e-6)


def test_the_kernel_can_be_swept_and_differentiated():
    def stepped(rate, weight):
        optimizer = optax.sgd(rate)
        return apply_gradient(optimizer, 2 * weight, weight, optimizer.init(weight))[0]

    rates = np.float32([0.1, 0.25])
    weights, slopes = jax.jit(jax.vmap(jax.value_and_grad(stepped), (0, None)))(rates, 3.0)
    assert_allclose(weights, 3 - 6 * rates, rtol=1e-6)
    assert_allclose(slopes, [-6, -6])


def test_what_needs_xlas_runtime_is_left_as_it_is():
    def ordered(x):
        return in_one_kernel(jnp.sort, x)

    x = np.float32([3, 1, 2])
    assert MARK not in lowered(ordered, x)
    assert jax.jit(ordered)(x).tolist() == [1, 2, 3]


def repeated_product(x):
    return jax.lax.fori_loop(0, 2, lambda _, y: y @ x, x)


def test_a_program_is_small_by_its_largest_operation():
    def judged(function, *shape):
        return is_small(jax.make_jaxpr(function)(jax.ShapeDtypeStruct(shape, "f4")).jaxpr)

    assert judged(repeated_product, 64, 64)
    assert not judged(repeated_product, 256, 256)
    assert not judged(jnp.tanh, 10**7)
    assert judged(lambda buffer: buffer.at[jnp.arange(3)].set(1), 10**7)  # it is written in place


def test_without_jit_a_program_sees_its_values():
    with jax.disable_jit():
        assert outer_jit(lambda x: 1 if x > 0 else 2)(np.float32(3)) == 1


def test_each_size_is_traced_once():
    sizes = []
    compiled = outer_jit(lambda x: sizes.append(len(x)) or repeated_product(x))
    for size in (2, 128, 2, 128):
        assert_allclose(compiled(2 * np.eye(size, dtype="f")), 8 * np.eye(size))
    assert sizes == [2, 128]
