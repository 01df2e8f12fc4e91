import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import rlkit
from rlkit.algorithms import Replayed, Sample
from rlkit.errors import InputError
from rlkit.networks import Sequential, SoftActorHead
from rlkit.training.resolving import resolve
from tests.stateful import running_means

BOX = spaces.Box(-1, 1, (1,))
KEY = jax.random.key(0)


def test_the_critics_normalise_both_observations_as_one_batch_and_the_policy_moves_nothing():
    critic = Sequential([nn.BatchNorm(momentum=0.5), nn.Dense(1)])
    model = rlkit.networks.QModel(BOX, BOX, SoftActorHead(1), critic)
    algo = rlkit.CrossQ(model, policy_delay=1, learn_temperature=False, temperature=0.3)
    state = algo.init(KEY)
    rng = np.random.default_rng(0)
    x, raw, after = rng.normal([[[[0]]], [[[0]]], [[[3]]]], size=(3, 1, 8, 1)).astype(np.float32)
    reward = rng.normal(size=(1, 8))
    now, later = (Replayed(rows, None, None, np.ones((1, 8), bool)) for rows in (x, after))
    sample = Sample(model, now, raw, reward, jnp.full((1, 8), 0.9), later)
    new, parts = jax.jit(lambda state: algo.gradient_step(state, sample, KEY))(state)

    policy = sample.policy(state.params, later)
    action, log_prob = policy.sample_and_log_prob(jax.random.split(KEY)[0])
    both = np.r_[np.c_[x[0], np.tanh(raw[0])], np.c_[after[0], action[0]]]
    normalized = (both - both.mean(0)) / np.sqrt(both.var(0) + 1e-5)
    kernels = [state.params[name]["layers_1"]["kernel"][:, 0] for name in model.ensemble]
    q = np.stack([normalized @ kernel for kernel in kernels])
    target = reward + 0.9 * (q[:, 8:].min(0) - 0.3 * log_prob)
    assert_allclose(parts["value_loss"], np.mean((q[:, :8] - target) ** 2), 1e-4)
    assert_allclose(running_means(new.params), [both.mean(0) / 2] * 2, 1e-4)
    assert new.extra["target"] == {}


def test_critics_without_batch_normalisation_are_refused():
    with pytest.raises(InputError, match="need batch normalisation"):
        rlkit.CrossQ.for_env("Pendulum-v1", value_network=nn.Dense(4))


def test_a_flag_named_train_is_refused_since_the_statistics_would_stand_still():
    class Torso(nn.Module):
        @nn.compact
        def __call__(self, x, action, train=False):
            return nn.BatchNorm(use_running_average=not train)(jnp.concatenate([x, action], -1))

    with pytest.raises(InputError, match="call that parameter `training`"):
        algo = rlkit.CrossQ.for_env("Pendulum-v1", value_network=Torso())
        rlkit.train(algo, "Pendulum-v1", steps=64, progress=False)


@pytest.mark.slow
def test_sac_does_not_take_critics_that_count_in_another_unit():
    state = rlkit.CrossQ.for_env("Pendulum-v1", hidden=4).init(KEY)
    spec = resolve("sac", "Pendulum-v1", {"start_from": state})
    assert spec.checked().describe()["started_from"]["networks"] == ["policy"]


def test_a_larger_ensemble_takes_the_lower_of_a_random_two():
    algo = rlkit.CrossQ.for_env("Pendulum-v1", hidden=4, critics=3)
    keys = jax.random.split(KEY, 3000)
    lowest = jax.vmap(lambda key: algo.lowest(jnp.arange(3.0), key))(keys)
    assert len(algo.model.ensemble) == 3
    assert_allclose(np.bincount(np.int32(lowest)) / 3000, [2 / 3, 1 / 3], atol=0.03)
