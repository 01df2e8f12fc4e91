"""Updates through time: stored carries, resets, pieces and blocks."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rlkit
from rlkit.algorithms import prepare_batch
from rlkit.networks import Recurrent, Sequential
from tests.algorithms import cases
from tests.algorithms.cases import KEY, assert_close, assert_same_bits, flat
from tests.strict import strict_mode


@functools.cache
def recurrent(name):
    model = rlkit.actor_critic(
        cases.NUMBERS, cases.CONTROLS, network="lstm", hidden=(3,), head_scale=1.0, **cases.AS_GIVEN
    )
    return cases.algorithm(name).replace(model=model)


@functools.cache
def rollout():
    """A state, its trajectory from the middle of episodes, and the steps and carries on the way."""
    algo, data, rng = recurrent("TRPO"), cases.trajectory(), np.random.default_rng(1)
    state = algo.init(KEY)
    carry = jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape)), algo.initial_carry(3))
    chosen, carries = jax.device_get(cases.play(algo, state, carry, data.observation, data.first))
    data = data.replace(action=chosen.action, log_prob=chosen.log_prob, carry=carry)
    return state, data, chosen, carries


def spoiled(data):
    """Also with NaN in the carries that are reset before they matter."""
    carry = jax.tree.map(lambda x: np.where([[True], [False], [False]], x, np.nan), data.carry)
    return cases.spoil_padding(data).replace(carry=carry)


VALID = cases.letters(cases.COLUMNS) != "f"


@pytest.mark.parametrize(("length", "pieces"), [(None, 1), (3, 3), (50, 1)])
def test_chunks_replay_the_rollout_from_its_own_carries(length, pieces):
    state, data, chosen, carries = rollout()

    @jax.jit
    def replay(data):
        batch = prepare_batch(recurrent("TRPO").replace(sequence_length=length), state, data, lam=1)
        steps = batch.steps()
        policy, value = steps.policy_and_critic(state.params)
        return steps._replace(model=None), steps.log_ratio(policy), value

    steps, log_ratio, value = jax.device_get(replay(spoiled(data)))
    size = min(length or 7, 7)
    assert steps.valid.shape == (size, 3 * pieces) and steps.valid.sum() == VALID.sum()
    np.testing.assert_allclose(log_ratio, 0, atol=1e-5)
    assert_close(value[steps.valid], steps.value[steps.valid])
    assert_close(np.sort(value[steps.valid]), np.sort(chosen.value[VALID]))
    matters = (VALID & ~data.first[:-1])[::size]
    expected = jax.tree.map(lambda x: x[::size][matters], carries)
    assert_close(jax.tree.map(lambda x: x[matters.ravel()], steps.carry), expected)


@pytest.mark.slow
@pytest.mark.parametrize("length", [None, 3])
def test_gradients_flow_back_to_the_start_of_each_chunk(length):
    state, data, _, _ = rollout()
    a3c = recurrent("A3C").replace(gamma=0, sequence_length=length)

    def loss(params):
        def step(carry, row):
            cut, observation, first, action, reward = row
            carry = jax.tree.map(lambda x: jnp.where(cut, jax.lax.stop_gradient(x), x), carry)
            out = a3c.predict(state.replace(params=params), carry, observation[None], first[None])
            policy, error = out.distribution[0], reward - out.value[0]
            gain = policy.log_prob(action) * jax.lax.stop_gradient(error)
            return out.carry, a3c.value_coef * error**2 - gain - a3c.entropy_coef * policy.entropy()

        cuts = np.arange(7) % (length or 7) == 0
        rows = cuts, data.observation[:-1], data.first[:-1], data.action, data.reward
        return jax.lax.scan(step, data.carry, rows)[1][VALID].mean()

    gradient = a3c.gradient(state, spoiled(data))
    assert_close(gradient.params, jax.jit(jax.grad(loss))(state.params))


@pytest.mark.slow
def test_recurrent_trpo_bounds_the_kl_through_time_and_ignores_padding_steps():
    (state, data, chosen, _), trpo = rollout(), recurrent("TRPO")
    after, info = trpo.update(state, data, KEY)
    assert_same_bits(trpo.update(state, spoiled(data), KEY), (after, info))

    @jax.jit
    def measure(params):
        old, new = (
            trpo.predict(state.replace(params=p), data.carry, data.observation, data.first)
            for p in (state.params, params)
        )
        return old.distribution.kl(new.distribution)[:-1][VALID].mean()

    assert 0 < info.kl <= trpo.max_kl and info.improvement > 0
    assert info.kl == pytest.approx(float(measure(after.params)), rel=1e-3)
    assert info.value_mean == pytest.approx(chosen.value[VALID].mean(), rel=1e-3)


@pytest.mark.slow
def test_blocks_give_the_same_recurrent_update():
    (state, data, _, _), trpo = rollout(), recurrent("TRPO")
    assert_close(
        trpo.replace(block_size=16).update(state, data, KEY), trpo.update(state, data, KEY)
    )


class Passing(nn.RNNCellBase):
    """A cell that remembers its last input and never uses it."""

    def __call__(self, carry, x):
        return x, x

    @nn.nowrap
    def initialize_carry(self, key, input_shape):
        return jnp.zeros((input_shape[0], 3), jnp.float32)


def wrapped_model():
    networks = cases.Affine(4, cases.gaussian), cases.Affine(1)
    networks = (Sequential([Recurrent(Passing()), network]) for network in networks)
    return rlkit.ActorCritic(cases.NUMBERS, cases.CONTROLS, *networks)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["TRPO", "PPO"])
def test_a_feed_forward_network_wrapped_as_recurrent_gets_the_same_update(name):
    (algo, state), data = cases.trained(name), cases.trajectory()
    wrapped = algo.replace(model=wrapped_model())
    assert wrapped.model.is_recurrent
    same = jax.tree.structure(jax.eval_shape(wrapped.init, KEY)).unflatten(jax.tree.leaves(state))
    result = wrapped.update(same, data.replace(carry=None), KEY)
    assert_close(result, algo.update(state, data, KEY))


@pytest.mark.slow
def test_recurrent_ppo_cuts_one_environment_in_time_to_fill_its_minibatches():
    state, data, _, _ = rollout()
    ppo = recurrent("PPO").replace(optimizer="adam", learning_rate=0, minibatches=4, clip=1e-4)
    state = state.replace(opt_state=jax.jit(ppo.init_optimizer)(state.params))
    one = jax.tree.map(lambda x: x[:, :1], data.replace(carry=None, running_return=None))
    one = one.replace(carry=jax.tree.map(lambda x: x[:1], data.carry))
    after, info = ppo.update(state, one, KEY)
    assert optax.tree.get(after.opt_state, "count") == ppo.epochs * 4
    assert info.finite and info.clip_fraction == 0  # so each piece began from the right carry
    moved, _ = ppo.replace(learning_rate=0.01).update(state, one, KEY)
    assert not np.array_equal(flat(moved.params), flat(state.params))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["TRPO", "PPO"])
def test_chunks_and_blocks_keep_their_types_in_strict_mode(name):
    algo, data = recurrent(name).replace(sequence_length=3, block_size=12), rollout()[1]
    with strict_mode():
        state = jax.eval_shape(algo.init, jax.random.key(0))
        after, _ = jax.eval_shape(algo.update, state, data, jax.random.key(0))
    assert {x.dtype.name for x in jax.tree.leaves(after)} == {"float32", "int32"}
