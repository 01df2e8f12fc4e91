"""Odd spaces through `train`."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlkit

NUMBERS, SCALAR = spaces.Box(1, 2, (2,)), spaces.Box(0, 1, (), np.float32)
# Each space once: the encoder and the head meet only through a vector of features.
# `test_round_trips.py` has nested observations, and actions that are bits or whole numbers.
PAIRS = [
    (spaces.Discrete(3, start=5), spaces.Discrete(3, start=-1, dtype=np.int8)),
    (spaces.Box(0, 255, (3, 3, 1), np.uint8), spaces.MultiDiscrete([[2], [2]], start=[[3], [-2]])),
    (
        spaces.Tuple(
            [
                spaces.MultiDiscrete([[2], [3]], start=[[-1], [4]]),
                spaces.Box(-5, 5, (2, 2), np.int32),
            ]
        ),
        spaces.Box(-0.1, 0.1, (2, 2), np.float64),
    ),
    (NUMBERS, SCALAR),
]


class Strict(gymnasium.Env):
    def __init__(self, observation_space, action_space, sent):
        self.observation_space, self.action_space, self.sent = observation_space, action_space, sent
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.sent.append(np.array(action))
        ending = self.np_random.random(2) < 0.2
        return self.observation_space.sample(), float(np.sum(action)), *ending, {}


def train(env, **options):
    env = rlkit.envs.make(env)
    model = rlkit.actor_critic(env.observation_space, env.action_space, hidden=(), **options)
    algo = rlkit.A3C(model, optimizer="sgd", scale_rewards=False)
    return rlkit.train(algo, env, steps=256, num_envs=4, progress=False)


@pytest.mark.slow
@pytest.mark.parametrize(("observations", "actions"), PAIRS, ids=lambda x: type(x).__name__)
def test_it_trains_and_every_action_is_in_its_space(observations, actions, tmp_path):
    sent = []
    run = train(functools.partial(Strict, observations, actions, sent))
    assert len(sent) == run.history["step"][-1]
    assert len(np.unique(sent)) > 1
    assert run.state.updates == 4
    assert (run.history["gradient_norm"] > 0).all()
    run.save(tmp_path)
    assert rlkit.load(tmp_path).algo.model == run.algo.model


@pytest.mark.slow
def test_taxi_sends_no_illegal_move():
    legal = []

    class Referee(gymnasium.Wrapper):
        def step(self, action):
            legal.append(self.unwrapped.action_mask(self.unwrapped.s)[action])
            return self.env.step(action)

    run = train(lambda: Referee(gymnasium.make("Taxi-v4", max_episode_steps=10)))
    run.evaluate(episodes=4, deterministic=False)
    assert len(legal) > 256
    assert all(legal)


@pytest.mark.slow
def test_a_nan_observation_is_reported_before_any_nan_action_is_sent():
    class Broken(Strict):
        def step(self, action):
            observation, *rest = super().step(action)
            return observation * np.nan, *rest

    with pytest.raises(rlkit.NonFiniteError, match="observation"):
        train(lambda: Broken(NUMBERS, SCALAR, []))
