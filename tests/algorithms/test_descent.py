"""Minibatches, schedules, rates and clipping, and A3C's two halves."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rlkit
from rlkit.algorithms import fit_critic, minimize, prepare_batch
from tests.algorithms import cases
from tests.algorithms.cases import KEY, assert_close, assert_same_bits, flat
from tests.algorithms.oracle import Oracle


def numbered_batch(count):
    """A batch whose targets number its steps."""
    algo = cases.algorithm("TRPO")
    data = cases.trajectory(columns=["." * count])
    batch = prepare_batch(algo, algo.init(KEY), data, lam=0.0)
    return batch.replace(target=jnp.arange(count, dtype=jnp.float32)[:, None])


def recorder(calls):
    """An optimiser that keeps every gradient in its state."""
    return optax.GradientTransformation(
        lambda params: jnp.zeros((calls, *params.shape)),
        lambda g, state, params: (0 * g, jnp.concatenate([state[1:], g[None]])),
    )


@pytest.mark.parametrize(("count", "size", "sizes"), [(100, 64, [64, 36]), (9, 8, [8, 1])])
def test_each_epoch_uses_every_step_once_in_a_new_order(count, size, sizes):
    def loss(params, steps):
        return steps.mean(params[steps.target.astype(int)]), steps.mean(steps.target)

    @jax.jit
    def run(key):
        params, optimizer = jnp.zeros(count), recorder(16)
        arguments = params, optimizer, optimizer.init(params), numbered_batch(count), key
        return minimize(loss, *arguments, epochs=8, minibatch_size=size)[1:]

    gradients, mean = jax.device_get(run(KEY))
    used = (gradients > 0).reshape(8, 2, count)
    assert (used.sum(1) == 1).all() and (used.sum(2) == sizes).all()
    np.testing.assert_allclose(gradients.sum(1), 1, rtol=1e-5)
    assert mean == pytest.approx((count - 1) / 2)
    assert len(np.unique(used, axis=0)) > 1
    assert not np.array_equal(run(jax.random.key(1))[0], gradients)


def test_a_large_batch_is_shuffled_whole():
    count = 2**14 + 1

    def loss(params, steps):
        return steps.mean(params[steps.target.astype(int)]), ()

    @jax.jit
    def run():
        params, optimizer = jnp.zeros(count), recorder(4)
        arguments = params, optimizer, optimizer.init(params), numbered_batch(count), KEY
        return minimize(loss, *arguments, epochs=2, minibatch_size=10_000)[1]

    first, second = np.asarray(run()).reshape(2, 2, count) > 0
    for used in (first, second):
        assert (used.sum(0) == 1).all() and used[0].sum() == 10_000 and not used[0, :10_000].all()
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(("length", "epochs", "calls"), [(None, 2, 8), (3, 2, 4), (None, 0, 0)])
def test_the_critics_minibatches_are_counted_in_steps(length, epochs, calls):
    algo = cases.algorithm("TRPO").replace(optimizer="adam", sequence_length=length)

    @jax.jit
    def run(state, data):
        batch = prepare_batch(algo, state, data, lam=0.0)
        size = 5 if length is None else 9
        return fit_critic(algo, state, batch, KEY, epochs=epochs, minibatch_size=size)[1]

    opt_state = run(algo.init(KEY), cases.trajectory(columns=["." * 9] * 2))
    assert optax.tree.get(opt_state, "count") == calls


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", [1, 1, 1, 1]),
        ("linear", [1, 2 / 3, 0, 0]),
        ("cosine", [1, 0.75, 0, 0]),
        (lambda progress: 0.5 ** (3 * progress), [1, 0.5, 0.125, 0.125]),
    ],
)
def test_a_schedule_scales_the_rate_up_to_its_horizon(schedule, factors):
    settings = {"optimizer": "sgd", "learning_rate": 2, "schedule_updates": 30}
    algo = rlkit.A3C(cases.plain_model(), schedule=schedule, **settings)

    def step(updates):
        optimizer = algo.optimizer_at(updates)
        return optimizer.update(1.0, optimizer.init(1.0))[0]

    steps = jax.jit(jax.vmap(step))(np.array([0, 10, 30, 45]))
    np.testing.assert_allclose(steps, -2 * np.array(factors), atol=1e-6)


@pytest.mark.parametrize("name", ["A3C", "PPO", "ReplayA3C"])
@pytest.mark.parametrize(
    ("rate", "frozen"), [("value_learning_rate", "value"), ("learning_rate", "policy")]
)
def test_the_critic_has_its_own_rate(name, rate, frozen):
    algo, state = cases.trained(name, "full")
    after, _ = algo.replace(**{rate: 0}).update(state, cases.trajectory("full"), KEY)
    for part in ("policy", "value"):
        assert np.array_equal(flat(after.params[part]), flat(state.params[part])) == (
            part == frozen
        )


@pytest.mark.parametrize("bound", [0.01, 100])
def test_clipping_bounds_the_norm_of_the_whole_gradient(bound):
    a3c = cases.algorithm("A3C", "full")
    a3c = a3c.replace(max_grad_norm=bound, learning_rate=1, value_learning_rate=1)
    state = a3c.init(KEY)
    after, info = a3c.update(state, cases.trajectory("full"), KEY)
    assert 0.01 < info.gradient_norm < 100
    moved = np.linalg.norm(flat(after.params) - flat(state.params))
    assert moved == pytest.approx(min(bound, float(info.gradient_norm)), rel=1e-3)


def test_value_clipping_stops_a_critic_that_has_moved_far_enough():
    ppo, data = cases.algorithm("PPO", "full"), cases.trajectory("full")
    ppo = ppo.replace(gamma=0, reward_clip=100, learning_rate=0, max_grad_norm=100)
    state = ppo.init(KEY)
    # With a dead torso the critic is its biases, all below the targets, which are the rewards.
    dead = {name: {"w": np.zeros((4, 3), np.float32)} for name in ("shared", "value")}
    state = state.replace(params={**state.params, **dead})
    data = data.replace(reward=abs(data.reward) + 1)

    def change(value_clip):
        after, _ = ppo.replace(value_clip=value_clip).update(state, data, KEY)
        return flat(after.params["value"])[-3:]

    # One gradient and its momentum over three epochs, against nearly three gradients.
    ratio = change(1e-6) / change(100)
    np.testing.assert_allclose(ratio, 1.75 / (1.75 + 1.5 + 1), rtol=0.05)


@pytest.mark.slow
def test_target_kl_ends_ppos_epochs_early():
    ppo, data = cases.algorithm("PPO").replace(epochs=20, learning_rate=0.002), cases.trajectory()
    state = ppo.init(KEY)
    chosen, _ = cases.play(ppo, state, (), data.observation, data.first)
    data = data.replace(action=chosen.action, log_prob=chosen.log_prob)

    def step(target_kl):
        after, _ = ppo.replace(target_kl=target_kl).update(state, data, KEY)
        return flat(after.params["policy"]) - flat(state.params["policy"])

    free, loose, tight = map(step, (None, 1e9, 1e-4))
    np.testing.assert_allclose(loose, free, atol=1e-5)
    assert 0 < abs(tight).max() < abs(free).max() / 3


def test_a_stale_gradient_is_applied_to_the_newer_state():
    a3c, data = cases.algorithm("A3C"), cases.trajectory()
    old = a3c.init(KEY)
    oracle = Oracle(a3c, old)
    oracle.update(data, KEY)
    gradient = rlkit.a3c_gradient(a3c, old.replace(opt_state=None), data)
    assert_close(gradient.params, oracle.gradient)

    state, info = rlkit.a3c_apply(a3c, old, gradient)
    assert_close((state, info), rlkit.a3c_update(a3c, old, data, KEY))
    state, info = rlkit.a3c_apply(a3c, state, gradient)
    assert (info.staleness, state.updates, state.normalizer.count) == (1, 2, 36)
    expected = flat(old.params) - 0.05 * (2 + cases.MOMENTUM) * flat(oracle.gradient)
    assert_close(state.params, expected)

    broken = gradient._replace(
        params=jax.tree.map(lambda x: np.asarray(x) * np.nan, gradient.params)
    )
    after, info = rlkit.a3c_apply(a3c, state, broken)
    assert info.nonfinite == rlkit.algorithms.NonFinite.GRADIENT
    assert_same_bits(after, state)


@pytest.mark.slow
def test_blocks_give_the_same_ppo_update():
    (ppo, state), data = cases.trained("PPO"), cases.trajectory()
    assert_close(ppo.replace(block_size=4).update(state, data, KEY), ppo.update(state, data, KEY))
