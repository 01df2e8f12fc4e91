import contextlib
import functools

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as vector_wrappers

from rlkit import envs
from rlkit.errors import InputError
from tests.envs.tasks import Counter


def build(name, limit):
    return lambda: gymnasium.make(name, max_episode_steps=limit)


def row(tree, index):
    return np.hstack([leaf[index] for leaf in jax.tree.leaves(tree)]).tolist()


def transitions(env, count):
    """Each instance's real steps under action 1, with their true successors."""
    columns = [[], []]
    with env.open(2, 5) as pool:
        observation, paused = pool.reset(), np.zeros(2, bool)
        while min(map(len, columns)) < count:
            step = pool.step(np.ones(2, np.int32))
            successor = step.observation if pool.pauses else step.final_observation
            ended = step.terminated | step.truncated
            np.testing.assert_array_equal(step.first, paused if pool.pauses else ended)
            assert not step.reward[paused].any() and not ended[paused].any()
            for i in np.flatnonzero(~paused):
                outcome = step.reward[i], step.terminated[i], step.truncated[i]
                columns[i].append((row(observation, i), *outcome, row(successor, i)))
            observation, paused = step.observation, ended & pool.pauses
    return [column[:count] for column in columns]


def by_a_plain_loop(env, seed, count):
    def flat(observation):
        return np.hstack([observation]).tolist()

    observation, steps = env.reset(seed=seed)[0], []
    for _ in range(count):
        successor, reward, terminated, truncated, _ = env.step(1)
        cut = truncated and not terminated
        steps.append((flat(observation), reward, terminated, cut, flat(successor)))
        observation = env.reset()[0] if terminated or truncated else successor
    return steps


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("task", [("CartPole-v1", 2), ("CartPole-v1", 9), ("Blackjack-v1", 2)])
def test_every_mode_gives_the_steps_of_a_plain_loop(task, mode):
    vector = SyncVectorEnv([build(*task)] * 2, copy=False, autoreset_mode=mode)
    for other in AutoresetMode:  # These must not change the mode of the first.
        SyncVectorEnv([build(*task)], autoreset_mode=other)
    expected = [by_a_plain_loop(build(*task)(), seed, 60) for seed in (5, 6)]
    assert transitions(envs.make(vector), 60) == expected


def test_a_users_vector_environment_keeps_its_size_and_stays_open():
    vector = SyncVectorEnv([Counter] * 3)
    env = envs.make(vector)
    assert env.num_envs == 3 and env.observation_space == Counter().observation_space
    with pytest.raises(ValueError, match="pass num_envs=3"):
        env.open(4, 0)
    with pytest.raises(TypeError, match="already built"):
        envs.make(env, length=2)
    with env.open(3, 0) as pool:
        assert pool.reset().dtype == np.float32
        assert pool.snapshot() is None and not pool.restore({})
    assert not vector.closed


def test_a_vector_environment_from_a_function_is_ours_to_close():
    with envs.make(lambda: SyncVectorEnv([Counter] * 2)).open(2, 0) as pool:
        assert pool.reset().shape == (2, 2) and not pool.env.closed
    assert pool.env.closed


class Costly(Counter):
    def __init__(self, cost):
        super().__init__()
        self.cost = cost

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"cost": self.cost, "episode": {"r": self.cost}}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("nothing", [0, False, np.int8(0)])
def test_the_first_instances_type_does_not_round_the_others_info(mode, nothing):
    builders = [functools.partial(Costly, cost) for cost in (nothing, 0.75, 300)]
    vector = SyncVectorEnv(builders, autoreset_mode=mode)
    with envs.make(vector).open(3, 0) as pool:
        pool.signals = ("cost",)
        pool.reset()
        steps = [pool.step(np.zeros(3, int)) for _ in range(3)]
    assert [step.signals["cost"].tolist() for step in steps] == [[0, 0.75, 300]] * 3
    assert steps[-1].recorded_return.tolist() == [0, 0.75, 300]
    assert "_add_info" not in vars(vector)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_recorder_counts_each_instance_apart(mode):
    builders = [functools.partial(Counter, length) for length in (2, 5)]
    recorder = vector_wrappers.RecordEpisodeStatistics(SyncVectorEnv(builders, autoreset_mode=mode))
    with envs.make(vector_wrappers.ClipReward(recorder, 0, 0.5)).open(2, 0) as pool:
        pool.reset()
        returns = np.array([pool.step(np.zeros(2, int)).recorded_return for _ in range(12)])
    assert [set(column[~np.isnan(column)]) for column in returns.T] == [
        {1 + 2},
        {1 + 2 + 3 + 4 + 5},
    ]
    assert set(recorder.length_queue) == {2, 5}


def test_a_same_step_instance_may_reuse_its_array():
    vector = SyncVectorEnv([functools.partial(Counter, 2, cut=True)], autoreset_mode="SameStep")
    with envs.make(vector).open(1, 0) as pool:
        pool.reset()
        pool.step(np.zeros(1, int))
        step = pool.step(np.zeros(1, int))
    assert step.final_observation.tolist() == [[0, 2]]
    assert step.observation.tolist() == [[1, 0]]


@pytest.mark.slow
def test_in_other_processes_info_is_exact_and_a_reused_array_is_refused():
    class Tiny(gymnasium.Env):  # a local class is sent whole, so that the workers start quickly
        observation_space = gymnasium.spaces.Box(0, 9, (1,))
        action_space = gymnasium.spaces.Discrete(2)

        def __init__(self, cost, copies):
            self.cost = cost
            self.copies = copies
            self.buffer = np.zeros(1, np.float32)

        def reset(self, *, seed=None, options=None):
            self.buffer[:] = 0
            return self.buffer, {}

        def step(self, action):
            self.buffer += 1
            observation = self.buffer.copy() if self.copies else self.buffer
            return observation, 0, False, True, {"cost": self.cost}

    def vector(costs, copies):
        builders = [functools.partial(Tiny, cost, copies) for cost in costs]
        built = AsyncVectorEnv(builders, context="spawn", autoreset_mode="SameStep")
        return contextlib.closing(built)

    with vector([0], copies=False) as reusing, pytest.raises(InputError, match="return copies"):
        envs.make(reusing)
    with vector([0, 0.5], copies=True) as copying, envs.make(copying).open(2, 0) as pool:
        pool.signals = ("cost",)
        pool.reset()
        step = pool.step(np.zeros(2, int))
    assert step.signals["cost"].tolist() == [0, 0.5]
    assert step.final_observation.tolist() == [[1], [1]]
