import io
import itertools
import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rlkit import envs
from rlkit.envs import single_pool
from tests.envs.tasks import Counter, random_actions


def play(env, steps):
    with env.open(1, 0) as pool:
        pool.reset()
        taken = [pool.step(np.zeros(1, np.int32)) for _ in range(steps)]
    assert pool.pauses and pool.envs[0].is_closed and taken[0].final_observation is None
    assert taken[0].observation.dtype == taken[0].reward.dtype == np.float32
    return [[field[0].tolist() for field in step[:5]] for step in taken]


def test_a_termination_resets_at_once():
    assert play(envs.make(Counter, length=2), 3) == [
        [[0, 1], 1, False, False, False],
        [[1, 0], 2, True, False, True],
        [[1, 1], 1, False, False, False],
    ]


def test_a_truncation_keeps_the_final_observation_and_takes_a_padding_step():
    assert play(envs.make(Counter, length=2, cut=True), 4) == [
        [[0, 1], 1, False, False, False],
        [[0, 2], 2, False, True, False],
        [[1, 0], 0, False, False, True],
        [[1, 1], 1, False, False, False],
    ]


def test_instance_i_is_gymnasiums_with_seed_plus_i():
    with envs.make("Blackjack-v1").open(3, 7) as pool:
        observation = pool.reset()
    expected = [gymnasium.make("Blackjack-v1").reset(seed=7 + i)[0] for i in range(3)]
    assert isinstance(observation, tuple) and list(zip(*observation, strict=True)) == expected


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (spaces.Box(-0.1, 0.1, (2,), np.float64), np.float32([0.1, -0.1])),
        (spaces.Box(-1, 1, (), np.float32), np.float32(0.5)),
        (spaces.Box(0, 9, (1,), np.uint8), np.float32([9])),
        (spaces.Discrete(3, start=-1), np.int32(-1)),
        (spaces.MultiDiscrete([[2], [3]], dtype=np.int8), np.int32([[1], [2]])),
        (spaces.MultiBinary([2, 2]), np.int32([[0, 1], [1, 0]])),
    ],
)
def test_the_space_contains_the_action_sent(space, action):
    with envs.make(Counter, action_space=space).open(1, 0) as pool:
        pool.reset()
        pool.step(np.array([action]))
        (received,) = pool.envs[0].received
    assert space.contains(received)
    assert type(received) is (int if isinstance(space, spaces.Discrete) else np.ndarray)
    np.testing.assert_allclose(received, action, rtol=1e-6)


def test_misuse_is_named():
    shared = Counter()
    with pytest.raises(ValueError, match="new environment at every call"):
        envs.make(lambda: shared).open(2, 0)
    with envs.make(Counter).open(2, 0) as pool:
        with pytest.raises(RuntimeError, match="call reset"):
            pool.step(np.zeros(2, int))
        pool.reset()
        with pytest.raises(ValueError, match=r"shape \(2,\), got \(2, 1\)"):
            pool.step(np.zeros((2, 1), int))
    scalar = envs.make(lambda: gymnasium.wrappers.TransformObservation(Counter(), sum, None))
    with scalar.open(1, 0) as pool, pytest.raises(ValueError, match=r"shape \(\)"):
        pool.reset()


def test_taxis_mask_is_observed():
    env, taxi = envs.make("Taxi-v4", max_episode_steps=5), gymnasium.make("Taxi-v4").unwrapped
    assert env.observation_space["action_mask"] == spaces.MultiBinary(6)
    with env.open(2, 0) as pool:
        seen = [pool.reset()] + [pool.step(a).observation for a in random_actions(env, 20, 2)]
    for batch in seen:
        expected = [taxi.action_mask(state) for state in batch["observation"]]
        np.testing.assert_array_equal(batch["action_mask"], expected)
    assert envs.make(env, action_mask=False).observation_space == taxi.observation_space


@pytest.mark.parametrize("env", ["gymnasium:CartPole-v1", lambda: gymnasium.make("CartPole-v1")])
def test_instance_zero_is_drawn(env):
    with gymnasium.make("CartPole-v1", render_mode="rgb_array") as twin:
        twin.reset(seed=3)
        expected = twin.render()
    with envs.make(env).open(2, 3, render=True) as pool:
        pool.reset()
        np.testing.assert_array_equal(pool.render(), expected)


