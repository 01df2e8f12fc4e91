"""Runs on a dataset: what they learn, and that they are runs like any other."""

import functools

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import rlkit
from rlkit.algorithms.common.logged import with_statistics
from rlkit.algorithms.common.replaying import Replaying
from rlkit.errors import InputError
from rlkit.training.warm import Beginning, Inheritance
from tests.logs.chain import LENGTH, POWER, SMALL, STEADY, dataset, frame, true_return
from tests.training.miniature import assert_same, assert_same_run

KEY = jax.random.key(0)
NAMES = ["iql", "td3-bc", "bc"]
DATA = dataset()
FLAT = SMALL | {"schedule": "constant"}


class Chain(gymnasium.Env):
    observation_space, action_space = DATA.observation_space, POWER

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.float32([0, self.np_random.uniform(-5, 5)])
        return self.seen, {}

    def step(self, action):
        reward = STEADY - abs(action[0] - self.seen[1])
        self.seen = np.float32([self.seen[0] + 1, self.np_random.uniform(-5, 5)])
        return self.seen, reward, self.seen[0] == LENGTH, False, {}


@functools.cache
def short_run(name):
    return rlkit.train(name, DATA, steps=30, **FLAT)


def test_the_statistics_are_those_of_all_the_logs_in_any_blocks():
    algo = rlkit.IQL.for_env(DATA, hidden=4, block_size=128)
    state = with_statistics(algo, algo.init(KEY), DATA.logs)
    assert state.normalizer.count == len(DATA.rows.first)
    assert_allclose(state.normalizer.var, DATA.rows.observation.var(0), 1e-4)
    assert_allclose(state.reward_unit.center, DATA.rows.reward.mean(), 1e-6)


def test_samples_are_the_logged_transitions_and_no_row_without_a_successor():
    table = frame(days=3).assign(wanted=np.arange(12.0), pay=np.arange(12.0))
    data = dataset(table, terminated=None)
    algo = rlkit.TD3BC.for_env(data, hidden=4, normalize_observations=False, scale_rewards=False)
    state = algo.init(KEY)
    sample = Replaying(algo, state, state.normalizer, state.reward_unit, logs=data.logs).sample(KEY)
    rows = np.asarray(sample.reward[0], int)
    assert set(rows) == {row for row in range(12) if row % LENGTH != LENGTH - 1}
    assert_allclose(sample.next_observation.inputs[0, :, 1], rows + 1)
    assert_allclose(sample.action[0, :, 0], table.power[rows] / 10, 1e-5)


