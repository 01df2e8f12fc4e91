"""Settings, and acting."""

import dataclasses
import pickle

import jax
import numpy as np
import optax
import pytest

import rlkit
from rlkit.algorithms import Info
from rlkit.distributions import Deterministic
from tests.algorithms import cases
from tests.algorithms.cases import KEY, NAMES, assert_close
from tests.algorithms.oracle import Oracle


@pytest.mark.parametrize(
    ("name", "setting", "value", "error", "expected"),
    [
        ("TRPO", "gamma", 99, ValueError, "at most 1"),
        ("TRPO", "gamma", np.array([0.9, 1.1]), ValueError, "at most 1"),
        ("TRPO", "gamma", "0.9", TypeError, "number"),
        ("TRPO", "lam", -0.1, ValueError, "at least 0"),
        ("TRPO", "max_kl", 0, ValueError, "above 0"),
        ("TRPO", "max_kl", np.nan, ValueError, "finite"),
        ("TRPO", "damping", -1, ValueError, "at least 0"),
        ("TRPO", "cg_iterations", 2.5, ValueError, "whole"),
        ("TRPO", "value_minibatch_size", 0, ValueError, "at least 1"),
        ("TRPO", "sequence_length", 0, ValueError, "at least 1"),
        ("TRPO", "maxkl", 0.1, TypeError, "did you mean 'max_kl'"),
        ("A3C", "learning_rate", -1, ValueError, "at least 0"),
        ("A3C", "max_grad_norm", 0, ValueError, "above 0"),
        ("A3C", "optimizer", "adan", ValueError, "did you mean 'adam'"),
        ("A3C", "optimizer", optax.adam(0.1), TypeError, "function of the learning rate"),
        ("A3C", "scale_rewards", "yes", TypeError, "True or False"),
        ("PPO", "clip", 0, ValueError, "above 0"),
        ("PPO", "minibatches", 0, ValueError, "at least 1"),
        ("ReplayA3C", "capacity", 0, ValueError, "at least 1"),
    ],
)
def test_a_bad_setting_is_named_at_once(name, setting, value, error, expected):
    with pytest.raises(error, match=f"{setting}.*{expected}"):
        getattr(rlkit, name)(cases.plain_model(), **{setting: value})
    with pytest.raises(error, match=f"{setting}.*{expected}"):
        cases.algorithm(name).replace(**{setting: value})


def test_an_optimizer_must_return_a_transformation():
    with pytest.raises(TypeError, match="optimizer must return an Optax"):
        cases.algorithm("A3C").replace(optimizer=abs).init(KEY)


@pytest.mark.parametrize("name", NAMES)
def test_a_model_that_cannot_be_trained_is_refused(name):
    networks = cases.Affine(2, Deterministic), cases.Affine(1)
    with pytest.raises(ValueError, match=f"{name} needs a policy with a density"):
        getattr(rlkit, name)(rlkit.ActorCritic(cases.NUMBERS, cases.CONTROLS, *networks))
    with pytest.raises(TypeError, match="actor_critic"):
        getattr(rlkit, name)(networks[0])


