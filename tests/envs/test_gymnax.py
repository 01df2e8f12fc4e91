import cloudpickle
import jax
import numpy as np
import pytest

import rlkit
from rlkit import envs
from tests.envs.tasks import check_trains, require

pytestmark = pytest.mark.suite


@pytest.fixture(autouse=True)
def gymnax():
    return require("gymnax")


def test_every_task_has_a_sound_structure():
    from rlkit.envs.suites.gymnax import tasks

    assert len(tasks()) > 20
    for task in tasks():
        assert envs.check_structure(f"gymnax:{task}") is None


def test_minatar_is_an_image_and_plays():
    env = envs.make("gymnax:Breakout-MinAtar")
    assert env.observation_space.shape == (10, 10, 4) and envs.check(env) is None
    assert envs.make(env, use_minimal_action_set=False).action_space.n == 6


@pytest.mark.parametrize(("limit", "ending"), [(3, 1), (500, 0)])
def test_endings_and_the_final_observation_are_gymnaxs_own(gymnax, limit, ending):
    env = envs.make("gymnax:CartPole-v1", max_steps_in_episode=limit)
    env = cloudpickle.loads(cloudpickle.dumps(env))
    theirs, params = gymnax.make("CartPole-v1")
    params, key = params.replace(max_steps_in_episode=limit), jax.random.key(0)
    step = jax.jit(lambda env, state: env.step(state, 1, key)[:5])
    state, their_state, flags = env.reset(key)[0], theirs.reset(key, params)[1], []
    while not any(flags):
        state, observation, reward, *flags = step(env, state)
        _, their_state, *outcome, info = theirs.step(key, their_state, 1, params)
        np.testing.assert_allclose(observation, info["final_observation"], atol=1e-6)
        assert [reward, *flags] == outcome
    assert flags[ending] and not flags[1 - ending]


def test_a_float_parameter_is_a_leaf():
    env, key = envs.make("gymnax:Pendulum-v1"), jax.random.key(0)
    weaker = envs.make(env, g=2)
    assert weaker.g == 2 and jax.tree.structure(weaker) == jax.tree.structure(env)
    assert envs.describe(weaker) == {"id": "gymnax:Pendulum-v1", "options": {"g": 2.0}}
    assert envs.from_description(envs.describe(weaker)).g == 2

    def spin(g):
        swept = envs.make(env, g=g)
        state = swept.reset(key)[0].replace(theta=np.pi / 2, theta_dot=0.0)
        return swept.step(state, np.zeros(1), key)[1][2]

    gravities = np.array([2.0, 10.0])
    np.testing.assert_allclose(jax.jit(jax.vmap(spin))(gravities), 0.075 * gravities, rtol=1e-6)


def test_mistakes_are_named_and_nothing_is_downloaded(gymnax, monkeypatch):
    with pytest.raises(TypeError, match="did you mean 'gravity'"):
        envs.make("gymnax:CartPole-v1", gravty=1)
    with pytest.raises(ValueError, match="did you mean 'Breakout-MinAtar'"):
        envs.make("gymnax:Breakout-Minatari")
    with pytest.raises(TypeError, match="gymnax:Name"):
        envs.make(gymnax.make("CartPole-v1")[0])
    monkeypatch.setattr(gymnax, "make", lambda *_: pytest.fail("loading would download"))
    with pytest.raises(ValueError, match="downloads nothing"):
        envs.make("gymnax:MNISTBandit-bsuite")


def test_minatar_goes_through_train():
    check_trains("gymnax:Breakout-MinAtar", network="cnn", hidden=(8,))


def test_a_parameter_that_changes_nothing_is_refused():
    with pytest.raises(ValueError, match="never reads its parameter link_length_2"):
        envs.make("gymnax:Acrobot-v1", link_length_2=5)
    with pytest.raises(TypeError, match="would count as True"):
        envs.make("gymnax:Breakout-MinAtar", use_minimal_action_set="no")


def test_a_derived_parameter_follows_unless_it_is_given():
    env = envs.make(envs.make("gymnax:CartPole-v1", masscart=5), masspole=2)
    assert (env.total_mass, env.polemass_length) == (7, 1)
    apart = envs.make("gymnax:CartPole-v1", masscart=5, total_mass=1.1)
    assert envs.from_description(envs.describe(apart)).total_mass == 1.1


def test_a_key_of_info_is_a_signal():
    env = envs.make("gymnax:CartPole-v1")
    algo = rlkit.A3C(rlkit.actor_critic(env.observation_space, env.action_space, hidden=()))
    history = rlkit.train(
        algo, env, steps=2048, rollout_length=128, signals="discount", progress=False
    ).history
    assert history["episode_discount"] == pytest.approx(history["episode_length"] - 1)
