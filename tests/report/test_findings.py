"""Each finding from a run that was broken on purpose, and none from healthy runs."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.report import diagnose
from rlkit.training import diagnose_saved, random_returns
from tests.own_task import Battery
from tests.training import miniature
from tests.training.miniature import Scripted

SETTINGS = {"hyperparameters": {}, "training": {}}


def names(findings):
    return [finding.name for finding in findings]


def history_of(means, seed, noise=1.0):
    """Five episodes in each update, around these means."""
    returns = np.random.default_rng(seed).normal(means, noise, (5, len(means))).mean(0)
    steps = 100 * np.arange(1, len(means) + 1)
    return {"step": steps, "episode_return": returns, "episodes": np.full(len(means), 5)}


CURVES = {
    "": np.minimum(np.arange(100), 40),
    "no_better_than_random": np.zeros(100),
    "still_improving": np.arange(100),
    "collapsed": np.minimum(np.arange(100), 40) * (np.arange(100) < 80),
}


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1e-12, 0), (1e6, -1e9)])
def test_a_noisy_curve_is_named_alike_in_any_units(name, factor, offset):
    found = []
    for seed in range(100):
        history = history_of(CURVES[name], seed, noise=3)
        history["episode_return"] = history["episode_return"] * factor + offset
        found += ["".join(names(diagnose(history, SETTINGS)))]
    assert found.count(name) >= 97  # noise alone passes 2.5 standard errors now and then


def test_a_warm_start_that_stays_as_good_is_healthy_and_one_that_falls_is_not():
    warm = SETTINGS | {"started_from": "a run"}
    assert diagnose(history_of(np.full(100, 40), 0), warm) == []
    assert names(diagnose(history_of(np.linspace(40, 10, 100), 0), warm)) == ["collapsed"]


class Endless(Scripted):
    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, reward, False, False, {}


@pytest.mark.parametrize(
    ("name", "env", "updates", "evidence"),
    [
        ("no_ending", Endless, 3, "192 steps"),
        ("too_short", Scripted, 3, "only 3 of"),
        ("no_reward", lambda: Scripted(lambda step: {"reward": 0.0}), 10, "128 episodes"),
    ],
)
def test_a_run_that_had_nothing_to_learn_from_says_so(name, env, updates, evidence, tmp_path):
    run = miniature.train(updates, env=env, out=tmp_path / "run")
    [finding] = run.diagnose()
    assert finding.name == name and evidence in finding.evidence
    assert diagnose_saved(tmp_path / "run") == [finding]


class Echo(gymnasium.Env):
    """One step, which pays the square of its action."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(0, 3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]) ** 2, True, False, {}


@pytest.mark.slow
def test_random_returns_are_those_of_uniform_actions():
    assert random_returns(Echo, episodes=4000).mean() == pytest.approx(3, abs=0.15)  # E[U(0, 3)^2]
    assert random_returns(Scripted, episodes=1000).mean() == pytest.approx(2.5, abs=0.15)


@pytest.mark.slow
def test_the_share_of_actions_on_their_bounds_is_that_of_the_actions_sent():
    sent = []

    class Noting(Battery):
        def step(self, action):
            sent.append(action[0])
            return super().step(action)

    run = rlkit.train("a2c", Noting, steps=64, initial_log_std=0, progress=False, **miniature.SHAPE)
    expected = np.mean((np.array(sent) <= -2900) | (np.array(sent) >= 6900))
    assert 0.1 < expected == pytest.approx(run.history["actions_on_bounds"][0])


UNSTEADY_TARGETS = {"gamma": 1.0, "n_step": 1, "target_period": 1, "layer_norm": False}
BROKEN = {
    "still_improving": (
        "ppo",
        "CartPole-v1",
        {"steps": 40_000, "learning_rate": 1e-4, "schedule": "constant"},
    ),
    "no_better_than_random weak_critic": (
        "ppo",
        "rlkit:Recall",
        {"steps": 60_000, "value_coef": 0.0},
    ),
    "large_steps no_exploration": ("ppo", "CartPole-v1", {"steps": 40_000, "learning_rate": 0.3}),
    "actions_on_bounds": ("ppo", "Pendulum-v1", {"steps": 100_000, "initial_log_std": 4.0}),
    "collapsed": ("ppo", "CartPole-v1", {"schedule": lambda done: 1 + 5000 * (done > 0.7)}),
    "runaway_values": (
        "dqn",
        "CartPole-v1",
        {"steps": 20_000, "learning_rate": 0.05, **UNSTEADY_TARGETS},
    ),
}


@pytest.mark.learning
@pytest.mark.parametrize("expected", BROKEN)
def test_a_broken_run_names_its_fault(expected):
    algorithm, env, settings = BROKEN[expected]
    if algorithm == "ppo":  # how a run breaks depends on these, so they do not follow the defaults
        settings = {"learning_rate": 2e-3, "epochs": 4, "minibatches": 4} | settings
    run = rlkit.train(algorithm, env, preset={}, progress=False, **settings)
    assert set(expected.split()) <= set(names(run.diagnose()))


@pytest.mark.learning
def test_a_run_that_ends_over_its_limit_says_so():
    with pytest.warns(rlkit.errors.LimitWarning):
        run = rlkit.train("cpo", "rlkit:Thrust", steps=30_000, cost_limit=0.01, progress=False)
    assert names(run.diagnose())[0] == "over_limit"


@pytest.mark.learning
@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        ("ppo", "CartPole-v1"),
        ("ppo", "Acrobot-v1"),
        ("trpo", "CartPole-v1"),
        ("trpo", "Acrobot-v1"),
        ("dqn", "CartPole-v1"),
    ],
)
def test_healthy_runs_have_no_finding(algorithm, env):
    runs = [rlkit.train(algorithm, env, preset={}, seed=seed, progress=False) for seed in range(4)]
    assert [run.diagnose() for run in runs] == [[]] * 4


def test_a_run_that_made_no_gradient_step_says_so():
    options = {"hidden": 4, "replay_ratio": 0, "learning_starts": 0, "capacity": 500}
    [finding] = miniature.train(3, "dqn", **options).diagnose()
    assert finding.name == "no_gradient_step"