@pytest.mark.parametrize("name", NAMES)
def test_an_algorithm_is_a_frozen_pytree_of_floats(name):
    algo = getattr(rlkit, name)(cases.plain_model(), gamma=1, optimizer="sgd")
    assert {type(leaf) for leaf in jax.tree.leaves(algo)} == {float}
    assert algo.optimizer is optax.sgd
    assert (algo.replace(gamma=0.5).gamma, algo.gamma) == (0.5, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        algo.gamma = 0.5


def test_the_defaults_of_trpo_are_the_documented_ones():
    trpo = rlkit.TRPO(cases.plain_model())
    assert (trpo.gamma, trpo.lam, trpo.max_kl, trpo.entropy_coef) == (0.99, 0.95, 0.03, 0.01)
    assert (trpo.damping, trpo.cg_iterations, trpo.max_backtracks) == (0.03, 10, 10)
    assert (trpo.value_epochs, trpo.value_minibatch_size) == (10, 256)
    assert (trpo.default_rollout_length(1), trpo.default_rollout_length(16)) == (2048, 128)


def test_act_draws_from_the_policy_and_clips_only_what_it_sends():
    algo, count = cases.algorithm("TRPO"), 4000
    state = algo.init(KEY)
    observation, first = np.ones((count, 3), np.float32), np.ones(count, bool)
    step = jax.device_get(algo.act(state, (), observation, first, KEY))
    oracle = Oracle(algo, state)
    expected = oracle.run(oracle.params, observation, None, step.action)
    assert_close((step.log_prob, step.value), (expected.log_prob, expected.value))
    scores = (step.action - expected.mean) / expected.std
    np.testing.assert_allclose([scores.mean(0), scores.std(0) - 1], 0, atol=4 / np.sqrt(count))
    assert_close(step.env_action, step.action.clip(-0.1, 0.1))
    assert_close(algo.act(state, (), observation, first, KEY, True).action, expected.mean)


def test_predict_gives_q_and_the_policys_mean_of_it():
    algo, data = cases.algorithm("A3C", "full"), cases.trajectory("full")
    state = algo.init(KEY)
    out = jax.device_get(algo.predict(state, (), data.observation, data.first))
    oracle = Oracle(algo, state)
    x, mask = (data.observation[name].reshape(-1, 3) for name in ("x", "action_mask"))
    expected = oracle.run(oracle.params, x, mask, np.ones(len(x), int))
    assert_close((out.value, out.q[..., 1]), (expected.value, expected.fitted))


def test_act_takes_first_as_a_list():
    algo, observation = cases.algorithm("TRPO"), np.ones((2, 3))
    step = algo.act(algo.init(KEY), (), observation, [True, False], KEY)
    assert_close(step, algo.act(algo.init(KEY), (), observation, np.array([True, False]), KEY))


def test_act_and_predict_name_what_has_the_wrong_shape():
    algo = cases.algorithm("TRPO")
    state, first = algo.init(KEY), np.ones(2, bool)
    with pytest.raises(ValueError, match=r"observation must have shape \[2, 3\]"):
        algo.act(state, (), np.ones((2, 4)), first, KEY)
    with pytest.raises(ValueError, match=r"first must have shape \[B\]"):
        algo.act(state, (), np.ones(3), True, KEY)
    with pytest.raises(ValueError, match=r"first must have shape \[T, B\]"):
        algo.predict(state, (), np.ones((2, 3)), first)
    with pytest.raises(ValueError, match="carry"):
        algo.act(state, np.zeros((2, 1)), np.ones((2, 3)), first, KEY)


def test_an_info_is_a_pytree_whose_numbers_are_read_by_name():
    info = jax.jit(lambda x: Info.of({"kl": x}, {"entropy": 2 * x}))(1.0)
    assert (info.kl, info["entropy"]) == (1, 2)
    assert pickle.loads(pickle.dumps(info)).kl == info._asdict()["kl"]
    with pytest.raises(AttributeError, match="did you mean 'entropy'"):
        _ = info.entrpy


def test_idle_steps_count_the_wait_for_the_buffer_and_for_a_new_critic():
    ppo = rlkit.PPO(cases.plain_model(), warmup_steps=100)
    dqn = rlkit.DQN.for_env("CartPole-v1", warmup_steps=100, learning_starts=7)
    assert (ppo.idle_steps(is_warm=False), ppo.idle_steps(is_warm=True)) == (0, 50)
    assert (dqn.idle_steps(is_warm=False), dqn.idle_steps(is_warm=True)) == (7, 57)


def test_an_off_policy_algorithms_own_state_needs_no_knowledge_of_the_bases():
    class Counting(rlkit.TD3):
        name: str = "visits"

        def init_extra(self, params):
            return {self.name: 0}

    algo = Counting.for_env("Pendulum-v1", hidden=())
    state = jax.eval_shape(algo.init, KEY)
    assert "visits" in state.extra and algo.target_params(state) == state.params
    with pytest.raises(ValueError, match="init_extra returns 'credit'"):
        jax.eval_shape(algo.replace(name="credit").init, KEY)


@pytest.mark.parametrize("parent", [rlkit.TD3, rlkit.DQN])
def test_a_setting_may_be_named_pull_or_pace_in_a_warm_start(parent):
    class Pulled(parent):
        pull: float = 0.5
        pace: float = 2.0

    algo = Pulled.for_env("Pendulum-v1" if parent is rlkit.TD3 else "CartPole-v1", hidden=())

    def update():
        state = algo.warm_start(algo.init(KEY), has_new_critic=True, kept={})
        observation = np.zeros((2, *algo.model.observation_space.shape), np.float32)
        action = np.zeros((1, *algo.model.action_shape), algo.model.action_space.dtype)
        episode = rlkit.Episode(observation, action, [0.0], [1.0])
        return algo.update(state, rlkit.Trajectory.from_episodes([episode]), KEY)

    state, _ = jax.eval_shape(update)
    assert state.start is not None
