import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.distributions import Categorical, Gaussian
from rlkit.networks import Recurrent, Sequential
from tests.training.miniature import UPDATE, Scripted, assert_same, assert_same_run, train

BOX = spaces.Box(-100, 100, (1,))
RULES = {  # (start, time, action) -> (reward, ended)
    "action": lambda start, time, action: (action[0], time >= 3),
    "start": lambda start, time, action: (start, time >= 1),
    "1 or 10": lambda start, time, action: (1.0, time >= 1 + 9 * (start < 0.5)),
}


class Compiled:
    """Always shows 7, and ends by a time limit if its start is below a quarter."""

    observation_space = action_space = BOX

    def __init__(self, rule):
        self.rule = rule

    def reset(self, key):
        return (jax.random.uniform(key), jnp.int32(0)), jnp.full(1, 7.0)

    def step(self, state, action, key):
        start, time = state[0], state[1] + 1
        reward, ended = RULES[self.rule](start, time, action)
        endings = ended & (start >= 0.25), ended & (start < 0.25)
        return (start, time), jnp.full(1, 7.0), jnp.float32(reward), *endings


class Host(gymnasium.Env):
    observation_space = action_space = BOX

    def __init__(self, rule):
        self.rule = rule

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.time = self.np_random.random(), 0
        return np.full(1, 7.0), {}

    def step(self, action):
        self.time += 1
        reward, ended = RULES[self.rule](self.start, self.time, action)
        cut = self.start < 0.25
        return np.full(1, 7.0), reward, ended and not cut, ended and cut, {}


@pytest.fixture(params=[Compiled, lambda rule: lambda: Host(rule)], ids=["compiled", "host"])
def task(request):
    return request.param


class Sum(nn.RNNCellBase):
    num_feature_axes = 1

    def initialize_carry(self, key, shape):
        return jnp.zeros((*shape[:-1], 1))

    def __call__(self, carry, x):
        return carry + x, carry + x


@pytest.fixture(scope="module")
def adder():
    """A policy whose mean action is the sum of what its network has seen in this episode."""
    policy = Sequential([Recurrent(Sum()), lambda x: Gaussian(x, jnp.zeros_like(x))])
    algo = rlkit.A3C(rlkit.ActorCritic(BOX, BOX, policy, lambda x: x, scale_actions=False))
    state = algo.init(jax.random.key(0))
    return algo, state.replace(normalizer=state.normalizer.update(np.array([[3.0], [7.0]])))


def saved_and_loaded(algo, state, folder):
    run = train(1)
    run.algo, run.state = algo, state
    run.save(folder)
    return rlkit.load(folder, algo)


def test_saved_statistics_are_used_and_do_not_move_and_carries_reset(adder, task, tmp_path):
    run = saved_and_loaded(*adder, tmp_path)
    returns = run.evaluate(task("action"), episodes=50)
    np.testing.assert_allclose(returns, np.full(50, 1.0 + 2 + 3), rtol=1e-6, strict=True)
    assert_same(run.state, adder[1])


def test_sampled_actions_are_drawn_anew_at_each_step(adder, task):
    returns = rlkit.evaluate(*adder, task("action"), episodes=1000, deterministic=False)
    assert returns.mean() == pytest.approx(6, abs=0.25)
    assert returns.var() == pytest.approx(3, abs=0.6)  # one draw for all three would give 9


def test_short_episodes_get_no_extra_weight(adder, task):
    env = rlkit.envs.make(task("1 or 10"))
    returns = np.array([rlkit.evaluate(*adder, env, episodes=30, seed=s) for s in range(40)])
    assert set(returns.ravel()) == {1, 10}
    assert returns.mean() == pytest.approx(5.5, abs=0.52)  # four standard errors


def test_each_episode_has_its_own_start_and_a_seed_repeats(adder, task):
    a, again, b = (rlkit.evaluate(*adder, task("start"), episodes=50, seed=s) for s in (0, 0, 1))
    np.testing.assert_array_equal(a, again)
    assert len({*a, *b}) == 100


def test_an_episode_may_last_max_steps_and_no_longer(adder, task):
    assert len(rlkit.evaluate(*adder, task("action"), episodes=50, max_steps=3)) == 50
    with pytest.raises(ValueError, match="had not ended after 2 steps"):
        rlkit.evaluate(*adder, task("action"), episodes=50, max_steps=2)


def test_a_masked_action_is_not_chosen_after_saving_and_loading(tmp_path):
    class Masked(gymnasium.Env):
        observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            return 0, {"action_mask": np.array([0, 1, 1])}

        def step(self, action):
            return 0, action, True, False, {}

    def policy(x):
        return Categorical(x["observation"] * jnp.array([9.0, 0, 1]))

    env = rlkit.envs.make(Masked)
    model = rlkit.ActorCritic(env.observation_space, env.action_space, policy, nn.Dense(1))
    algo = rlkit.A3C(model)
    run = saved_and_loaded(algo, algo.init(jax.random.key(0)), tmp_path)
    assert run.evaluate(env, episodes=2).tolist() == [2, 2]


def test_periodic_evaluation_changes_no_update_and_keeps_the_best_policy(tmp_path):
    states, options = [], {"evaluate_every": 3 * UPDATE, "evaluate_env": "CartPole-v1"}
    run = train(10, out=tmp_path / "whole", **options)
    plain = train(10, callback=lambda run: states.append(run.state))
    assert_same(run.state, plain.state)
    scores = run.history["evaluation_return"]
    assert np.flatnonzero(~np.isnan(scores)).tolist() == [2, 5, 8]
    for index in (2, 5, 8):
        again = rlkit.evaluate(run.algo, states[index], "CartPole-v1", episodes=10)
        assert scores[index] == pytest.approx(again.mean())
    loaded = rlkit.load(tmp_path / "whole")
    best = loaded.evaluate("CartPole-v1", episodes=10, best=True)
    assert best.mean() == pytest.approx(np.nanmax(scores))
    train(4, out=tmp_path / "halves", **options)
    resumed = train(10, out=tmp_path / "halves", resume=True, **options)
    assert_same_run(resumed, run)
    assert_same(resumed.best_state, run.best_state)
    with pytest.raises(ValueError, match="evaluate_every"):
        plain.evaluate(best=True)


def test_a_later_worse_policy_does_not_replace_the_best():
    pay = [1.0, 3.0, np.nan, 2.0]

    def judge():
        return Scripted(lambda step: {"reward": pay[0]})

    options = {"evaluate_env": judge, "evaluate_episodes": 1, "callback": lambda run: pay.pop(0)}
    with pytest.warns(UserWarning, match="no score: non-finite reward"):
        run = train(4, evaluate_every=UPDATE, **options)
    np.testing.assert_array_equal(run.history["evaluation_return"], [5, 15, np.nan, 10])
    assert run.best_state.updates == 2


def test_bad_input_is_named(adder):
    with pytest.raises(ValueError, match="episodes must be at least 1"):
        rlkit.evaluate(*adder, Compiled("start"), episodes=0)
    with pytest.raises(ValueError, match="observation_space"):
        rlkit.evaluate(*adder, "CartPole-v1")
    with pytest.raises(TypeError, match="state must be a learner state"):
        rlkit.evaluate(adder[0], adder[1].params, Compiled("start"))
