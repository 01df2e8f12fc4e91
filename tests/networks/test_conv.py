"""rlkit's convolution against XLA's own, in values and in every kind of derivative."""

import functools
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from gymnasium import spaces

import rlkit
from rlkit.networks import Conv, Sequential, convolution
from tests.training.miniature import assert_close

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def derivatives(f, x, kernel):
    """The value, the gradient, and the Hessian's product with the arguments."""
    loss = lambda *a: jnp.sin(f(*a) / 8).sum()  # noqa: E731
    return f(x, kernel), jax.jvp(jax.grad(loss, (0, 1)), (x, kernel), (x, kernel))


@pytest.mark.parametrize(("size", "stride", "window"), [(3, 2, (3, 3)), (7, 1, (7, 6))])
def test_the_layer_equals_flaxs(size, stride, window):
    x = normal(2, 3, 8, 6, 2)
    params = {"params": {"kernel": normal(*window, 2, 5), "bias": normal(5)}}
    expected = nn.Conv(5, window, stride, padding="VALID").apply(params, x)
    np.testing.assert_allclose(jax.jit(Conv(5, size, stride).apply)(params, x), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("sides", "window", "options"),
    [
        ((9, 8), (3, 4), {"strides": (2, 3), "padding": "VALID"}),
        pytest.param(
            (7, 8), (1, 2), {"strides": (3, 1), "padding": "SAME"}, marks=pytest.mark.slow
        ),
        pytest.param((9,), (4,), {"strides": 2, "padding": 2}, marks=pytest.mark.slow),
        pytest.param((4, 5, 4), (2, 3, 2), {"padding": "CIRCULAR"}, marks=pytest.mark.slow),
        pytest.param((7, 7), (2, 2), {"kernel_dilation": 2}, marks=pytest.mark.slow),
    ],
)
def test_derivatives_equal_xlas(sides, window, options, monkeypatch):
    monkeypatch.setattr(convolution, "_BLOCK_NUMBERS", 3 * 2 * np.prod(sides))  # 7 is 3 + 3 + 1

    def layer(function, x, kernel):
        module = nn.Conv(3, window, use_bias=False, conv_general_dilated=function, **options)
        return module.apply({"params": {"kernel": kernel}}, x)

    arguments = normal(7, *sides, 2), normal(*window, 2, 3)
    ours, theirs = (
        jax.jit(functools.partial(derivatives, functools.partial(layer, function)))(*arguments)
        for function in (convolution.conv_general_dilated, None)
    )
    assert_close(ours, theirs, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("axes", [(0, None), (None, 1), (2, 0)])
def test_vmap_equals_a_loop(axes):
    single = functools.partial(derivatives, lambda x, k: convolution.convolve(x, k, (2, 1)))
    pairs = [(normal(3, 6, 5, 2), normal(2, 3, 2, 4)) for _ in range(2)]
    pairs[1] = [pairs[axis is not None][i] for i, axis in enumerate(axes)]
    columns = zip(zip(*pairs, strict=True), axes, strict=True)
    stacked = [x[0] if axis is None else np.stack(x, axis) for x, axis in columns]
    together = jax.jit(jax.vmap(single, axes))(*stacked)
    for index, pair in enumerate(pairs):
        assert_close(jax.tree.map(lambda x, i=index: x[i], together), single(*pair), 1e-3)


@pytest.mark.slow
def test_vmap_over_images_around_one_over_kernels_equals_a_loop():
    single = functools.partial(derivatives, lambda x, k: convolution.convolve(x, k, (2, 1)))
    images = normal(3, 2, 6, 5, 2)
    kernels = normal(2, 2, 3, 2, 4)
    together = jax.jit(jax.vmap(jax.vmap(single, (None, 0)), (0, None)))(images, kernels)
    assert_close(jax.tree.map(lambda x: x[2, 1], together), single(images[2], kernels[1]), 1e-3)


def convolutions(torso, platform):
    """The axis orders in TRPO's update, when it is lowered for a platform."""
    space = spaces.Box(0, 255, (6, 6, 2), np.uint8)
    model = rlkit.actor_critic(space, spaces.Discrete(2), network=torso)
    algo, key = rlkit.TRPO(model), jax.random.key(0)
    numbers, flags = np.zeros((2, 3), np.float32), np.zeros((3, 3), bool)
    seen = np.zeros((3, 3, *space.shape), np.uint8)
    data = rlkit.Trajectory(seen, flags, numbers.astype(np.int32), numbers, numbers, flags[1:])
    traced = rlkit.trpo_update.trace(algo, jax.eval_shape(algo.init, key), data, key)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    return set(re.findall(r"dim_numbers = (\S+ .*?->\[.*?\])", text))


TORSOS = {
    "rlkit": lambda: Sequential([Conv(3, 2), Conv(3, 2, 2)]),
    "linen": lambda: Sequential([nn.Conv(3, (2, 2)), nn.Conv(3, (2, 2), 2)]),
    "nnx": lambda: nnx.Sequential(*(nnx.Conv(2, 2, (2, 2), rngs=nnx.Rngs(i)) for i in (0, 1))),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TORSOS)
def test_a_cpu_gets_only_the_axis_order_that_is_fast_there(name):
    assert convolutions(TORSOS[name](), "cpu") == {"[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]"}


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_accelerator_gets_xlas_own_derivatives(platform):
    assert len(convolutions(TORSOS["rlkit"](), platform)) == 3


def test_a_users_layer_is_not_changed():
    linen, graph = nn.Conv(3, (2, 2)), nnx.Conv(2, 3, (2, 2), rngs=nnx.Rngs(0))
    space = spaces.Box(0, 255, (6, 6, 2), np.uint8)
    algo = rlkit.PPO(
        rlkit.actor_critic(space, spaces.Discrete(2), network=linen, value_network=graph)
    )
    inputs = (), np.zeros((1, 6, 6, 2), np.uint8), np.ones(1, bool), jax.random.key(0)
    jax.eval_shape(algo.act, jax.eval_shape(algo.init, inputs[-1]), *inputs)
    assert linen.conv_general_dilated is None
    assert graph.conv_general_dilated is jax.lax.conv_general_dilated
