"""A user's layer sees neither another environment nor, if it is feed-forward, another step."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from gymnasium import spaces

from rlkit import ActorCritic, Network, actor_critic
from rlkit.distributions import Gaussian
from rlkit.errors import InputError
from rlkit.networks import MLP, Branched, Recurrent, Sequential
from rlkit.networks.observations import Encoded
from tests.networks.weights import random_weights, shapes_of

BOX = spaces.Box(-1, 1, (4,))
IMAGE = spaces.Box(0, 1, (5, 5, 2))
CHOICE = spaces.Discrete(3)
FIRST = np.zeros((2, 3), bool)


def inputs(space):
    shape = (*FIRST.shape, *space.shape)
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def centred(x):
    return x - x.mean(0) / 2


class Attending(nn.RNNCellBase):
    @nn.nowrap
    def initialize_carry(self, key, input_shape):
        return jnp.zeros((input_shape[0], 4))

    @nn.compact
    def __call__(self, carry, x):
        carry = nn.MultiHeadAttention(1)(carry + x)
        return carry, carry


class Summing(nn.Module):
    @nn.nowrap
    def initial_carry(self, batch_size):
        return jnp.zeros((batch_size, 4))

    @nn.compact
    def __call__(self, carry, x, first):
        totals = carry[None] + nn.Conv(4, (3,))(x).cumsum(0)
        return totals[-1], totals


MIXING = {
    "group norm": {"network": nn.GroupNorm(2)},
    "1-D convolution": {"network": nn.Conv(2, (3,))},
    "attention": {"network": nn.MultiHeadAttention(1)},
    "nnx": {"network": nnx.GroupNorm(4, 2, rngs=nnx.Rngs(0))},
    "function": {"network": centred, "value_network": "shared"},
    "activation": {"hidden": (3,), "activation": centred},
    "beside a cell": {
        "network": Sequential([centred, Branched([nn.GroupNorm(2), Recurrent(nn.SimpleCell(2))])])
    },
    "cell": {"network": Attending()},
    "sequence module": {"network": Summing()},
}


@pytest.mark.parametrize("name", MIXING)
def test_a_batch_gives_what_each_step_of_each_environment_gives_alone(name):
    model = actor_critic(BOX, CHOICE, **MIXING[name])
    params = random_weights(model.init)
    x = inputs(BOX)

    @jax.jit
    def run(carry, x, first):
        out = model.apply(params, carry, Encoded(x, None), first)
        return out.carry, jnp.concatenate([out.distribution.logits, out.value[..., None]], -1)

    _, together = jax.device_get(run(model.initial_carry(3), x, FIRST))
    for column in range(3):
        carry = model.initial_carry(1)
        for step in range(2):
            carry, alone = run(carry, x[None, None, step, column], FIRST[:1, :1])
            np.testing.assert_allclose(together[step, column], np.ravel(alone), 1e-4, 1e-5)
    assert np.ptp(together[..., -1]) > 0.01


def test_more_networks_are_kept_apart_too_and_cannot_reduce_over_the_batch():
    model = actor_critic(BOX, CHOICE, hidden=(), networks={"own": Network(centred)})
    x = inputs(BOX)
    y = model.run("own", random_weights(model.init), (), Encoded(x, None), FIRST)
    np.testing.assert_allclose(y, x / 2)
    with pytest.raises(InputError, match=r"own network.*each step alone"):
        actor_critic(BOX, CHOICE, networks={"own": Network(jnp.mean)})


class Pooling(nn.Module):
    """Written for one batch axis. With 5 columns, its shapes also fit time and batch by chance."""

    @nn.compact
    def __call__(self, x):
        return nn.Conv(3, (1, 1))(x).mean((1, 2))


class Flattening(nn.Module):
    """Written for time and batch."""

    @nn.compact
    def __call__(self, x):
        return nn.Conv(3, (1, 1))(x).reshape(*x.shape[:2], -1)


@pytest.mark.parametrize("torso", [Pooling, Flattening])
def test_a_convolutional_torso_keeps_its_meaning_and_is_one_large_convolution(torso):
    model = actor_critic(IMAGE, CHOICE, network=torso())
    params = random_weights(model.init)
    x = inputs(IMAGE)
    features = jax.jit(lambda x: model.torso(params, (), Encoded(x, None), FIRST))
    bias, kernel = jax.tree.leaves(params["policy"]["layers_0"])
    pixels = x @ kernel[0, 0] + bias
    expected = pixels.mean((2, 3)) if torso is Pooling else pixels.reshape(2, 3, -1)
    np.testing.assert_allclose(features(x), expected, atol=1e-5)
    images = re.findall(r"stablehlo.convolution.*: \(tensor<(\w+)>", features.lower(x).as_text())
    assert images == ["6x5x5x2xf32"]


def test_layers_may_squeeze_and_hand_on_weights_that_have_no_batch_axes():
    class Actor(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1)(x), self.param("log_std", nn.initializers.zeros, (1,))

    policy = Sequential([Actor(), Gaussian])
    model = ActorCritic(BOX, spaces.Box(-1, 1), policy, Sequential([nn.Dense(1), jnp.squeeze]))
    params = random_weights(model.init)
    assert shapes_of(params["policy"]) == [(1,), (1,), (4, 1)]
    x = inputs(BOX)
    out = jax.jit(lambda x: model.apply(params, (), Encoded(x, None), FIRST))(x)
    bias, kernel = jax.tree.leaves(params["value"])
    np.testing.assert_allclose(out.value, (x @ kernel + bias)[..., 0], atol=1e-5)
    assert (out.distribution.log_std == params["policy"]["layers_0"]["log_std"][0]).all()


@pytest.mark.parametrize(
    "network", ["mlp", "cnn_lstm", MLP((2,), nn.swish)], ids=["mlp", "cnn", "MLP"]
)
def test_built_in_networks_run_on_the_whole_batch(network, monkeypatch):
    monkeypatch.setattr("rlkit.networks.containers.call_apart", None)
    model = actor_critic(IMAGE, BOX, network=network)
    given = model.initial_carry(3), Encoded(inputs(IMAGE), None), FIRST
    assert jax.eval_shape(model.apply, random_weights(model.init), *given).value.shape == (2, 3)