def through_a_file(snapshot):
    np.savez(file := io.BytesIO(), **snapshot)
    return dict(np.load(io.BytesIO(file.getvalue()), allow_pickle=False))


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("gymnasium:CartPole-v1", 15),
        ("gymnasium:Pendulum-v1", 10),
        ("Hopper-v5", 15),
        ("Blackjack-v1", 2),
        ("FrozenLake-v1", 5),
        ("Taxi-v4", 10),
    ],
)
def test_a_pool_restored_again_and_again_equals_an_unbroken_one(name, limit):
    env = envs.make(name, max_episode_steps=limit)
    actions, pending_padding_steps = random_actions(env, 80, 2), 0
    with env.open(2, 1) as whole:
        whole.reset()
        snapshot = whole.snapshot()
        expected = [whole.step(batch) for batch in actions]
    for start, stop in itertools.pairwise([0, 1, limit, limit + 1, 33, 50, 80]):
        with env.open(2, 99) as pool:
            assert pool.restore(through_a_file(snapshot))
            for time in range(start, stop):
                np.testing.assert_equal(pool.step(actions[time]), expected[time])
            snapshot = pool.snapshot()
        pending_padding_steps += expected[stop - 1].truncated.sum()
    assert pending_padding_steps or name in ("Blackjack-v1", "FrozenLake-v1")


def test_a_snapshot_that_does_not_replay_is_refused_and_the_pool_still_starts():
    env = envs.make(Counter)  # Its episode count is state that no reset restores.
    with env.open(1, 0) as pool:
        pool.reset()
        for _ in range(7):
            pool.step(np.zeros(1, int))
        snapshot = pool.snapshot()
    for size, saved in ((1, snapshot), (2, snapshot), (1, {})):
        with env.open(size, 0) as pool:
            assert not pool.restore(saved)
            assert pool.reset().tolist() == [[0, 0]] * size


def test_a_task_that_strays_and_refuses_a_saved_action_starts_afresh():
    class Picky(Counter):
        def step(self, action):
            raise ValueError("that move is not allowed here")

    with envs.make(Counter).open(2, 0) as pool:
        pool.reset()
        pool.step(np.zeros(2, int))
        snapshot = pool.snapshot()
    with envs.make(Picky).open(2, 0) as pool:
        assert not pool.restore(snapshot)
        assert pool.reset().tolist() == [[0, 0]] * 2


def test_the_log_is_short_and_only_an_episode_that_outlasts_it_is_lost(monkeypatch):
    monkeypatch.setattr(single_pool, "_MOST_LOGGED_STEPS", 8)
    env = envs.make("gymnasium:Pendulum-v1", max_episode_steps=10)
    restored = []
    with env.open(1, 0) as pool:
        pool.reset()
        for batch in random_actions(env, 19, 1):
            pool.step(batch)
            with env.open(1, 0) as other:
                snapshot = pool.snapshot()
                restored.append(snapshot and other.restore(snapshot))
    assert restored == [True] * 8 + [None] * 2 + [True] * 9


def outlives_episodes(env, size=2):
    """The answers at several moments, some just after a reset."""
    env = envs.make(env)
    answers = set()
    with env.open(size, 0) as pool:
        pool.reset()
        for time, batch in enumerate(random_actions(env, 30, size)):
            pool.step(batch)
            if time > 24:
                before = pool.snapshot()
                answers.add(pool.outlives_episodes())
                np.testing.assert_equal(pool.snapshot(), before)
    return answers


class Tidy(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = [np.nan]
        return 0, {}

    def step(self, action):
        self.seen.append(self.np_random.random())
        return action, 0.0, len(self.seen) > 3, False, {}


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Hopper-v5", "Taxi-v4", None])
def test_nothing_outlives_an_episode_of_a_clean_task(name):
    def build():
        env = gymnasium.make(name, max_episode_steps=4) if name else Tidy()
        return gymnasium.wrappers.RecordEpisodeStatistics(env)

    assert outlives_episodes(build) == {False}


@pytest.mark.parametrize(
    ("start", "change"),
    [
        (lambda: {"days": [1]}, lambda kept: kept["days"].append(1)),
        (lambda: np.zeros(1), lambda kept: np.add(kept, 1, out=kept)),
        (lambda: np.random.default_rng(0), lambda kept: kept.random()),
        (lambda: random.Random(0), lambda kept: kept.random()),
    ],
)
def test_state_that_a_wrapper_keeps_across_episodes_is_found(start, change):
    class Keeping(gymnasium.Wrapper):
        def __init__(self):
            super().__init__(Tidy())
            self.kept = start()

        def reset(self, **arguments):
            change(self.kept)
            return super().reset(**arguments)

    assert outlives_episodes(Keeping) == {True}


def test_an_instance_that_has_no_twin_outlives_its_episodes():
    shared = Tidy()
    assert outlives_episodes(lambda: shared, size=1) == {True}
    only_two = [Tidy(), Tidy()]  # one for `make`, and one for the pool
    assert outlives_episodes(lambda: only_two.pop(), size=1) == {True}
