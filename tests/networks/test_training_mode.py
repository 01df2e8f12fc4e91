"""Dropout and batch statistics: on in gradient steps, off elsewhere, and kept like weights."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from gymnasium import spaces
from numpy.testing import assert_allclose

import rlkit
from rlkit.algorithms.common.sgd import apply_gradient, gradient_of
from rlkit.distributions import Categorical
from rlkit.errors import InputError
from rlkit.networks import Model, Network, Recurrent, Sequential, from_nnx
from rlkit.networks.layers import BatchRenorm
from rlkit.networks.observations import Encoded
from rlkit.networks.training_mode import STATE, Mode, calling_in, in_training
from tests.stateful import LinenTorso, NNXTorso, running_means
from tests.training.miniature import assert_close_run, assert_same, assert_same_run, distance

BOX, CHOICE = spaces.Box(-1, 1, (3,)), spaces.Discrete(2)
KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(2, 1, (4, 50, 3)).astype(np.float32)
FIRST = np.zeros((4, 50), bool)


def model_of(module):
    policy = Network(lambda x: Categorical(x[..., :2]))
    return Model(BOX, CHOICE, {"policy": policy, "f": Network(module)})


def output(model, params, x=X, used=None):
    return model.run("f", params, model.initial_carry(50), Encoded(x, None, used), FIRST)


def stepped(model, params, x=X, used=None):
    """After a step of an optimiser that would decay and clip the statistics, if it saw them."""
    optimizer = optax.chain(optax.clip_by_global_norm(1e-3), optax.adamw(0.1, weight_decay=1))

    @jax.jit
    def step(params):
        gradient, _ = gradient_of(lambda p: (output(model, p, x, used).mean(), ()), KEY)(params)
        return apply_gradient(optimizer, gradient, params, optimizer.init(params))[0]

    return step(params)


NORMS = {
    "linen": nn.BatchNorm(momentum=0.9),
    "nested": nn.Sequential([nn.BatchNorm(momentum=0.9)]),
    "nnx": nnx.BatchNorm(3, momentum=0.9, rngs=nnx.Rngs(0)),
}


@pytest.mark.parametrize("layer", NORMS.values(), ids=NORMS)
def test_batch_statistics_are_the_batchs_in_training_and_move_by_their_momentum(layer):
    model = model_of(layer)
    params = model.init(KEY)
    assert_allclose(output(model, params), X, 1e-4)
    standardized = (X - X.mean((0, 1))) / X.std((0, 1))
    assert_allclose(output(model, in_training(params, KEY)), standardized, atol=1e-3)
    assert_allclose(output(model, in_training(params, KEY, statistics=False)), X, 1e-4)
    mean, var = jax.tree.leaves(stepped(model, params)["f"][STATE])
    assert_allclose(mean, 0.1 * X.mean((0, 1)), 1e-5)
    assert_allclose(var, 0.9 + 0.1 * X.var((0, 1)), 1e-5)


@pytest.mark.parametrize("after", [[], [Recurrent(nn.GRUCell(2))]], ids=["alone", "recurrent"])
def test_padding_steps_are_not_in_the_statistics(after):
    model = model_of(Sequential([nn.BatchNorm(momentum=0.0), *after]))
    used = np.random.default_rng(1).random((4, 50)) < 0.5
    x = np.where(used[..., None], np.float32([5, 6, 7]), np.nan)
    (mean,) = running_means(stepped(model, model.init(KEY), x, used))
    assert_allclose(mean, [5, 6, 7], 1e-5)


def test_a_frozen_network_keeps_its_statistics_and_reads_by_them():
    model = model_of(nn.BatchNorm()).freezing(["f"])
    params = model.init(KEY)
    assert_allclose(output(model, in_training(params, KEY)), X, 1e-4)
    assert_same(stepped(model, params)["f"][STATE], params["f"][STATE])


class Forgetful(nn.Module):
    """A cell, or with `Scanning` a sequence module, whose output is its input after dropout."""

    def initialize_carry(self, key, shape):
        return jnp.zeros((shape[0], 1))

    @nn.compact
    def __call__(self, carry, x, training):
        return carry, nn.Dropout(0.5, deterministic=not training)(x)


class Scanning(nn.Module):
    @nn.nowrap
    def initial_carry(self, batch_size):
        return jnp.zeros((batch_size, 1))

    @nn.compact
    def __call__(self, carry, x, first, training=False):
        assert not training or first.shape[1] == 1
        return carry, nn.Dropout(0.5, deterministic=not training)(x)


DROPOUTS = {
    "linen": nn.Dropout(0.5),
    "nnx": nnx.Dropout(0.5, rngs=nnx.Rngs(0)),
    "cell": Recurrent(Forgetful()),
    "sequence module": Scanning(),
}


@pytest.mark.parametrize("layer", DROPOUTS.values(), ids=DROPOUTS)
def test_dropout_is_off_in_acting_and_differs_by_key_step_and_environment(layer):
    model = model_of(layer)
    params = model.init(KEY)
    assert_allclose(output(model, params), X)
    keys = jax.random.split(KEY)
    one, other = (np.asarray(output(model, in_training(params, key))) != 0 for key in keys)
    for a, b in [(one, other), (one[1:], one[:-1]), (one[:, 1:], one[:, :-1])]:
        assert np.mean(a == b) == pytest.approx(0.5, abs=0.1)


def test_a_layer_beside_dropout_still_cannot_mix_steps():
    norm = nn.GroupNorm(1)
    model = model_of(Sequential([norm, nn.Dropout(1e-9)]))
    params = model.init(KEY)
    assert_allclose(output(model, in_training(params, KEY)), output(model, params), atol=1e-5)


def test_each_critic_draws_its_own_dropout():
    model = rlkit.SAC.build_model(BOX, BOX, hidden=16, value_dropout=0.5)
    params = model.init(KEY)
    params["critic_2"] = params["critic_1"]
    same, drawn = (
        model.critics(p, Encoded(X, None), X) for p in (params, in_training(params, KEY))
    )
    assert (same[0] == same[1]).all() and np.mean(drawn[0] == drawn[1]) < 0.05
    assert STATE not in params["policy"]


def test_settled_batch_renormalisation_gives_the_outputs_of_acting():
    layer = BatchRenorm(settling_steps=1)
    x = X[0]
    variables = layer.init(KEY, x)
    with calling_in(Mode(is_training=True)):
        early, changed = layer.apply(variables, x, mutable=["batch_stats"])
        late, _ = layer.apply(variables | changed, x, mutable=["batch_stats"])
    assert_allclose(early, (x - x.mean(0)) / x.std(0), atol=1e-4)
    assert_allclose(changed["batch_stats"]["mean"], 0.01 * x.mean(0), 1e-5)
    assert_allclose(late, layer.apply(variables | changed, x), atol=1e-5)


@pytest.mark.parametrize("torso", [LinenTorso(), from_nnx(NNXTorso), nn.Dropout(0.1)])
def test_a_policy_gradient_takes_them_only_in_its_critic(torso):
    with pytest.raises(InputError, match="keep them to the critic"):
        rlkit.actor_critic(spaces.Box(-1, 1, (4,)), CHOICE, network=torso)


SHORT = {"num_envs": 4, "rollout_length": 8, "schedule": "constant", "progress": False}
REPLAY = {"learning_starts": 8, "batch_size": 16, "capacity": 256, "replay_ratio": 0.25}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "trpo", "a2c", "replay-a3c"])
def test_an_on_policy_critics_statistics_learn(name):
    run = rlkit.train(name, "CartPole-v1", steps=64, hidden=4, value_network=LinenTorso(), **SHORT)
    (mean,) = running_means(run.state.params)
    assert np.all(mean != 0) and run.history["finite"].all()


CASES = {
    "linen": ("sac", "Pendulum-v1", {"network": LinenTorso()}),
    "nnx": ("dqn", "CartPole-v1", {"network": from_nnx(NNXTorso), "target_period": 1}),
    "crossq": ("crossq", "Pendulum-v1", {"hidden": 8, "value_dropout": 0.1, "critics": 3}),
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "env", "settings"), CASES.values(), ids=CASES)
def test_a_run_resumes_bit_for_bit_and_sweeps(name, env, settings, tmp_path):
    options = SHORT | REPLAY | settings
    train = functools.partial(rlkit.train, name, env, **options)
    whole = train(steps=96)
    train(steps=32, out=tmp_path)
    assert_same_run(train(steps=96, out=tmp_path, resume=True), whole)
    means = running_means(whole.state.params)
    assert means and all(mean.any() for mean in means)
    targets = running_means(whole.state.extra["target"])
    assert (name == "crossq") != (bool(targets) and all(mean.any() for mean in targets))
    if name == "dqn":
        assert_same(targets, means)
        swept = rlkit.sweep(name, env, {}, seeds=2, steps=96, members_per_batch=2, **options)
        assert_close_run(swept.run(0, 0), whole, 1e-3)
        assert distance(running_means(swept.run(0, 1).state.params), means) > 0
