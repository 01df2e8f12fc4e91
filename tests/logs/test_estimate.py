"""Estimates of a return, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.distributions import Categorical, Deterministic
from rlkit.errors import InputError
from tests.logs.chain import LENGTH, POWER, STEADY, dataset, frame


def run_of(data, policy):
    """A run whose policy is a function of the raw observation."""
    networks = {"policy": rlkit.Network(policy)}
    both = data.observation_space, data.action_space
    algo = rlkit.Algorithm(rlkit.networks.Model(*both, networks, normalize_observations=False))
    state = rlkit.algorithms.LearnerState(algo.model.init(jax.random.key(0)), None, None, None, 0)
    return rlkit.Run(algo, None, state, {}, {"env": {}})


def off_by(error):
    return lambda x: Deterministic((x[..., 1:] + error) / 10)


@pytest.mark.learning
@pytest.mark.parametrize(("error", "terminated"), [(0.0, "end"), (3.0, None)])
def test_the_estimate_is_the_policys_return_and_not_that_of_the_logs(error, terminated):
    data = dataset(frame(days=1000), terminated=terminated)
    estimate = rlkit.estimate_return(run_of(data, off_by(error)), data)
    assert estimate.mean == pytest.approx(LENGTH * (STEADY - error), abs=1)
    assert estimate.low < estimate.mean < estimate.high and estimate.coverage > 0.95
    assert estimate.logged == pytest.approx(LENGTH * (STEADY - 3.1), abs=0.5)


@pytest.mark.learning
def test_a_deterministic_rules_logs_support_only_that_rule():
    table = frame(days=1000, noise=0)
    data = dataset(table)
    assert rlkit.estimate_return(run_of(data, off_by(0)), data).mean == pytest.approx(2000)
    run = run_of(data, off_by(3))
    table.loc[7, "power"] = 999  # one slip does not make all the other actions alike
    assert rlkit.estimate_return(run, dataset(table, action_space=None)).coverage < 0.05
    estimate = rlkit.estimate_return(run_of(data, off_by(3)), data)
    assert (estimate.mean, estimate.low, estimate.high) == (None, None, None)
    assert estimate.coverage < 0.05 and "no estimate: the logs hold actions like" in str(estimate)


@pytest.mark.learning
def test_amounts_that_were_never_logged_together_have_no_support():
    table = frame(days=1000).assign(
        power=lambda x: np.random.default_rng(0).uniform(-10, 10, len(x))
    )
    table = table.assign(charge=table.power.clip(0), sell=(-table.power).clip(0))
    data = dataset(table, actions=("charge", "sell"), action_space=spaces.Box(-10, 10, (2,)))
    run = run_of(data, lambda x: Deterministic(0 * x + 0.5))
    assert rlkit.estimate_return(run, data).coverage < 0.05


@pytest.mark.learning
def test_a_policy_that_outlasts_every_episode_needs_a_horizon():
    """Each step pays 1. Action 1 ends the task, and action 0 does so once in 100 steps."""
    generator = np.random.default_rng(0)
    episodes = []
    for length in generator.geometric(0.505, 4000):
        actions = [0] * (length - 1) + [int(generator.random() > 0.005 / 0.505)]
        steps = {"observations": generator.normal(size=(length, 1)), "actions": actions}
        episodes.append(steps | {"rewards": np.ones(length), "terminations": True})
    data = rlkit.Dataset.from_episodes(episodes)
    run = run_of(data, lambda x: Categorical(jnp.concatenate([0 * x + 1, 0 * x], -1)))
    assert "outlast every logged episode" in rlkit.estimate_return(run, data).reason
    expected = (1 - 0.99**20) / 0.01
    assert rlkit.estimate_return(run, data, horizon=20).mean == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"reward": None}, "no rewards"),
        ({"observations": "hour"}, "observation_space"),
        ({"observations": ("wanted", "hour")}, "in that order"),
        ({"action_space": spaces.Box(-11, 11, ())}, "an action_space of the policy's form"),
    ],
)
def test_logs_that_do_not_fit_the_policy_are_refused(changes, cause):
    data = dataset(action_space=POWER)
    run = run_of(data, off_by(0))
    run.settings["env"]["logs"] = data.description
    with pytest.raises(InputError, match=cause):
        rlkit.estimate_return(run, dataset(**changes))
