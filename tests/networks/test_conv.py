import flax.linen as nn
import jax
import numpy as np
import pytest

from rlkit.networks import Conv


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(("size", "stride", "window"), [(3, 2, (3, 3)), (7, 1, (7, 6))])
def test_both_ways_equal_flax(backend, size, stride, window, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 3, 8, 6, 2)).astype(np.float32)
    kernel = random.normal(size=(*window, 2, 5)).astype(np.float32)
    params = {"params": {"kernel": kernel, "bias": np.arange(5, dtype=np.float32)}}
    expected = nn.Conv(5, window, stride, padding="VALID").apply(params, x)
    actual = jax.jit(Conv(5, size, stride).apply)(params, x)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
