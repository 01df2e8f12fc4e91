"""The quick way to call a small function from the host gives what the function gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rlkit.runtime.calls import quick
from tests.training.miniature import assert_close, assert_same


def echo(fixed, inputs):
    return {"fixed": fixed, "inputs": inputs}


def test_every_kind_of_array_comes_back_as_it_went_and_stays_so():
    def arrays(shift):
        kinds = np.bool_, np.uint8, np.int8, np.int32, np.float16, np.float32
        small = [(np.arange(-3, 3).reshape(2, 3) + shift).astype(kind) for kind in kinds]
        odd = (
            np.float32([np.nan, np.inf, -0.0]),
            np.uint32([2**32 - 1 - shift]),
            np.zeros((0, 2), "f"),
        )
        return {"small": small, "odd": odd, "large": np.full(10_000, shift, np.float32), "none": ()}

    call = quick(echo, arrays(0))
    results = [call(arrays(shift)) for shift in (1, 2)]
    assert_same(results, [echo(arrays(0), arrays(shift)) for shift in (1, 2)])


def layer(weights, x):
    return jnp.tanh(x @ weights)


def sorted_layer(weights, x):
    return jnp.sort(layer(weights, x))


@pytest.mark.parametrize(("f", "rows"), [(layer, 1), (layer, 200), (layer, 900), (sorted_layer, 3)])
def test_one_kernel_or_many_equal_numpy(f, rows):
    weights, x = (np.random.default_rng(0).normal(size=(n, 64)).astype("f") for n in (64, rows))
    expected = np.tanh(x @ weights)
    assert_close(quick(f, weights)(x), expected if f is layer else np.sort(expected))


def test_new_weights_compile_nothing(compilations):
    quick(layer, np.eye(2, dtype="f"))(np.ones(2, "f"))
    with compilations() as names:
        result = quick(layer, jax.device_put(2 * np.eye(2, dtype="f")))(np.ones(2, "f"))
    assert names == [] and result == pytest.approx(np.tanh(2))