def test_iqls_losses_are_the_papers():
    data = dataset(frame(days=9).assign(power=lambda x: x.power > 0), action_space=None)
    algo = rlkit.IQL.for_env(data, hidden=4, head_scale=1.0)
    state = with_statistics(algo, algo.init(KEY), data.logs)
    sample = Replaying(algo, state, state.normalizer, state.reward_unit, logs=data.logs).sample(KEY)
    params, x = state.params, sample.observation
    q = np.stack(
        [sample.run(name, params, x, sample.action).ravel() for name in algo.model.ensemble]
    )
    advantage = q.min(0) - sample.run("value", params, x).ravel()
    expected = np.mean(np.abs(algo.expectile - (advantage < 0)) * advantage**2)
    assert_allclose(algo.value_loss(params, state, sample)[0], expected, 1e-4)
    future = sample.discount[0] * sample.run("value", params, sample.next_observation).ravel()
    expected = np.mean((q - np.asarray(sample.reward[0] + future)) ** 2)
    assert_allclose(algo.critic_loss(params, state, sample)[0], expected, 1e-4)
    weights = np.minimum(np.exp(algo.selectivity * advantage / np.abs(advantage).mean()), 100)
    expected = -np.average(sample.policy(params, x).log_prob(sample.action)[0], weights=weights)
    assert_allclose(algo.policy_loss(params, state, sample, advantage[None])[0], expected, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_run_resumes_bit_for_bit_and_holds_no_data(name, tmp_path):
    rlkit.train(name, DATA, steps=10, out=tmp_path, **FLAT)
    with pytest.raises(InputError, match="digest"):
        rlkit.resume(tmp_path, env=dataset(frame(seed=1)), steps=30)
    with pytest.raises(InputError, match="learnt from logs, which it does not hold"):
        rlkit.resume(tmp_path, steps=30)
    assert_same_run(rlkit.resume(tmp_path, env=DATA, steps=30, progress=False), short_run(name))
    loaded = rlkit.load(tmp_path)
    assert loaded.history["step"].tolist() == [10, 20, 30] and loaded.diagnose() == []
    assert loaded.policy()({"Wanted": 2.0, "hour": 1}) == short_run(name).policy()([1.0, 2.0])
    assert loaded.state.buffer is None or loaded.state.buffer.size == 0
    assert loaded.plot().axes[0].get_ylabel().endswith("loss")


@pytest.mark.slow
def test_a_sweep_shares_the_data_and_is_scored_by_its_evaluations():
    options = FLAT | {"steps": 30, "evaluate_every": 30, "evaluate_env": Chain}
    sweep = rlkit.sweep("bc", DATA, {"learning_rate": [0.0, 1e-3]}, seeds=1, **options)
    assert sweep.run(0, 0).env is sweep.run(1, 0).env is DATA
    assert_same(jax.device_get(short_run("bc").state), sweep.run(1, 0).state)
    assert_allclose(sweep.scores()[1], short_run("bc").evaluate(Chain, episodes=10).mean())
    assert sweep.best() == {"learning_rate": 1e-3}


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_units_do_not_matter(name):
    table = frame()
    table = table.assign(
        wanted=table.wanted * 2.0**20, pay=table.pay / 2.0**20, power=table.power * 64
    )
    data = dataset(table, action_space=spaces.Box(-640, 640, (1,)))
    run = rlkit.train(name, data, steps=30, **FLAT)
    assert_allclose(run.policy()(table) / 64, short_run(name).policy()(frame()), atol=1e-3)


@pytest.mark.learning
@pytest.mark.parametrize("name", ["iql", "td3-bc"])
def test_a_biased_rule_is_improved_on_where_cloning_keeps_its_bias(name):
    data = dataset(frame(days=1000, bias=3))
    cloned, run = (rlkit.train(x, data, steps=2000, progress=False) for x in ("bc", name))
    best = LENGTH * STEADY
    assert best - true_return(cloned) > LENGTH * 2.5
    assert best - true_return(run) < LENGTH * 1.5
    assert abs(run.history["q_mean"][-1] / (2.5 * STEADY) - 1) < 0.05  # in the task's units


@pytest.mark.learning
@pytest.mark.parametrize("name", NAMES)
def test_a_policy_reaches_the_bounds_that_the_logs_are_on(name):
    table = frame().assign(power=lambda x: 10 * np.sign(x.wanted))
    run = rlkit.train(name, dataset(table), steps=1500, progress=False)
    assert_allclose(run.policy()([[0, -4.0], [0, 4.0]]).ravel(), [-10, 10], atol=0.1)


@pytest.mark.slow
def test_a_policy_answers_in_the_tables_words_beside_its_amounts():
    table = frame().assign(mode=lambda x: np.where(x.wanted > 0, "sell", "buy"))
    data = dataset(table, actions=("power", "mode"), action_space=None)
    run = rlkit.train("iql", data, steps=300, **SMALL | {"learning_rate": 0.01})
    action = run.policy()({"hour": 0, "wanted": 4.0})
    assert action["mode"] == "sell" and action["power"] > 0
    assert run.policy()([[0, -4.0], [0, 4.0]])["mode"].tolist() == ["buy", "sell"]
    with pytest.raises(InputError, match="do not say which of the environment's actions"):
        run.evaluate(Chain)
    columns = {"actions": ("power", "mode"), "action_space": None}
    for changes, cause in [
        ({"observations": ("wanted", "pay"), "reward": "hour"}, "in that order"),
        ({"words": {"mode": ["sell", "buy"]}}, "read the table with the policy's"),
    ]:
        with pytest.raises(InputError, match=cause):
            rlkit.train("iql", dataset(table, **columns | changes), start_from=run)


class Witness(rlkit.TD3):
    """Reports the share of its minibatch that pays more than the environment can."""

    def gradient_step(self, state, sample, key):
        return state, {"from_logs": (sample.reward > 100).mean()}


@pytest.mark.slow
def test_half_of_each_minibatch_comes_from_the_demonstrations(tmp_path):
    steps = {"observations": np.zeros((6, 3)), "actions": np.zeros((5, 1)), "rewards": [500] * 5}
    data = rlkit.Dataset.from_episodes([steps])
    settings = {"hidden": 4, "scale_rewards": False, "learning_starts": 0, "batch_size": 8}
    algo = Witness.for_env("Pendulum-v1", **settings)
    options = {"steps": 128, "progress": False}
    for env in ("Pendulum-v1", "gymnasium:Pendulum-v1"):
        run = rlkit.train(algo, env, demonstrations=data, out=tmp_path / env[:3], **options)
        assert run.history["from_logs"].tolist() == [0.5, 0.5] and run.state.buffer.size == 129
    with pytest.raises(InputError, match="demonstrations"):
        rlkit.train(algo, env, out=run.directory, resume=True, **options)
    options |= {"demonstrations": data, "members_per_batch": 2}
    sweep = rlkit.sweep(algo, "Pendulum-v1", {}, seeds=2, **options)
    assert (sweep.history["from_logs"] == 0.5).all()


@pytest.mark.slow
def test_sac_goes_on_from_iqls_policy_and_critics():
    source = short_run("iql")
    options = {"steps": 64, "learning_rate": 0, "progress": False}
    run = rlkit.train("sac", Chain, start_from=source, demonstrations=DATA, **options)
    assert run.settings["started_from"]["networks"] == ["critic_1", "critic_2", "policy"]
    assert_allclose(run.policy()([1.0, 2.0]), source.policy()([1.0, 2.0]), atol=0.05)
    # The critics have had their time on the logs, so every new step trains the policy.
    steps = run.history["step"][-1]
    assert run.state.start.steps == steps and run.history["gradient_steps"].sum() == steps
    assert run.state.extra["gradient_steps"] == 48 + steps
    assert run.state.return_normalizer.count == DATA.logs.acted.sum() + steps  # each counts once


@pytest.mark.slow
def test_the_critics_wait_on_logs_follows_no_schedule_and_names_a_divergence():
    source = short_run("iql")

    def started(**settings):
        algo = rlkit.SAC.for_env(Chain, hidden=4, **settings)
        taken = Inheritance({}, source.state.normalizer, {}, has_new_critic=True)
        return Beginning.of(algo, taken, seed=0, steps=201, logs=DATA.logs).state

    state = started()
    assert state.start.steps == 0 and state.extra["gradient_steps"] == 151
    falling = started(schedule="linear", schedule_updates=1)
    jax.tree.map(np.testing.assert_array_equal, falling.params, state.params)
    with pytest.raises(rlkit.NonFiniteError):
        started(learning_rate=1e30)


@pytest.mark.parametrize(
    ("name", "task", "arguments", "cause"),
    [
        ("sac", DATA, {}, "must try actions out.*iql, td3-bc, bc"),
        ("bc", "Pendulum-v1", {}, "learns from logs alone"),
        ("iql", dataset(reward=None), {}, "no rewards"),
        ("iql", dataset(episode="wanted", terminated=None), {}, "no step.*has a next observation"),
        ("iql", DATA, {"workers": 2}, "workers has no effect on logs"),
        ("iql", DATA, {"replay_ratio": 2}, "replay_ratio=2.0 has no effect on logs"),
        ("iql", DATA, {"evaluate_every": 10}, "needs an evaluate_env"),
        ("iql", DATA, {"stop_at": 10}, "stop_at needs evaluate_every"),
        ("iql", DATA, {"demonstrations": DATA}, "this run has none"),
        ("ppo", Chain, {"demonstrations": DATA}, "takes no demonstrations"),
        ("sac", Chain, {"demonstrations": "logs.csv"}, "must be a rlkit.Dataset"),
        ("sac", "Pendulum-v1", {"demonstrations": DATA}, "observation_space"),
    ],
)
def test_what_logs_cannot_give_is_refused(name, task, arguments, cause):
    with pytest.raises(InputError, match=cause):
        rlkit.train(name, task, hidden=4, **arguments)
