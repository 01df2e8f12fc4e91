"""The buffer of SAC, TD3 and DQN, against plain Python lists of what happened."""

import functools

import jax
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.errors import InputError
from rlkit.replay import Replay, n_step_returns
from tests.algorithms.cases import KEY

WIDTH, STEPS, N_STEP = 2, 5, 3


class Player:
    """One environment. Every frame is a new number, and a step's action and reward name it too."""

    def __init__(self, number, stack):
        self.rng, self.stack, self.count = np.random.default_rng(number), stack, 1000 * number
        self.episodes = []
        self.reset()

    def frame(self):
        self.count += 1
        return self.count

    def reset(self):
        self.now, self.first, self.has_ended = (self.frame(),) * self.stack, True, False
        self.episodes.append([])

    def step(self):
        """The action, the reward and the termination of one step, which may be padding."""
        if self.has_ended:
            self.reset()
            return -1, np.nan, False
        ending = self.rng.choice(["none", "cut", "terminate", "restart"], p=[0.7, 0.1, 0.1, 0.1])
        before, self.now, self.first = self.now, (*self.now[1:], self.frame()), False
        terminated = ending in ("terminate", "restart")
        self.episodes[-1].append((before, before[-1] + 0.5, terminated, self.now))
        self.has_ended = ending != "none"
        if ending == "restart":
            self.reset()
        return before[-1], before[-1] + 0.5, terminated


def rollout(players):
    seen, steps = [[(x.now, x.first) for x in players]], []
    for _ in range(STEPS):
        steps.append([x.step() for x in players])
        seen.append([(x.now, x.first) for x in players])

    def column(rows, index, dtype):
        return np.array([[entry[index] for entry in row] for row in rows], dtype)

    reward = column(steps, 1, np.float32)
    return rlkit.Trajectory(
        column(seen, 0, np.float32),
        column(seen, 1, bool),
        column(steps, 0, np.int32),
        np.zeros_like(reward),
        reward,
        column(steps, 2, bool),
    )


def windows(players):
    """By its action, the steps of the window that each step begins."""
    found = {}
    for episode in (episode for player in players for episode in player.episodes):
        for index, (before, *_) in enumerate(episode):
            taken = episode[index : index + N_STEP]
            found[before[-1]] = taken
    return found


def replay_of(stack):
    return Replay(spaces.Box(0, 1e4, (stack,)), stack)


@functools.partial(jax.jit, static_argnums=0)
def store_and_draw(stack, buffer, data):
    """The written buffer, and windows drawn before and after the write."""
    staged = replay_of(stack).add(buffer, data)
    written = staged.write()
    return written, [replay_of(stack).sample(x, KEY, 2000, N_STEP) for x in (staged, written)]


def empty(stack):
    return replay_of(stack).create(np.zeros(stack, np.float32), np.int32(0), 50)


def assert_happened(drawn, players):
    expected = windows(players)
    valid = np.asarray(drawn.valid)
    for index in np.unique(drawn.action[0], return_index=True)[1]:
        steps = expected[drawn.action[0, index]]
        assert valid[:, index].tolist() == [time < len(steps) for time in range(N_STEP)]
        for time, (before, reward, terminated, after) in enumerate(steps):
            assert tuple(drawn.observation[time, index]) == before
            assert drawn.action[time, index] == before[-1]
            assert (drawn.reward[time, index], drawn.terminated[time, index]) == (
                reward,
                terminated,
            )
            assert terminated or tuple(drawn.observation[time + 1, index]) == after
        assert terminated or tuple(drawn.observation[-1, index]) == after


def test_n_step_returns_sum_the_steps_that_a_window_has():
    """The windows are whole, cut after two steps, and terminated after one."""
    window = rlkit.Trajectory(
        observation=None,
        first=np.array([[0, 0, 0], [0, 0, 1], [0, 0, 1], [0, 1, 1]], bool),
        action=None,
        log_prob=None,
        reward=np.float32([[1, 1, 1], [2, 2, np.nan], [4, np.nan, np.nan]]),
        terminated=np.array([[0, 0, 1], [0, 0, 0], [0, 0, 0]], bool),
    )
    reward, discount = n_step_returns(window, 0.5)
    np.testing.assert_allclose([reward, discount], [[3, 2, 1], [0.125, 0.25, 0]], 1e-6)


@pytest.mark.parametrize("stack", [1, 3])
def test_every_window_happened_while_the_ring_wraps_again_and_again(stack):
    """A window stops at an ending, at padding and at the newest step, in its own environment."""
    players, buffer, wraps = [Player(i, stack) for i in range(WIDTH)], empty(stack), 0
    for _ in range(25):
        before, data = buffer.position, rollout(players)
        buffer, (staged, written) = jax.device_get(store_and_draw(stack, buffer, data))
        jax.tree.map(np.testing.assert_array_equal, staged, written)
        assert_happened(written, players)
        assert set(data.action[data.valid]) <= set(written.action[0])
        wraps += buffer.position < before
    assert wraps >= 3


def test_steps_are_drawn_uniformly_and_each_observation_is_stored_once():
    players, buffer = [Player(i, 1) for i in range(WIDTH)], empty(1)
    for _ in range(3):
        buffer, (drawn, _) = jax.device_get(store_and_draw(1, buffer, rollout(players)))
    actions, counts = np.unique(drawn.action[0], return_counts=True)
    assert set(actions) == set(windows(players))
    assert np.abs(counts - counts.mean()).max() < 4 * np.sqrt(counts.mean())
    stored = buffer.items.frame[: buffer.size, 0]
    assert len(set(stored[stored > 0])) == np.count_nonzero(stored)


@pytest.mark.parametrize("stack", [1, 3])
def test_fresh_episodes_are_not_joined_to_the_last_rows(stack):
    """Not even if they begin with the very observations at which the old ones were left."""
    players, buffer = [Player(i, stack) for i in range(WIDTH)], empty(stack)
    for _ in range(6):
        buffer, (drawn, _) = jax.device_get(store_and_draw(stack, buffer, rollout(players)))
        assert_happened(drawn, players)
        for player in players:
            player.first, player.has_ended = True, False
            player.episodes.append([])


def test_a_rollout_that_does_not_follow_the_last_is_not_joined_to_it():
    players, buffer = [Player(i, 1) for i in range(WIDTH)], empty(1)
    for _ in range(6):
        buffer, (drawn, _) = jax.device_get(store_and_draw(1, buffer, rollout(players)))
        assert_happened(drawn, players)
        for player in players:
            player.reset()
            player.first = False


@pytest.mark.parametrize("shape", [(84, 84, 4), (4, 84, 84)])
def test_100_000_atari_steps_fit_in_a_gigabyte(shape):
    model = rlkit.DQN.build_model(
        spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(6), network="cnn"
    )
    buffer = jax.eval_shape(rlkit.DQN(model, capacity=110_000).init, KEY).buffer
    assert buffer.items.frame.dtype == np.uint8
    assert sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(buffer)) < 1e9


def test_a_stack_takes_about_one_row_a_step():
    players, buffer = [Player(i, 3) for i in range(WIDTH)], empty(3)
    for _ in range(2):
        buffer, _ = store_and_draw(3, buffer, rollout(players))
    episodes = [episode for player in players for episode in player.episodes]
    assert buffer.size <= sum(len(episode) + 3 for episode in episodes)


def test_a_stack_that_the_observation_does_not_hold_is_refused():
    with pytest.raises(InputError, match="frame_stack is 4, but no Box"):
        Replay(spaces.Box(0, 1, (3, 5)), 4)
