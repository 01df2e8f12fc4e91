import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from gymnasium import spaces

from rlkit import SAC, ActorCritic, Network, actor_critic
from rlkit.distributions import Categorical, Deterministic
from rlkit.errors import InputError
from rlkit.networks import QModel, Recurrent, Sequential, from_nnx
from rlkit.networks.observations import Encoded
from tests.networks.weights import shapes_of
from tests.references import relative_error

SPACES = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
X = np.random.default_rng(1).normal(size=(3, 2, 2)).astype(np.float32)
FIRST = np.array([[1, 0, 1], [1, 0, 0]], bool).T
KEY = jax.random.key(0)


def linear(rngs=None):
    return nnx.Linear(2, 2, kernel_init=nnx.initializers.uniform(1), rngs=rngs or nnx.Rngs(0))


class Tied(nnx.Module):
    def __init__(self):
        self.one = self.two = linear()
        self.offset = nnx.Variable(jnp.float32(3))
        self.dropout = nnx.Dropout(0.5, deterministic=True, rngs=nnx.Rngs(1))

    def __call__(self, x):
        return self.dropout(self.two(jnp.tanh(self.one(x)))) + self.offset[...]


def test_tied_weights_stay_tied_and_other_variables_stay_constant():
    module = Tied()
    net = Sequential([module])
    params = net.init(KEY, (), X, FIRST)
    assert shapes_of(params) == [(2,), (2, 2)]

    def plain(weights):
        bias, kernel = weights
        return jnp.sum((jnp.tanh(X @ kernel + bias) @ kernel + bias + 3) ** 2)

    actual = jax.jit(jax.value_and_grad(lambda p: jnp.sum(net.apply(p, (), X, FIRST)[1] ** 2)))
    expected = jax.jit(jax.value_and_grad(plain))((module.one.bias[...], module.one.kernel[...]))
    assert relative_error(jax.tree.leaves(actual(params)), jax.tree.leaves(expected)) < 1e-5


def test_a_module_given_twice_is_one_layer():
    layer = linear()
    net = Sequential([layer, nnx.relu, layer])
    assert shapes_of(jax.eval_shape(net.init, KEY, (), X, FIRST)) == [(2,), (2, 2)]


def test_a_factory_draws_weights_from_each_key():
    init = jax.jit(lambda key: jax.tree.leaves(from_nnx(linear).init(key, X))[1])
    assert np.array_equal(init(KEY), init(KEY))
    assert not np.allclose(init(KEY), init(jax.random.key(1)))


def test_a_cell_is_scanned_and_reset():
    cell = nnx.SimpleCell(2, 3, recurrent_kernel_init=nnx.initializers.uniform(1), rngs=nnx.Rngs(0))
    net = Recurrent(cell)
    run = jax.jit(lambda c: net.apply(net.init(KEY, c, X, FIRST), c, X, FIRST)[1])
    hidden, expected = np.ones((2, 3), np.float32), []
    for x, first in zip(X, FIRST, strict=True):
        hidden, y = cell(np.where(first[:, None], 0, hidden), x)
        expected.append(y)
    assert relative_error(run(net.initial_carry(2)), np.stack(expected)) < 1e-5
    assert actor_critic(*SPACES, network=cell).is_recurrent


class Delay(nnx.Module):
    def initial_carry(self, batch_size):
        return jnp.zeros((batch_size, 2))

    def __call__(self, carry, x, first):
        return x[-1], jnp.concatenate([carry[None], x[:-1]])


def test_a_sequence_module_keeps_its_carry():
    net = Sequential([Delay()])
    carry, y = net.apply(net.init(KEY, (X[0],), X, FIRST), (X[0],), X, FIRST)
    assert np.array_equal(carry, X[-1:]) and np.array_equal(y, X[[0, 0, 1]])


@pytest.mark.parametrize(
    "build", [lambda rngs: nnx.Dropout(0.5, rngs=rngs), lambda rngs: nnx.BatchNorm(2, rngs=rngs)]
)
def test_mutable_state_is_refused_in_a_policy_gradient_until_it_is_frozen(build):
    module = nnx.Sequential(linear(), build(nnx.Rngs(0)))
    with pytest.raises(ValueError, match="keep them to the critic"):
        actor_critic(*SPACES, network=module)
    module.eval()
    assert not actor_critic(*SPACES, network=module).is_recurrent


@pytest.mark.parametrize("wrong", [3, linen.Dense(2), lambda rngs: None])
def test_other_things_are_refused(wrong):
    with pytest.raises(TypeError, match=r"needs an nnx\.Module"):
        from_nnx(wrong)


def test_a_model_built_after_the_weights_changed_is_a_new_model():
    critic = nnx.Linear(2, 1, rngs=nnx.Rngs(0))
    networks = {"policy": Sequential([linen.Dense(3), Categorical]), "value": critic}
    before = ActorCritic(*SPACES, **networks)
    critic.bias[...] += 1
    assert ActorCritic(*SPACES, **networks) != before


class Critic(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(4, 8, rngs=rngs)
        self.last = nnx.Linear(8, 1, rngs=rngs)

    def __call__(self, x, action):
        return self.last(jnp.tanh(self.hidden(jnp.concatenate([x, action], -1))))


def test_an_instance_is_the_first_critic_and_the_second_is_independent_of_it():
    critic = Critic(nnx.Rngs(0))
    model = QModel(SPACES[0], SPACES[0], Deterministic, critic)
    x, action = np.random.default_rng(0).normal(size=(2, 1, 50, 2)).astype(np.float32)
    values = jax.jit(lambda key: model.critics(model.init(key), Encoded(x, None), action)[:, 0])
    first, second = np.transpose([values(jax.random.key(seed)) for seed in range(200)], (1, 0, 2))
    np.testing.assert_allclose(first, np.tile(critic(x, action)[..., 0], (200, 1)), atol=1e-5)
    correlations = [np.corrcoef(first[0], own)[0, 1] for own in second]
    assert abs(np.mean(correlations)) < 0.2 and np.std(correlations) > 0.2
    assert 0.5 < second.std() / first.std() < 2


def test_any_second_network_of_one_module_starts_apart_but_a_copied_torso_keeps_its_weights():
    layer = nnx.Linear(4, 8, rngs=nnx.Rngs(0))
    seen = spaces.Box(-1, 1, (4,))
    pair = {"target": Network(layer), "predictor": Network(layer)}

    def is_kept(model):
        kernels = {
            name: [x for x in jax.tree.leaves(weights) if x.shape == (4, 8)]
            for name, weights in jax.jit(model.init)(KEY).items()
        }
        return {name: np.array_equal(x[0], layer.kernel[...]) for name, x in kernels.items() if x}

    kept = is_kept(actor_critic(seen, SPACES[1], network=layer, networks=pair))
    assert kept == {"policy": True, "value": True, "target": True, "predictor": False}
    kept = is_kept(SAC.build_model(SPACES[0], SPACES[0], hidden=(), value_network=layer))
    assert kept == {"critic_1": True, "critic_2": False}


def test_a_critic_that_ignores_its_key_is_refused():
    QModel(SPACES[0], SPACES[0], Deterministic, from_nnx(Critic))
    with pytest.raises(InputError, match="two critics would be equal"):
        QModel(SPACES[0], SPACES[0], Deterministic, from_nnx(lambda _: Critic(nnx.Rngs(0))))
