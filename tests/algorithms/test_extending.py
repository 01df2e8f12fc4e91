"""What a subclass can add, and the public parts of an update."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rlkit
from rlkit import algorithms
from rlkit.algorithms import NonFinite, commit, prepare_batch
from tests.algorithms import cases
from tests.algorithms.cases import KEY, assert_close, assert_same_bits


def with_cost():
    data = cases.trajectory()
    return data.replace(signals={"cost": np.where(data.valid, 2 * data.reward + 1, np.nan)})


@pytest.mark.slow
@pytest.mark.parametrize("parent", [rlkit.PPO, rlkit.A3C])
def test_a_subclass_adds_a_term_with_its_own_network_and_reports_it(parent):
    class Guessing(parent):
        required_signals = ("cost",)

        def loss(self, params, steps):
            loss, parts = super().loss(params, steps)
            error = steps.mean(
                jnp.square(steps.run("guess", params)[..., 0] - steps.signals["cost"])
            )
            return loss + error / 2, parts | {"error": error}

    networks = cases.Affine(4, cases.gaussian), cases.Affine(1)
    more = {"guess": rlkit.Network(cases.Affine(1))}
    model = rlkit.ActorCritic(
        cases.NUMBERS, cases.CONTROLS, *networks, networks=more, **cases.AS_GIVEN
    )
    once = {"epochs": 1, "minibatches": 1} if parent is rlkit.PPO else {}
    algo = Guessing(model, optimizer="sgd", learning_rate=0.1, max_grad_norm=None, **once)
    state, data = algo.init(KEY), with_cost()
    after, info = algo.update(state, data, KEY)

    x = np.c_[data.observation[:-1][data.valid].clip(-5, 5), np.ones(18)]
    weights = np.asarray(state.params["guess"]["w"])[:, 0]
    errors = x @ weights - data.signals["cost"][data.valid]
    assert info.finite
    assert_close(
        (info.error, after.params["guess"]), (np.mean(errors**2), weights - 0.1 * errors @ x / 18)
    )
    with pytest.raises(ValueError, match=r"needs trajectory.signals\['cost'\]"):
        algo.update(state, cases.trajectory(), KEY)


@pytest.mark.parametrize("length", [None, 3])
def test_steps_hold_the_next_observation_and_map_keeps_each_steps_place(length):
    algo, data = cases.algorithm("A3C").replace(sequence_length=length, block_size=6), with_cost()

    @jax.jit
    def read(state, data):
        batch = prepare_batch(algo, state, data, lam=0.0)
        picks = (
            lambda s: s.next_observation.inputs[..., 1],
            lambda s: s.signals["cost"],
            lambda s: s.reward,
        )
        return [batch.map(pick) for pick in picks]

    after, cost, reward = read(algo.init(KEY), cases.spoil_padding(data))
    continues = data.valid & ~data.terminated
    assert_close(after, np.where(continues, data.observation[1:, :, 1].clip(-5, 5), 0))
    assert_close((cost, reward), np.where(data.valid, (data.signals["cost"], data.reward), 0))


def test_the_public_parts_value_a_second_critic_on_a_signal():
    more = {"cost": rlkit.Network(lambda x: x[..., 0])}
    networks = cases.Affine(4, cases.gaussian), cases.Affine(1)
    spaces = cases.NUMBERS, cases.CONTROLS
    algo = rlkit.TRPO(rlkit.ActorCritic(*spaces, *networks, networks=more, **cases.AS_GIVEN))

    @jax.jit
    def targets(state, data):
        data = algorithms.check_trajectory(algo, state, data)
        value = algorithms.value_pass(algo, state, data, "cost").value
        return algorithms.estimate_advantages(data, data.signals["cost"], value, gamma=0.5, lam=0)[
            1
        ]

    data = with_cost()
    expected = data.signals["cost"] + 0.5 * ~data.terminated * data.observation[1:, :, 0].clip(
        -5, 5
    )
    assert_close(targets(algo.init(KEY), data)[data.valid], expected[data.valid])


@pytest.mark.parametrize("step", [1.0, np.inf])
def test_extra_state_is_committed_only_if_it_is_finite(step):
    algo, data = cases.algorithm("A3C"), cases.trajectory()
    state = algo.init(KEY).replace(extra={"multiplier": jnp.float32(2)})

    @jax.jit
    def update(step):
        experience = prepare_batch(algo, state, data, lam=0.0).experience
        return commit(state, experience, extra={"multiplier": state.extra["multiplier"] + step})

    after, outcome = update(step)
    assert after.extra["multiplier"] == (3 if step == 1 else 2)
    if step != 1:
        assert outcome["nonfinite"] == NonFinite.STATE
        assert_same_bits(after, state)
