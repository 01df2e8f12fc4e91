"""The steady part of the rewards is subtracted only where that cannot change the best policy."""

import jax
import numpy as np
import pytest

from rlkit import Episode, Trajectory
from rlkit.algorithms.centering import Centering, discounted_count, episode_times
from rlkit.algorithms.clock import Clock

GAMMA = 0.9


def episode(length, terminated, reward=None, first=True):
    """Its observation is noise, and the time in units of its own."""
    rng = np.random.default_rng(length)
    observation = np.stack([rng.normal(size=length + 1), 3e4 - 7 * np.arange(length + 1)], -1)
    rewards = 50 + np.arange(length) % 2 if reward is None else np.full(length, reward)
    zeros = np.zeros(length)
    return Episode(np.float32(observation), zeros, zeros, rewards, terminated, first)


@jax.jit
def measure(centering, data):
    return centering.measure(data, episode_times(data), GAMMA)


def seen(*trajectories):
    centering = Centering.create(jax.ShapeDtypeStruct((1, 1, 2), np.float32))
    for data in trajectories:
        centering = centering.merge(measure(centering, data))
    return centering


def batch(*episodes, **fields):
    return Trajectory.from_episodes(episodes).replace(**fields)


@pytest.mark.parametrize(
    ("episodes", "center"),
    [
        ([episode(4, True), episode(4, True)], 50.5),
        ([episode(4, False), episode(6, False)], 50.5),
        ([episode(4, True), episode(2, False)], 50.5),  # the second may yet end after four
        ([episode(4, True), episode(6, True)], 0),
        ([episode(4, True), episode(4, False)], 0),  # the second outlasted the first
        ([episode(4, True, first=False), episode(4, True, first=False)], 0),  # unknown lengths
        ([episode(4, False, reward=-1), episode(4, False, reward=-1)], 0),  # nothing to uncover
    ],
)
def test_the_mean_is_subtracted_if_rewards_vary_and_episodes_do_not(episodes, center):
    assert seen(batch(*episodes)).center == pytest.approx(center)
    assert seen(*map(batch, episodes)).center == pytest.approx(center)


def test_elapsed_tells_the_length_of_an_episode_that_began_earlier():
    rests = episode(2, True, first=False), episode(4, True, first=False)
    assert seen(batch(*rests, elapsed=np.array([8, 6]))).center == pytest.approx(50.5)
    assert seen(batch(*rests, elapsed=np.array([8, 8]))).center == 0


def test_the_spread_of_the_centred_returns_equals_a_plain_loop():
    before, elapsed = np.float32([140.0]), np.array([3])
    data = batch(episode(6, False, first=False), running_return=before, elapsed=elapsed)
    total, returns = 140 - 50.5 * (1 + GAMMA + GAMMA**2), []
    for reward in episode(6, False).reward:
        total = GAMMA * total + reward - 50.5
        returns.append(total)
    np.testing.assert_allclose(seen(data).returns.var, np.var(returns), 1e-3)


@pytest.mark.parametrize("terminated", [True, False])
def test_the_steady_part_is_valued_over_the_steps_that_an_observation_leaves(terminated):
    shown = episode(6, terminated)
    centering = seen(batch(shown), batch(episode(4, False)))
    time = centering.clock.time(shown.observation[:-1, None])[:, 0]
    np.testing.assert_allclose(time, range(6), atol=1e-2)
    left = range(6, 0, -1) if terminated else [500] * 6
    expected = [sum(50.5 * GAMMA**k for k in range(steps)) for steps in left]
    np.testing.assert_allclose(centering.steady_value(time, GAMMA), expected, 2e-3)
    np.testing.assert_allclose(centering.mean_steady_value(GAMMA), np.mean(expected), 1e-2)


def test_the_clock_of_a_batch_in_several_blocks_has_numpys_moments():
    rng = np.random.default_rng(0)
    time = np.float32(np.arange(70_000).reshape(700, 100) // 100)
    observation = np.float32(np.stack([3e4 - 7 * time, rng.normal(size=time.shape)], -1))
    mask = rng.random(time.shape) < time / 700  # so the blocks differ in weight
    observation[~mask] = np.nan
    rows = np.column_stack([observation[mask], time[mask]]).astype(float)
    clock = jax.jit(Clock.of)(observation, time, mask)
    assert clock.count == len(rows)
    np.testing.assert_allclose(clock.mean, rows.mean(0), 1e-4)
    np.testing.assert_allclose(clock.covariance, np.cov(rows.T, bias=True), 1e-3)


@pytest.mark.parametrize("gamma", [0, 0.5, 0.9999, 1])
def test_a_discounted_count_is_the_sum_of_the_powers(gamma):
    expected = [sum(gamma**k for k in range(steps)) for steps in range(5)]
    np.testing.assert_allclose(discounted_count(np.arange(5.0), gamma), expected, 1e-3)
